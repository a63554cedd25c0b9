"""A tag for each word: names, or parts of speech."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config.tasks import TaggingSettings
from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tags import join_words
from xlnet_tf.errors import counted, require
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import Logits
from xlnet_tf.tasks.base import TEXTS, Core, Engine, Loss, Tensors, cross_entropy, weighted_loss
from xlnet_tf.tasks.review import Review, average_score, class_scores, review_choices
from xlnet_tf.tasks.supervised import Predictions, Prepared, Supervised, as_examples, chunks
from xlnet_tf.tasks.tagging import entities
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import Pieces

log = logging.getLogger(__name__)


def _texts_and_word_starts(records: Records) -> tuple[Sequence[str], Sequence[np.ndarray]]:
    if "spans" in records.extras:
        return records.inputs["text"], [np.array(starts, int) for starts in records.extras["starts"]]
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


class Tagging(Supervised):
    name = "tagging"
    Settings: ClassVar[type] = TaggingSettings
    reader = "tags"
    metric = "eval_f1"
    per_token = ("logits",)

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        tags = labels.collect_labels(itertools.chain(*records.labels or ()), records.table.path)
        require(len(tags) > 1, f"{records.table.path} needs two different tags at least.")
        later = map(entities.inside, tags) if entities.are_entities(tags) else ()
        found = labels.collect_labels([*tags, *later], records.table.path)
        return {"labels": labels.in_named_order(found, records.label_names)}

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.named = entities.are_entities(self.settings.labels)
        self.linear = Logits(self.config, len(self.settings.labels))
        return [self.linear]

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        """`tags` count from 1; 0 marks a piece that has none."""
        tagged = tf.cast(batch["tags"] > 0, tf.float32) * batch["weight"][:, None]
        losses = tagged * cross_entropy(batch["tags"] - 1, self.linear(self.read(batch, seed).hidden))
        return weighted_loss(tf.reduce_sum(losses, axis=1), batch)._replace(weight=tf.reduce_sum(tagged))

    def outputs(self, batch: Batch) -> Tensors:
        return {"logits": self.linear(self.read(batch, None).hidden)}

    def encode(self, text: tf.Tensor) -> tuple[layout.Row, Pieces]:
        whole = self.tokenizer.tokenize_with_offsets(layout.clip(text))
        pieces = Pieces(*(layout.cut(x, self.max_length - 2) for x in whole))
        cut = (layout.lengths(pieces.ids) < layout.lengths(whole.ids)) | layout.is_clipped(text)
        return layout.join(self.tokenizer.special, [pieces.ids], cut), pieces

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        row, pieces = self.encode(inputs["text"])
        tags = tf.argmax(core(layout.pad(row))["logits"], axis=-1, output_type=tf.int32)
        tags = tf.boolean_mask(tags, tf.range(tf.shape(tags)[1]) < layout.lengths(pieces.ids)[:, None])
        found = entities.decode(inputs["text"], pieces, tags, self.settings.labels, self.tokenizer.pieces)
        return found | {"truncated": row.truncated}

    def on_cutting(self) -> str:
        return f"{super().on_cutting()} The words beyond are not learned from, and are tagged {self._default_tag()}."

    def target(self, data: Prepared, example: int) -> str:
        [text], [starts] = _texts_and_word_starts(data.records.select([example]))
        tags, bounds = (data.records.labels or ())[example], [*starts, len(text)]
        if not self.named:
            return " ".join(tags)
        found = sorted(entities.spans(tags), key=lambda span: span[1])
        return ", ".join(f"{text[bounds[a] : bounds[b + 1]].strip()} = {kind}" for kind, a, b in found) or "no entities"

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
        """`extra` gives, for each word, the piece that covers its start (or -1) and whether it began earlier."""
        texts, word_starts = _texts_and_word_starts(records)
        encode = tf.function(self.encode, [TEXTS], autograph=False)
        parts, offsets, cut = [], list[tuple](), 0
        for row, pieces in (encode(chunk["text"]) for chunk in chunks({"text": list(texts)})):
            parts.append(as_examples(row))
            offsets += zip(pieces.starts.to_list(), pieces.ends.to_list(), strict=True)
            cut += int(row.truncated.numpy().sum())
        self.report_cut(records, cut)
        _warn_of_split_pieces(records, offsets)
        truth, inside = self._truth(records), self._inside_ids()
        alignment, tags = [], []
        for n, (words, (starts, ends)) in enumerate(zip(word_starts, (np.array(x, int) for x in offsets), strict=True)):
            solid = np.flatnonzero(ends > starts)
            piece = np.append(solid, -1)[np.searchsorted(ends[solid], words, side="right")]
            alignment.append((piece, np.append(starts, 2**30)[piece] < words))
            tags.append(np.zeros(len(starts) + 2, np.int32))
            if truth:
                word = np.searchsorted(words, starts[solid], side="right") - 1
                continues = np.diff(word, prepend=-1) == 0
                tags[-1][solid] = 1 + np.where(continues, inside[truth[n][word]], truth[n][word])
        examples = Examples.join(parts)
        return Prepared(
            records, dataclasses.replace(examples, tokens=examples.tokens | {"tags": np.concatenate(tags)}), alignment
        )

    def run(self, engine: Engine, data: Prepared) -> np.ndarray:
        return engine.outputs(data.examples)["logits"]

    def _chosen(self, logits: np.ndarray, data: Prepared) -> tuple[list[np.ndarray], np.ndarray]:
        """Each word's tag; and for each sentence, the probability of its least sure one."""
        best, confidence = logits.argmax(-1), tf.nn.softmax(logits).numpy().max(-1)
        inside, default = self._inside_ids(), self.settings.labels.index(self._default_tag())
        chosen = [
            np.where(piece < 0, default, np.where(began, inside[row[piece]], row[piece]))
            for row, (piece, began) in zip(best, data.extra, strict=True)
        ]
        least = [row[piece[piece >= 0]].min(initial=1) for row, (piece, _) in zip(confidence, data.extra, strict=True)]
        return chosen, np.array(least)

    def _spans(self, row: np.ndarray) -> set[tuple[str, int, int]]:
        return entities.spans([self.settings.labels[n] for n in row])

    def _shown(self, rows: list[np.ndarray]) -> list[str]:
        return [" ".join(self.settings.labels[n] for n in row) for row in rows]

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        chosen, confidence = self._chosen(numbers, data)
        logits = [
            [row[n].tolist() if n >= 0 else None for n in piece]
            for row, (piece, _) in zip(numbers, data.extra, strict=True)
        ]
        return Predictions(self._shown(chosen), confidence, logits)

    def _entities(self, truth: list[np.ndarray], chosen: list[np.ndarray]) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The kinds; and each span's true and predicted kind, or -1, for every span that is either."""
        wanted, found = (
            {(n, first, last): kind for n, row in enumerate(rows) for kind, first, last in self._spans(row)}
            for rows in (truth, chosen)
        )
        kinds, spans = sorted({*wanted.values(), *found.values()}), list(wanted | found)
        ids = {kind: n for n, kind in enumerate(kinds)}
        true_ids, predicted_ids = (np.array([ids.get(x.get(span, ""), -1) for span in spans]) for x in (wanted, found))
        return kinds, true_ids, predicted_ids

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        chosen, confidence = self._chosen(numbers, data)
        truth = self._truth(data.records)
        error = np.where([(a != b).any() for a, b in zip(chosen, truth, strict=True)], confidence, 0)
        if self.named:
            return Review(self._shown(truth), error, class_scores(*self._entities(truth, chosen)))
        words = review_choices(self.settings.labels, np.concatenate(truth), np.concatenate(chosen), np.ones(1))
        return words._replace(truth=self._shown(truth), error=error)

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        """`eval_f1` is over whole entities. For plain tags it is over words, and so equals the accuracy."""
        chosen, truth = self._chosen(numbers, data)[0], self._truth(data.records)
        accuracy = float(np.mean(np.concatenate(chosen) == np.concatenate(truth)))
        tags = data.examples.batch(np.arange(len(numbers)), numbers.shape[1])["tags"]
        results = {"eval_f1": accuracy, "eval_accuracy": accuracy}
        if self.named:
            kinds, true_ids, predicted_ids = self._entities(truth, chosen)
            total = average_score(len(kinds), true_ids, predicted_ids, "micro")
            results |= {"eval_f1": total.f1, "eval_precision": total.precision, "eval_recall": total.recall}
        return results | {"eval_loss": float(np.mean(cross_entropy(tags[tags > 0] - 1, numbers[tags > 0])))}
