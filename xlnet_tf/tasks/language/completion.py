"""Prompt to completion: summaries, replies, translation. The prompt is read two-way, and bears no loss."""

import collections
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import split_list
from xlnet_tf.config.tasks import CompletionSettings
from xlnet_tf.data.batching import Batch, Examples, InOrder
from xlnet_tf.data.readers.records import Records
from xlnet_tf.model import decoding
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import LanguageModelHead
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import Core, Engine, Loss, Tensors, padding_mask, weighted_loss
from xlnet_tf.tasks.facts import Facts
from xlnet_tf.tasks.language.base import CONTEXT, LanguageModel
from xlnet_tf.tasks.qa import squad_metrics
from xlnet_tf.tasks.review import Review, one_answer
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation, Supervised, tokenized
from xlnet_tf.tasks.tally import Tally, mean_of
from xlnet_tf.text import layout
from xlnet_tf.text.letters import WORD
from xlnet_tf.text.tokenizer import as_strings

_MOST_LOGITS = 2**26


def _f1(found: str, wanted: str) -> float:
    if squad_metrics.is_chinese(wanted):
        return squad_metrics.longest_match_f1(*map(squad_metrics.chinese_tokens, (found, wanted)))
    return squad_metrics.overlap_f1(WORD.findall(found), WORD.findall(wanted))


def _tally(texts: list[str], truth: list[str]) -> Tally:
    def always_the_commonest(rows: np.ndarray) -> float:
        wanted = collections.Counter(truth[n] for n in rows)
        [(commonest, _)] = wanted.most_common(1)
        total = sum(count * _f1(commonest, text) for text, count in wanted.items())
        return total / len(rows) if len(wanted) > 1 else 0.0

    return mean_of("eval_f1", np.array(list(map(_f1, texts, truth))), always_the_commonest)


