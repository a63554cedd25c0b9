"""Any number of labels for each text or pair."""

import itertools
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.tasks import MultiLabelSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import Tensors
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review, average_score, class_scores
from xlnet_tf.tasks.supervised import Predictions, Prepared


class MultiLabel(Labelling):
    name = "multi_label"
    Settings: ClassVar[type] = MultiLabelSettings
    reader = "label_lists"
    metric = "eval_micro_f1"
    free_settings = ("predict_threshold",)

    @classmethod
    def settings_from(cls, records: Records) -> dict[str, Any]:
        found = labels.collect_labels(itertools.chain(*records.labels or ()), records.table.path)
        require(found, f"{records.table.path} has no labels in any row.")
        return super().settings_from(records) | {"labels": labels.in_named_order(found, records.label_names)}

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
        probabilities = dict(zip(self.settings.labels, tf.sigmoid(numbers).numpy().T, strict=True))
        return Predictions(self._shown(given), confidence, numbers.tolist(), probabilities)

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        truth, given = data.examples.fields["label"], numbers > self.settings.predict_threshold
        error = np.where(given != truth, tf.sigmoid(np.abs(numbers)), 0).max(axis=1)
        return Review(self._shown(truth), error, class_scores(self.settings.labels, truth, given))

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        given, count = logits > self.settings.predict_threshold, len(self.settings.labels)
        return {
            "eval_micro_f1": average_score(count, truth, given, "micro").f1,
            "eval_macro_f1": average_score(count, truth, given, "macro").f1,
            "eval_accuracy": np.mean((given == truth).all(axis=1)),
        }
