"""Extractive question answering, with the paper's head and decoding."""

import functools
import logging
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.tasks import AnswerSettings
from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.squad import Question
from xlnet_tf.errors import counted, listing, require
from xlnet_tf.model.dropout import Seed, split
from xlnet_tf.model.span_head import SpanHead
from xlnet_tf.tasks.base import TEXTS, Core, Engine, Loss, Tensors, read, weighted_loss
from xlnet_tf.tasks.facts import FOR_A_READY_READER, Facts
from xlnet_tf.tasks.qa import squad_metrics, windows
from xlnet_tf.tasks.qa.windows import Windows
from xlnet_tf.tasks.review import Review, without_answers
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation, Supervised, Tuning, as_examples, chunks
from xlnet_tf.tasks.tally import Share
from xlnet_tf.text import layout

log = logging.getLogger(__name__)


class Answers(NamedTuple):
    """One entry for each question, before any threshold."""

    spans: list[str]
    null_odds: np.ndarray
    n_best: list[list[dict[str, Any]]]


def _top(log_probs: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """A row may be shorter than the beam."""
    return tf.math.top_k(
        tf.pad(log_probs, [[0, 0]] * (log_probs.shape.rank - 1) + [[0, count]], constant_values=-1e30), count
    )


class QuestionAnswering(Supervised):
    name = "question_answering"
    Settings: ClassVar[type] = AnswerSettings
    facts = Facts(
        reader="questions",
        prediction_files=("predictions.json", "nbest_predictions.json", "null_odds.json"),
        recipe_for_ready_models=FOR_A_READY_READER,
    )

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """Windows overlap even beside the longest question, so that an answer at one's edge lies inside the next."""
        has_own_windows = settings.origin("doc_stride") == "model" and not settings.is_given("max_seq_length")
        if situation.is_resumed or (has_own_windows and not situation.rows):
            return settings
        space = settings["max_seq_length"] - 3
        room = space - min(settings["max_query_length"], space * 3 // 4)
        most = max(room * 3 // 4, 1)
        return settings.suggest("default", {"doc_stride": most}) if most < settings["doc_stride"] else settings

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.span = SpanHead(self.config)
        return [self.span]

    # The model

    def read_window(self, batch: Batch, seed: Seed) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """The states, where a span may start or end, the start's log-probabilities and the no-answer logit."""
        backbone_seed, head_seed = split(seed, 2)
        hidden = tf.cast(read(self.backbone, batch, backbone_seed).hidden, tf.float32)
        separators = self.optional_tokenizer.separators if self.optional_tokenizer else 1
        allowed = windows.may_answer(batch, self.settings.question_first, separators)
        start = self.span.start_log_probs(hidden, allowed)
        return hidden, allowed, start, self.span.no_answer_logit(hidden, start, batch["length"] - 1, head_seed)

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        hidden, allowed, start, no_answer = self.read_window(batch, seed)
        cls = batch["length"] - 1
        first, last = (tf.where(batch["weight"] > 0, batch[name], cls) for name in ("start", "end"))
        end = self.span.end_log_probs(hidden, allowed, first[:, None])[:, 0]
        spans = -tf.gather(start, first, batch_dims=1) - tf.gather(end, last, batch_dims=1)
        answerability = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(tf.equal(first, cls), tf.float32), no_answer)
        return weighted_loss((spans + answerability) / 2, batch)

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        s = self.settings
        hidden, allowed, start, no_answer = self.read_window(batch, seed)
        start_log_probs, starts = _top(start, s.start_n_top)
        inside = tf.minimum(starts, batch["length"][:, None] - 1)
        end_log_probs, ends = _top(self.span.end_log_probs(hidden, allowed, inside), s.end_n_top)
        flat = [-1, s.start_n_top * s.end_n_top]
        impossible = tf.repeat(start_log_probs < -1e29, s.end_n_top, axis=1)
        return {
            "start_top_log_probs": start_log_probs,
            "start_top_index": starts,
            "end_top_log_probs": tf.where(impossible, -1e30, tf.reshape(end_log_probs, flat)),
            "end_top_index": tf.reshape(ends, flat),
            "cls_logits": no_answer,
        }

    # From text

    def inputs(self) -> dict[str, tf.TensorSpec]:
        return {"question": TEXTS, "context": TEXTS}

    def windows(self, question: tf.Tensor, context: tf.Tensor) -> Windows:
        return windows.make_windows(self.tokenizer, self.settings, question, context)

    @functools.cached_property
    def _windows(self) -> Callable[..., Windows]:
        return tf.function(self.windows, [TEXTS, TEXTS], autograph=False)

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        found = self.windows(**inputs)
        beam = core(layout.pad(found.row))
        best = windows.choose(found, windows.candidates(found, self.settings, beam), beam["cls_logits"])
        threshold = self.settings.null_threshold
        answers = best["null_odds"] <= (math.inf if threshold is None else threshold)
        start, end = (tf.where(answers, best[name], 0) for name in ("start", "end"))
        return {
            "answer": layout.characters(inputs["context"], start, end),
            "start": start,
            "end": end,
            "score": best["score"],
            "no_answer_probability": tf.sigmoid(best["null_odds"]),
            "truncated": found.truncated,
        }

    def _features(self, questions: list[Question]) -> list[Windows]:
        """The windows, for a run of questions at a time."""
        columns = {"question": [x.question for x in questions], "context": [x.context for x in questions]}
        parts = [self._windows(**chunk) for chunk in chunks(columns)]
        if cut := [questions[n].id for n in np.flatnonzero(np.concatenate([part.truncated for part in parts]))]:
            log.info(f"Cut {counted(len(cut), 'question')} to fit the window, or the context to 1 MB: {listing(cut)}.")
        return parts

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        """The examples are windows. `extra` maps them back to characters."""
        questions = records.extras["parsed"]
        if training:
            examples = self._training_examples(questions)
            log.info(f"{len(examples):,} windows to train on.")
            return Prepared(records, examples)
        parts = self._features(questions)
        return Prepared(records, Examples.join([as_examples(part.row) for part in parts]), parts)

    def target(self, data: Prepared, example: int) -> str:
        examples = data.examples
        start, end = (examples.starts[example] + examples.fields[name][example] for name in ("start", "end"))
        return self.tokenizer.decode(examples.tokens["input_ids"][start : end + 1]) or "no answer in this window"

    def _training_examples(self, questions: list[Question]) -> Examples:
        """A window without the whole answer points both ends at `<cls>`."""
        unlabelled = [question.id for question in questions if question.answers is None]
        require(not unlabelled, f"Training needs answers, and these questions have none given: {listing(unlabelled)}.")
        usable = [question for question in questions if question.span or not question.answers]
        require(usable, "No answer could be found in its context, so there is nothing to train on.")
        remaining = iter(usable)
        parts = []
        fits: list[bool] = []  # for each question, whether a window holds its answer, if it has one
        for part in self._features(usable):
            offsets = zip(part.starts.numpy(), part.ends.numpy(), strict=True)
            tokens = np.array([token_span(next(remaining).span, *pair) for pair in offsets])
            examples, owner = as_examples(part.row), part.question.numpy()
            start, end = (tokens[owner] - part.first.numpy()[:, None]).T
            inside = (start >= 0) & (end < part.room.numpy()[owner])
            fits.extend((tokens[:, 0] < 0) | np.isin(np.arange(len(tokens)), owner[inside]))
            before = part.before.numpy()
            start, end = (np.where(inside, x + before, examples.lengths - 1).astype(np.int32) for x in (start, end))
            parts.append(examples.with_fields(start=start, end=end))
        if lost := [question.id for question, is_held in zip(usable, fits, strict=True) if not is_held]:
            log.warning(
                f"No window holds the whole answer of {counted(len(lost), 'question')}, so they count as unanswerable: "
                f"{listing(lost)}. Raise `max_seq_length=`, or lower `doc_stride=`."
            )
        return Examples.join(parts)

    def run(self, engine: Engine, data: Prepared, n_best_size: int | None = None) -> Answers:
        size = n_best_size or self.settings.n_best_size
        beams, contexts = engine.outputs(data.examples), iter(data.records.inputs["context"])
        answers, odds, done = Answers([], np.empty(0), []), [], 0
        for part in data.extra:
            beam = {name: tf.constant(x[done : done + len(part.question)]) for name, x in beams.items()}
            done += len(part.question)
            spans = windows.candidates(part, self.settings, beam)
            best = {name: x.numpy() for name, x in windows.choose(part, spans, beam["cls_logits"]).items()}
            bounds = np.flatnonzero(np.diff(part.question.numpy())) + 1
            by_question = {name: np.split(x.numpy(), bounds) for name, x in spans.items()}
            for n, (start, end) in enumerate(zip(best["start"], best["end"], strict=True)):
                context = next(contexts)
                answers.spans.append(context[start:end])
                own = {name: x[n].ravel() for name, x in by_question.items()}
                answers.n_best.append(self._n_best(context, own, size))
            odds.append(best["null_odds"])
        return answers._replace(null_odds=np.concatenate(odds).astype(float))

    def _n_best(self, context: str, spans: dict[str, np.ndarray], size: int) -> list[dict[str, Any]]:
        best: dict[str, dict[str, Any]] = {}
        for n in np.argsort(-spans["score"], kind="stable"):
            if len(best) == size or spans["score"][n] <= (windows.UNLIKELY if best else -np.inf):
                break
            entry = {name: spans[name][n].item() for name in ("start_log_prob", "end_log_prob", "start", "end")}
            best.setdefault(context[entry["start"] : entry["end"]], entry)
        best = best or {"": {"start_log_prob": -1e6, "end_log_prob": -1e6, "start": 0, "end": 0}}
        scores = np.array([entry["start_log_prob"] + entry["end_log_prob"] for entry in best.values()])
        shares = np.exp(scores - scores[0]) / np.exp(scores - scores[0]).sum()
        return [{"text": text, "probability": float(p), **x} for (text, x), p in zip(best.items(), shares, strict=True)]

    def _thresholds(self, answers: Answers) -> np.ndarray:
        threshold = self.settings.null_threshold
        return np.broadcast_to(math.inf if threshold is None else threshold, len(answers.spans))

    def _served(self, answers: Answers) -> list[str]:
        abstains = answers.null_odds > self._thresholds(answers)
        return ["" if abstains[n] else span for n, span in enumerate(answers.spans)]

    def _score(self, answers: Answers, data: Prepared, rows: Iterable[int]) -> tuple[dict[str, float], float]:
        """Over those of these questions whose answers are given. Also the threshold that would be best."""
        questions = data.records.extras["parsed"]
        known = [n for n in rows if questions[n].answers is not None]
        spans = [answers.spans[n] for n in known]
        thresholds = self._thresholds(answers)[known]
        return squad_metrics.score([questions[n] for n in known], spans, answers.null_odds[known], thresholds)

    def results(self, numbers: Answers, data: Prepared) -> dict[str, float]:
        results, _ = self._score(numbers, data, range(len(data.records)))
        if self.settings.null_threshold is not None:
            results["null_threshold"] = self.settings.null_threshold
        return results

    def metrics(self, data: Prepared) -> Metrics:
        note = "optimistic: at the best threshold for these questions"
        return Metrics("best_f1", dict.fromkeys(("best_exact", "best_f1"), note))

    def review(self, numbers: Answers, data: Prepared) -> Review:
        questions = data.records.extras["parsed"]
        served = self._served(numbers)
        is_known = np.array([question.answers is not None for question in questions])
        f1 = is_known * np.array([squad_metrics.exact_and_f1(*x)[1] for x in zip(questions, served, strict=True)])
        has_answer = np.array([bool(question.answers) for question in questions])

        def abstaining(rows: np.ndarray) -> float:
            return 100 * (is_known & ~has_answer)[rows].sum() / max(is_known[rows].sum(), 1)

        return Review(
            Share("f1", np.stack([f1, is_known], axis=1), abstaining, full_marks=100),
            [" | ".join(dict.fromkeys(question.answers or ())) for question in questions],
            is_known - f1,
            is_distance=True,
            predicted=served,
            sameness=without_answers(np.array(list(map(bool, served))), has_answer, "answers no question"),
        )

    def tune(self, numbers: Answers, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        has_unanswerable = any(data.records.extras["parsed"][n].answers == [] for n in rows)
        if not (has_unanswerable and (options.retune or self.settings.null_threshold is None)):
            return Tuning({}, [])
        _, best = self._score(numbers, data, rows)
        message = f"The no-answer threshold is now {best:.4f}, tuned for F1 on these questions."
        return Tuning({"null_threshold": best}, [(logging.INFO, message)])

    def predictions(self, numbers: Answers, data: Prepared) -> Predictions:
        texts = self._served(numbers)
        odds = numbers.null_odds.tolist()
        ids = [question.id for question in data.records.extras["parsed"]]
        contents: list[list] = [texts, numbers.n_best, odds]
        by_id = [dict(zip(ids, content, strict=True)) for content in contents]
        return Predictions(texts, None, odds, json_files=dict(zip(self.facts.prediction_files, by_id, strict=True)))


def token_span(span: tuple[int, int] | None, starts: np.ndarray, ends: np.ndarray) -> tuple[int, int]:
    """The first and last token that hold any of these characters; (-1, -1) if none does."""
    holding: Any = np.flatnonzero((ends > span[0]) & (starts < span[1]) & (ends > starts)) if span else []
    return (holding[0], holding[-1]) if len(holding) else (-1, -1)