class Completion(Supervised, LanguageModel):
    """A row is `prompt <sep> <cls>`; in training `completion <sep>` follows, marked as segment 1."""

    name = "completion"
    replies = True
    Settings: ClassVar[type] = CompletionSettings
    facts = Facts(reader="completions", packs=False, table_is_output_layer=True, is_one_pass=False)

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """The lengths hold the longest completion, and the longest prompt beside it."""
        if not (data := situation.to_choose_from()):
            return settings
        rows, tokenizer = data
        # A chat, or a prompt of several columns, has its instructions first and what must be answered last.
        has_parts = any(rows.extras.get("chat", ())) or len(split_list(rows.columns.get("text", ""))) > 1
        if has_parts and settings.origin("keep") == "default":
            settings = settings.suggest("data", {"keep": "both"})
        if lengths.was_made_short(settings):
            return settings
        limit = settings["max_seq_length"] if "max_seq_length" in settings.pinned else lengths.LONGEST
        room = min(limit // 2, lengths.most_tokens(tokenizer, zip(rows.labels or ())) + 1)
        name = "max_completion_length"
        settings = lengths.lengthened(settings, name, max(room, settings.usual[name]))
        tokens = lengths.most_tokens(tokenizer, zip(rows.inputs["text"])) + settings[name]
        return lengths.with_room_for(
            settings, tokenizer, tokens, max(lengths.LONGEST, settings[name] + lengths.SHORTEST)
        )

    @property
    def most_rows(self) -> int:
        """Each token of a completion has a logit for every piece."""
        return max(1, _MOST_LOGITS // (self.settings.max_completion_length * self.config.n_token))

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.lm = LanguageModelHead(self.config)
        return [self.lm]

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        ids, real = batch["input_ids"], padding_mask(batch)
        position, completing = tf.range(tf.shape(ids)[1]), tf.equal(batch["segment_ids"], 1)
        count = tf.reduce_sum(tf.cast(completing, tf.int32), axis=1, keepdims=True)
        nth = tf.range(tf.minimum(self.settings.max_completion_length, tf.size(position)))
        targets = tf.minimum(batch["length"][:, None] - count + nth, position[-1])
        logits, _ = self.logits_in_order(ids, real, tf.where(completing, position, CONTEXT), targets, seed)
        weights = tf.cast(nth < count, tf.float32) * batch["weight"][:, None]
        losses = weights * tf.nn.sparse_softmax_cross_entropy_with_logits(tf.gather(ids, targets, batch_dims=1), logits)
        return weighted_loss(tf.reduce_sum(losses, axis=1), batch)._replace(weight=tf.reduce_sum(weights))

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        """Greedy decoding. `completion_ids` are filled up with `<sep>`."""
        most, sep = self.settings.max_completion_length, self.tokenizer.special.sep
        forbidden_logits = self.forbidden_logits(sep)

        def step(
            n: tf.Tensor, hidden: tf.Tensor, cache: Any, ids: tf.Tensor, total: tf.Tensor, ended: tf.Tensor
        ) -> Any:
            log_probs = tf.nn.log_softmax(self.logits(hidden)[:, 0] + forbidden_logits)
            token = tf.where(ended, sep, tf.argmax(log_probs, axis=-1, output_type=tf.int32))
            total += tf.where(ended, 0.0, tf.reduce_max(log_probs, axis=-1))
            ids = tf.where(tf.equal(tf.range(most), n), token[:, None], ids)
            new = (n + 1, *decoding.advance(self.backbone, cache, token), ids, total, tf.equal(token, sep))
            return tf.nest.map_structure(lambda x, old: tf.ensure_shape(x, old.shape), new, first)

        zeros = tf.zeros_like(batch["length"])
        prompt = decoding.start(self.backbone, batch["input_ids"], batch["length"], most)
        first = (tf.constant(0), *prompt, zeros[:, None] + tf.fill([most], sep), tf.cast(zeros, tf.float32), zeros > 0)
        *_, ids, total, _ = tf.while_loop(lambda n, *rest: (n < most) & ~tf.reduce_all(rest[-1]), step, first)
        return {"completion_ids": ids, "log_probability": total}

    def encode(self, inputs: Tensors) -> layout.Row:
        s = self.settings
        prompt = layout.encode(self.tokenizer, [inputs["text"]], s.max_seq_length - s.max_completion_length, s.keep)
        if "completion" not in inputs:
            return prompt
        whole = self.tokenizer.tokenize(layout.clip(inputs["completion"]))
        # One that is cut loses its <sep>, so that the model does not learn to stop in mid-sentence.
        ids = layout.cut(
            tf.concat([whole, tf.fill([whole.nrows(), 1], self.tokenizer.special.sep)], 1), s.max_completion_length
        )
        return layout.Row(
            tf.concat([prompt.input_ids, ids], axis=1),
            tf.concat([prompt.segment_ids, tf.ones_like(ids)], axis=1),
            prompt.truncated | (layout.lengths(whole) >= s.max_completion_length),
        )

    def prompt_ids(self, texts: list[str]) -> list[list[int]]:
        return self.encode({"text": as_strings(texts)}).input_ids.to_list()

    def _tokenized(self, records: Records, columns: dict[str, list[str]]) -> Examples:
        limit = f"`max_seq_length={self.max_length}` or `max_completion_length={self.settings.max_completion_length}`."
        return tokenized(records, columns, self.encode, limit)

    def _texts(self, ids: tf.Tensor) -> tf.Tensor:
        return self.tokenizer.detokenize(tf.ragged.boolean_mask(ids, tf.not_equal(ids, self.tokenizer.special.sep)))

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        row = self.encode(inputs)
        outputs = core(layout.pad(row))
        found = {"completion": self._texts(outputs["completion_ids"]), "log_probability": outputs["log_probability"]}
        return found | {"truncated": row.truncated}

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        """For evaluation, the examples are the prompts alone, and `extra` has the completions too."""
        if records.labels is None:
            return Prepared(records, self._tokenized(records, records.inputs))
        whole = self._tokenized(records, records.inputs | {"completion": records.labels})
        return Prepared(records, whole if training else self._tokenized(records, records.inputs), whole)

    def run(self, engine: Engine, data: Prepared) -> dict[str, Any]:
        outputs: dict[str, Any] = engine.outputs(data.examples)
        outputs["texts"] = [x.decode() for x in self._texts(tf.constant(outputs["completion_ids"])).numpy()]
        if data.extra:
            size = min(engine.batch_size, engine.replicas * self.most_rows)
            rows = InOrder(data.extra, size)
            sums = engine.sums(rows, rows.steps, size, self.initial_state)
            outputs["loss"] = sums["total"] / sums["weight"]
        return outputs

    def _truth(self, data: Prepared) -> list[str]:
        return [text.strip() for text in data.records.labels or ()]

    def metrics(self, data: Prepared) -> Metrics:
        return Metrics("eval_f1")

    def results(self, numbers: Any, data: Prepared) -> dict[str, float]:
        pairs = list(zip(numbers["texts"], self._truth(data), strict=True))
        return {
            "eval_exact_match": float(np.mean([found == wanted for found, wanted in pairs])),
            "eval_f1": _tally(numbers["texts"], self._truth(data)).value,
            "eval_loss": numbers["loss"],
        }

    def predictions(self, numbers: Any, data: Prepared) -> Predictions:
        return Predictions(
            numbers["texts"], np.exp(numbers["log_probability"]), numbers["log_probability"][:, None].tolist()
        )

    def review(self, numbers: Any, data: Prepared) -> Review:
        truth = self._truth(data)
        is_wrong = np.array(truth, object) != numbers["texts"]
        return Review(
            _tally(numbers["texts"], truth),
            truth,
            np.where(is_wrong, np.exp(numbers["log_probability"], dtype=float), 0),
            sameness=one_answer(numbers["texts"], truth, lambda _: "writes the same for every prompt"),
        )
