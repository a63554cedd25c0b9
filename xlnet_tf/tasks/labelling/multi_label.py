"""Any number of labels for each text or pair."""

import dataclasses
import itertools
import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records, find_column, read_records
from xlnet_tf.data.readers.tables import TableOptions
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Tensors
from xlnet_tf.tasks.labelling.base import Labelling, LabellingSettings
from xlnet_tf.tasks.review import ClassScore, Review
from xlnet_tf.tasks.supervised import Predictions, Prepared

_MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True, kw_only=True)
class MultiLabelSettings(LabellingSettings):
    predict_threshold: float = 0.0  # the logit above which a label is given


def _split(cell: str | list[str]) -> list[str]:
    """From `a,b`, `a; b`, `a|b`, a JSON list, or a Python or NumPy list as pandas writes it."""
    if isinstance(cell, str) and (listed := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        quoted = [match[2] for match in re.finditer(r"(['\"])(.*?)\1", listed[1])]
        cell = quoted or listed[1].split("," if "," in listed[1] else None)
    elif isinstance(cell, str):
        cell = re.split(r"[,;|，；、]", cell)
    return [label for label in cell if label.strip()]


class MultiLabel(Labelling):
    name = "multi_label"
    Settings: ClassVar[type] = MultiLabelSettings
    metric = "eval_micro_f1"
    free_settings = ("predict_threshold",)

    @classmethod
    def read_file(cls, path: str, options: TableOptions, **hints: Any) -> Records:
        """The labels are listed in one column, or `label_column` names a column of 0 and 1 for each."""
        if not (hints["labelled"] and "," in (options.label_column or "")):
            found = read_records(path, options, **hints)
            return dataclasses.replace(found, labels=found.labels and list(map(_split, found.labels)))
        found = read_records(
            path,
            dataclasses.replace(options, label_column=None),
            labelled=False,
            pair=hints["pair"],
            like=hints["like"],
        )
        table = found.table
        columns = [find_column(table, name.strip(), "label_column") for name in str(options.label_column).split(",")]
        found.labels = [[] for _ in table.rows]
        for (n, row), column in itertools.product(enumerate(table.rows), columns):
            mark = _MARKS.get(labels.label_key(str(row[column])))
            require(mark is not None, f"{table.where(n)}: {table.names[column]} is {row[column]!r}, not 0 or 1.")
            found.labels[n] += [table.names[column]] * bool(mark)
        return found

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        found = labels.collect_labels(itertools.chain(*records.labels or ()), records.table.path)
        require(found, f"{records.table.path} has no labels in any row.")
        return super().settings_from(records) | {"labels": found}

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        lists = records.labels or []
        rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
        ids = labels.label_ids([*itertools.chain(*lists)], self.settings.labels, lambda n: records.table.where(rows[n]))
        marks = np.zeros((len(lists), len(self.settings.labels)), bool)
        marks[rows, ids] = True
        return {"label": marks}

    def initialize_head(self, data: Prepared) -> None:
        """Starts at the labels' frequencies. From even odds, the model would saturate its tanh to say "no" to all."""
        if not self.linear.bias.numpy().any():
            share = (data.examples.fields["label"].sum(axis=0) + 1) / (len(data.examples) + 2)
            self.linear.bias.assign(np.log(share / (1 - share)))

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["label"], tf.float32), logits), -1)

    def decode(self, logits: tf.Tensor) -> Tensors:
        given = tf.where(logits > self.settings.predict_threshold, [f"{x}," for x in self.settings.labels], "")
        joined = tf.strings.regex_replace(tf.strings.reduce_join(given, axis=1), ",$", "")
        return {"labels": joined, "probabilities": tf.sigmoid(logits), "logits": logits}

    def _shown(self, marks: np.ndarray) -> list[str]:
        return [",".join(itertools.compress(self.settings.labels, row)) for row in marks]

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        """The confidence is that of the least sure of the row's decisions."""
        given = numbers > self.settings.predict_threshold
        confidence = tf.sigmoid(np.where(given, numbers, -numbers).min(axis=1)).numpy()
        return Predictions(self._shown(given), confidence, numbers.tolist())

    def _counts(self, logits: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
        given = logits > self.settings.predict_threshold
        return [x.sum(axis=0) for x in (given & truth, given, truth)]

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        truth = data.examples.fields["label"]
        wrong = tf.sigmoid(np.abs(numbers)).numpy() * ((numbers > self.settings.predict_threshold) != truth)
        classes = tuple(map(ClassScore.of, self.settings.labels, *self._counts(numbers, truth)))
        return Review(self._shown(truth), wrong.max(axis=1), classes)

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        counts = self._counts(logits, truth)
        return {
            "eval_micro_f1": ClassScore.of("", *(x.sum() for x in counts)).f1,
            "eval_macro_f1": np.mean([x.f1 for x in map(ClassScore.of, self.settings.labels, *counts)]),
            "eval_accuracy": np.mean(((logits > self.settings.predict_threshold) == truth).all(axis=1)),
        }
