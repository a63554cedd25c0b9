"""A tag for each word: names, or parts of speech."""

import bisect
import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf import hardware
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.tasks import TaggingSettings
from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.spans import Span, splits_a_word
from xlnet_tf.data.readers.tags import join_words
from xlnet_tf.errors import counted, require
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import Logits
from xlnet_tf.model.masks import comparable
from xlnet_tf.tasks import distillation
from xlnet_tf.tasks.base import TEXTS, Core, Engine, HeadFit, Loss, Tensors, cross_entropy, read, weighted_loss
from xlnet_tf.tasks.facts import Facts
from xlnet_tf.tasks.review import (
    Mark,
    Marks,
    Review,
    Sameness,
    average_score,
    class_scores,
    review_choices,
    without_answers,
    without_rows,
)
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation, as_examples, chunks, report_cut
from xlnet_tf.tasks.tagging import entities, viterbi
from xlnet_tf.tasks.tagging.windows import Windows, make_windows
from xlnet_tf.tasks.tally import Tally, f1_of
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Pieces, as_strings

log = logging.getLogger(__name__)


class Alignment(NamedTuple):
    """How one text's words, tokens and windows correspond."""

    piece: np.ndarray  # for each word, the token that covers its start, or -1
    starts_inside: np.ndarray  # for each word, whether that token began earlier
    places: np.ndarray  # for each token: its window, counted from `first_window`, and its position there
    tags: np.ndarray  # for each token, counted from 1; 0 where it has none
    first_window: int

    @property
    def starts_a_token(self) -> np.ndarray:
        """For each word, whether a token starts where it does."""
        return (self.piece >= 0) & ~self.starts_inside


def _starts_in(text: str, words: list[str]) -> np.ndarray:
    starts = []
    end = 0
    for word in words:
        starts.append(text.index(word, end))
        end = starts[-1] + len(word)
    return np.array(starts, int)


def _texts_and_word_starts(records: Records) -> tuple[Sequence[str], Sequence[np.ndarray]]:
    if "spans" in records.extras:
        return records.inputs["text"], [np.array(starts, int) for starts in records.extras["starts"]]
    if records.labels is None:  # with its own spaces, as the export would read it
        return records.extras["text"], list(map(_starts_in, records.extras["text"], records.inputs["words"]))
    texts, starts = zip(*map(join_words, records.inputs["words"]), strict=True)
    return texts, starts


def _warn_of_split_pieces(records: Records, offsets: list[tuple]) -> None:
    """A piece has one tag, so an entity that starts or ends inside one cannot be found exactly."""
    found = []
    for n, spans in enumerate(records.extras.get("spans", ())):
        inside = {at for start, end in zip(*offsets[n], strict=True) for at in range(start + 1, end)}
        found += [(n, span) for span in spans if span.start in inside or span.end in inside]
    if found:
        n, span = found[0]
        marked = records.inputs["text"][n][span.start : span.end]
        log.warning(
            f"{records.title}: {counted(len(found), 'span')} that cut a piece of the vocabulary, and cannot be found "
            f"exactly. The first: {records.table.unit} {records.table.lines[n]}, {marked!r}."
        )


def _described(text: str, spans: Iterable[Span]) -> str:
    return ", ".join(f"{text[span.start : span.end]} = {span.kind}" for span in sorted(spans)) or "no entities"


def _kinds(
    gold: Sequence[Iterable[Span]], served: Sequence[Iterable[Span]]
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The kinds; and for every entity that is true or predicted, its kind on each side, or -1."""
    wanted, found = ({(n, span) for n, spans in enumerate(rows) for span in spans} for rows in (gold, served))
    either = list(wanted | found)
    kinds = sorted({span.kind for _, span in either})
    ids = np.searchsorted(kinds, [span.kind for _, span in either])
    true_ids, predicted_ids = (np.where([x in side for x in either], ids, -1) for side in (wanted, found))
    return kinds, true_ids, predicted_ids


def _counts(entities_by_row: Iterable[set[Span]]) -> np.ndarray:
    return np.array([len(spans) for spans in entities_by_row])


def _marks(entities_by_row: Iterable[set[Span]]) -> list[set[Mark]]:
    return [{(span.kind, span.start, span.end) for span in spans} for spans in entities_by_row]


def _entity_f1(gold: list[set[Span]], served: list[set[Span]]) -> Tally:
    return f1_of("eval_f1", _counts(map(set.intersection, served, gold)), _counts(served), _counts(gold))


def _has_parts_of_words(records: Records) -> bool:
    """Whether some kind of entity often starts or ends inside a word. A stray one is a slip of the mouse."""
    by_kind = collections.defaultdict(list)
    for n, spans in enumerate(records.extras.get("spans", ())):
        for span in spans:
            by_kind[span.kind].append(splits_a_word(records.inputs["text"][n], span))
    return any(np.mean(splits) >= 0.1 for splits in by_kind.values())


class Tagging(distillation.Distillable):
    name = "tagging"
    Settings: ClassVar[type] = TaggingSettings
    facts = Facts(reader="tags", per_token=("logits",), can_be_distilled=True, finds_label_errors=True)

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """A tagger reads in windows, so the texts do not decide its length."""
        return settings

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        tags = labels.collect_labels(itertools.chain(*records.labels or ()), records.table.path)
        require(len(tags) > 1, f"{records.table.path} needs two different tags at least.")
        later = map(entities.inside, tags) if entities.are_entities(tags) else ()
        found = labels.collect_labels([*tags, *later], records.table.path)
        is_valid = entities.are_entities(tags) and all(map(entities.is_valid, records.labels or ()))
        return {
            "labels": labels.in_named_order(found, records.label_names),
            "valid_tags_only": is_valid,
            "splits_words": _has_parts_of_words(records),
        }

    @property
    def labels(self) -> tuple[str, ...]:
        return self.settings.labels

    @functools.cached_property
    def named(self) -> bool:
        return entities.are_entities(self.settings.labels)

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.linear = Logits(self.config, len(self.settings.labels))
        self._traced_entities = tf.function(
            hardware.on_host(self._entities_of), [TEXTS, tf.TensorSpec([None, None])], autograph=False
        )
        words = [tf.TensorSpec([None, len(self.settings.labels)]), tf.TensorSpec([None], tf.bool)]
        self._traced_tags = tf.function(hardware.on_host(self._best_tags), words, autograph=False)
        return [self.linear]

    def start_head(self, data: Prepared, fit: HeadFit | None) -> None:
        """Starts at the tags' frequencies. Otherwise the layers learn those first, by giving all words one state."""
        if not self.linear.bias.numpy().any():
            counts = np.bincount(data.examples.tokens["tags"], minlength=len(self.settings.labels) + 1)[1:] + 1
            self.linear.bias.assign(np.log(counts / counts.sum()))

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        """`tags` count from 1; 0 marks a piece that has none."""
        logits, counts = self.linear(read(self.backbone, batch, seed).hidden), comparable(batch["tags"]) > 0
        losses = cross_entropy(batch["tags"] - 1, logits)
        if "teacher" in batch:
            from_teacher = distillation.softmax_loss(logits, tf.transpose(batch["teacher"], [0, 2, 1]))
            has_teacher = comparable(batch["has_teacher"]) > 0
            losses = tf.where(has_teacher, distillation.combined(losses, from_teacher, counts), losses)
            counts |= has_teacher
        weights = tf.cast(counts, tf.float32) * batch["weight"][:, None]
        return weighted_loss(tf.reduce_sum(weights * losses, axis=1), batch)._replace(weight=tf.reduce_sum(weights))

    def teacher_outputs(self, numbers: list[np.ndarray], data: Prepared) -> np.ndarray:
        """Those of each word's first piece. NaN for a word that has none of its own."""
        by_word = []
        for logits, x in zip(numbers, data.extra, strict=True):
            by_word.append(np.full((len(x.piece), logits.shape[1]), np.nan, np.float32))
            by_word[-1][x.starts_a_token] = logits[x.piece[x.starts_a_token]]
        return np.concatenate(by_word)

    def with_teacher(self, data: Prepared, outputs: np.ndarray, like: Examples) -> Examples:
        examples = data.examples
        places = [x.places[x.piece[x.starts_a_token]] + [x.first_window, 0] for x in data.extra]
        window, position = np.concatenate(places).T
        teacher = np.full((examples.lengths.sum(), outputs.shape[1]), np.nan, np.float32)
        teacher[examples.starts[window] + position] = outputs[np.concatenate([x.starts_a_token for x in data.extra])]
        added = {"teacher": np.nan_to_num(teacher), "has_teacher": np.isfinite(teacher[:, 0])}
        return dataclasses.replace(examples, tokens=examples.tokens | added)

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        return {"logits": self.linear(read(self.backbone, batch, seed).hidden)}

    def windows(self, text: tf.Tensor) -> Windows:
        return make_windows(self.tokenizer, text, self.max_length)

    def _best_tags(self, logits: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
        if self.settings.valid_tags_only:
            return viterbi.best_valid_tags(logits, is_first, self.settings.labels)
        return tf.argmax(logits, axis=-1, output_type=tf.int32)

    def _decode(self, texts: tf.Tensor, pieces: Pieces, logits: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        logits = tf.ensure_shape(logits, [None, len(self.settings.labels)])
        names = self.settings.labels
        vocabulary = self.tokenizer.pieces
        return entities.decode(texts, pieces, logits, names, vocabulary, self._best_tags, self.settings.splits_words)

    def answer_with_logits(self, core: Core, text: tf.Tensor) -> Tensors:
        """Also each piece's logits and its first character, which a program needs to train a tagger."""
        windows = self.windows(text)
        pieces = windows.pieces
        logits = tf.gather_nd(core(layout.pad(windows.row))["logits"], windows.places)
        logits = tf.ensure_shape(logits, [None, len(self.settings.labels)])
        by_piece = {"logits": pieces.ids.with_values(logits).to_tensor(), "piece_starts": pieces.starts.to_tensor(-1)}
        return self._answer(text, windows, tf.stop_gradient(logits)) | by_piece

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        windows = self.windows(inputs["text"])
        logits = tf.gather_nd(core(layout.pad(windows.row))["logits"], windows.places)
        return self._answer(inputs["text"], windows, logits)

    def _answer(self, texts: tf.Tensor, windows: Windows, logits: tf.Tensor) -> Tensors:
        found = self._decode(texts, windows.pieces, logits)
        padded = {name: values.to_tensor() for name, values in found.items()}
        return padded | {"count": layout.lengths(found["starts"]), "truncated": windows.truncated}

    def _entities_of(self, texts: tf.Tensor, logits: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        pieces = self.tokenizer.tokenize_with_offsets(layout.clip(texts))
        return self._decode(texts, pieces, logits)

    def target(self, data: Prepared, example: int) -> str:
        record = bisect.bisect_right(data.extra, example, key=lambda x: x.first_window) - 1
        if not self.named:
            return " ".join((data.records.labels or ())[record])
        row = data.records.select([record])
        [text], _ = _texts_and_word_starts(row)
        return _described(text, *self._gold(row))

    def _default_tag(self) -> str:
        return next((tag for tag in self.settings.labels if tag.upper() == "O"), self.settings.labels[0])

    def _inside_ids(self) -> np.ndarray:
        keys = [labels.label_key(tag) for tag in self.settings.labels]
        later = [labels.label_key(entities.inside(tag)) if self.named else None for tag in self.settings.labels]
        return np.array([keys.index(key) if key in keys else n for n, key in enumerate(later)])

    def _truth(self, records: Records) -> list[np.ndarray]:
        return [
            labels.label_ids(tags, self.settings.labels, lambda _, n=n: records.table.where(n))  # type: ignore[misc]
            for n, tags in enumerate(records.labels or ())
        ]

    def prepare(self, records: Records, training: bool = False) -> Prepared:
        """The examples are windows. `extra` has an Alignment for each record."""
        texts, word_starts = _texts_and_word_starts(records)
        split = tf.function(self.windows, [TEXTS], autograph=False).get_concrete_function()
        parts, offsets, places, counts, cut = [], list[tuple](), [], [], 0
        for windows in (split(chunk["text"]) for chunk in chunks({"text": list(texts)})):
            parts.append(as_examples(windows.row))
            offsets += zip(windows.pieces.starts.to_list(), windows.pieces.ends.to_list(), strict=True)
            places += np.split(windows.places.numpy(), windows.pieces.ids.row_splits.numpy()[1:-1])
            counts += windows.count.numpy().tolist()
            cut += int(windows.truncated.numpy().sum())
        report_cut(records, cut, f"1 MB. The words beyond are not learned from, and are tagged {self._default_tag()}.")
        _warn_of_split_pieces(records, offsets)
        examples = Examples.join(parts)
        truth = self._truth(records)
        inside = self._inside_ids()
        alignments = []
        window_tags = np.zeros(examples.lengths.sum(), np.int32)
        for n, first_window in enumerate(itertools.accumulate(counts[:-1], initial=0)):
            words = word_starts[n]
            starts, ends = np.array(offsets[n], int)
            with_characters = np.flatnonzero(ends > starts)  # a lone word-start mark has none
            piece = np.append(with_characters, -1)[np.searchsorted(ends[with_characters], words, side="right")]
            tags = np.zeros(len(starts), np.int32)
            if truth:
                word = np.searchsorted(words, starts[with_characters], side="right") - 1
                continues = np.diff(word, prepend=-1) == 0
                tags[with_characters] = 1 + np.where(continues, inside[truth[n][word]], truth[n][word])
            token_places = places[n] - places[n][:1]  # the first token is at the start of the first window
            window_tags[examples.starts[first_window + token_places[:, 0]] + token_places[:, 1]] = tags
            starts_inside = np.append(starts, 2**30)[piece] < words
            alignments.append(Alignment(piece, starts_inside, token_places, tags, first_window))
        examples = dataclasses.replace(examples, tokens=examples.tokens | {"tags": window_tags})
        return Prepared(records, examples, alignments, [x.first_window for x in alignments])

    def run(self, engine: Engine, data: Prepared) -> list[np.ndarray]:
        """Each text's logits, [tokens, tags]."""
        logits, first = engine.outputs(data.examples)["logits"], data.extra[0].first_window
        return [logits[x.first_window - first + x.places[:, 0], x.places[:, 1]] for x in data.extra]

    def _chosen(self, logits: list[np.ndarray], data: Prepared) -> tuple[list[np.ndarray], np.ndarray]:
        """Each word's tag; and for each text, the probability of its least sure one."""
        # Several words may lie in one piece, as in Chinese.
        pieces, places = zip(*(np.unique(x.piece[x.piece >= 0], return_inverse=True) for x in data.extra), strict=True)
        by_word = [row[own] for row, own in zip(logits, pieces, strict=True)]
        sizes, words = np.array([len(row) for row in by_word]), np.concatenate(by_word)
        is_first = np.isin(np.arange(len(words)), np.cumsum(sizes) - sizes)
        best = self._traced_tags(words, is_first).numpy()
        probabilities = tf.nn.softmax(words).numpy()[np.arange(len(words)), best]
        inside, default = self._inside_ids(), self.settings.labels.index(self._default_tag())
        chosen, bounds = [], np.cumsum(sizes)[:-1]
        for by_piece, place, x in zip(np.split(best, bounds), places, data.extra, strict=True):
            tags = by_piece[place]
            chosen.append(np.full(len(x.piece), default))
            chosen[-1][x.piece >= 0] = np.where(x.starts_inside[x.piece >= 0], inside[tags], tags)
        return chosen, np.array([row.min(initial=1) for row in np.split(probabilities, bounds)])

    def _shown(self, rows: list[np.ndarray]) -> list[str]:
        return [" ".join(self.settings.labels[n] for n in row) for row in rows]

    def _served(self, logits: list[np.ndarray], records: Records) -> list[dict[Span, float]]:
        """Each text's entities as the export finds them, with their scores."""
        texts, _ = _texts_and_word_starts(records)
        found = self._traced_entities(as_strings(texts), np.concatenate(logits))
        columns = (found[name].to_list() for name in ("starts", "ends", "labels", "scores"))
        return [
            {Span(start, end, kind.decode()): score for start, end, kind, score in zip(*row, strict=True)}
            for row in zip(*columns, strict=True)
        ]

    def _gold(self, records: Records) -> list[set[Span]]:
        """Each text's entities as the user marked them, each kind in the model's spelling."""
        kinds = {labels.label_key(kind): kind for _, kind in map(entities.parse, self.settings.labels)}
        if "spans" in records.extras:
            return [
                {span._replace(kind=kinds.get(labels.label_key(span.kind), span.kind)) for span in spans}
                for spans in records.extras["spans"]
            ]
        gold = []
        for words, ids in zip(records.inputs["words"], self._truth(records), strict=True):
            _, starts = join_words(words)
            marked = entities.spans([self.settings.labels[n] for n in ids])
            gold.append({Span(starts[first], starts[last] + len(words[last]), kind) for kind, first, last in marked})
        return gold

    def _listed(self, logits: list[np.ndarray], records: Records) -> Iterator[list[dict[str, Any]]]:
        for text, found in zip(records.extras["text"], self._served(logits, records), strict=True):
            yield [
                {"text": text[x.start : x.end], "label": x.kind, "start": x.start, "end": x.end, "score": score}
                for x, score in found.items()
            ]

    def predictions(self, numbers: list[np.ndarray], data: Prepared) -> Predictions:
        chosen, confidence = self._chosen(numbers, data)
        logits = [
            [row[n].tolist() if n >= 0 else None for n in x.piece] for row, x in zip(numbers, data.extra, strict=True)
        ]
        columns = {"entities": list(self._listed(numbers, data.records))} if data.records.labels is None else None
        return Predictions(self._shown(chosen), confidence, logits, columns=columns)

    def _word_f1(self, chosen: list[np.ndarray], truth: list[np.ndarray]) -> Tally | None:
        """F1 without the tag that marks nothing, which most words have. None where every tag means something.

        Among numbers with no names, the commonest is taken for that tag.
        """
        tags = [tag.upper() for tag in self.labels]
        if "O" in tags:
            outside = tags.index("O")
        elif all(map(str.isdecimal, tags)):
            outside = int(np.bincount(np.concatenate(truth)).argmax())
        else:
            return None
        right = np.array([((a == b) & (b != outside)).sum() for a, b in zip(chosen, truth, strict=True)])
        given, wanted = (np.array([(row != outside).sum() for row in rows]) for rows in (chosen, truth))
        return f1_of("eval_f1", right, given, wanted)

    def _review_of_words(self, numbers: list[np.ndarray], data: Prepared) -> Review:
        chosen, confidence = self._chosen(numbers, data)
        truth = self._truth(data.records)
        right = np.array([(a == b).sum() for a, b in zip(chosen, truth, strict=True)])
        words = np.array(list(map(len, truth)))
        review = review_choices(self.settings.labels, np.concatenate(truth), np.concatenate(chosen), np.ones(1))

        def words_of(rows: np.ndarray) -> np.ndarray:
            return np.flatnonzero(np.repeat(np.isin(np.arange(len(words)), rows), words))

        def sameness(rows: np.ndarray) -> Sameness:
            return review.sameness(words_of(rows))

        accuracy = f1_of("eval_f1", right, words, words, lambda rows: review.tally.select(words_of(rows)).chance)
        f1 = self._word_f1(chosen, truth)
        return review._replace(
            tally=accuracy if f1 is None else f1,
            truth=self._shown(truth),
            error=np.where(right < words, confidence, 0),
            sameness=sameness,
            unscored_labels=without_rows(review.classes),
        )

    def review(self, numbers: list[np.ndarray], data: Prepared) -> Review:
        if not self.named:
            return self._review_of_words(numbers, data)
        texts, _ = _texts_and_word_starts(data.records)
        gold = self._gold(data.records)
        served = list(map(set, self._served(numbers, data.records)))
        is_wrong = np.array([found != wanted for found, wanted in zip(served, gold, strict=True)])
        true_kinds = {span.kind for spans in gold for span in spans}
        own_kinds = dict.fromkeys(kind for _, kind in map(entities.parse, self.labels) if kind)
        return Review(
            _entity_f1(gold, served),
            list(map(_described, texts, gold)),
            np.where(is_wrong, self._chosen(numbers, data)[1], 0),
            class_scores(*_kinds(gold, served)),
            sameness=without_answers(_counts(served) > 0, _counts(gold) > 0, "finds no entity"),
            marks=lambda: Marks(_marks(gold), _marks(served)),
            unscored_labels=tuple(kind for kind in own_kinds if kind not in true_kinds),
            predicted=list(map(_described, texts, served)),
        )

    def metrics(self, data: Prepared) -> Metrics:
        return Metrics("eval_f1")

    def results(self, numbers: list[np.ndarray], data: Prepared) -> dict[str, float]:
        """`eval_f1` is over whole entities, as they are served. For plain tags it is over words."""
        chosen, truth = self._chosen(numbers, data)[0], self._truth(data.records)
        accuracy = float(np.mean(np.concatenate(chosen) == np.concatenate(truth)))
        tags, logits = np.concatenate([x.tags for x in data.extra]), np.concatenate(numbers)
        results = {"eval_f1": accuracy, "eval_accuracy": accuracy}
        if self.named:
            gold = self._gold(data.records)
            served = list(map(set, self._served(numbers, data.records)))
            kinds, true_ids, predicted_ids = _kinds(gold, served)
            total = average_score(len(kinds), true_ids, predicted_ids, "micro")
            f1 = _entity_f1(gold, served).value
            results |= {"eval_f1": f1, "eval_precision": total.precision, "eval_recall": total.recall}
        elif (of_words := self._word_f1(chosen, truth)) is not None:
            results["eval_f1"] = of_words.value
        return results | {"eval_loss": float(np.mean(cross_entropy(tags[tags > 0] - 1, logits[tags > 0])))}
