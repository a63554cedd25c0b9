"""Any number of labels for each text or pair."""

import dataclasses
import itertools
import logging
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.tasks import MultiLabelSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.tasks import distillation
from xlnet_tf.tasks.base import HeadFit, Tensors, with_settings
from xlnet_tf.tasks.labelling import class_weights
from xlnet_tf.tasks.labelling.confidence import Classifier
from xlnet_tf.tasks.review import Mark, Marks, Review, average_score, class_scores, one_answer, without_rows
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Tuning
from xlnet_tf.tasks.tally import Tally, f1_of

_LEAST_POSITIVES = 5  # a threshold tuned on fewer rows would fit their noise


class MultiLabel(Classifier):
    name = "multi_label"
    Settings: ClassVar[type] = MultiLabelSettings
    facts = dataclasses.replace(
        Classifier.facts, reader="label_lists", starts_as_linear_model=True, can_be_distilled=True
    )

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
        if not (training and self.settings.class_weights):
            return {"label": marks}
        return {"label": marks, "class_weight": np.where(marks, self._positive_weights(marks), np.float32(1))}

    def _positive_weights(self, marks: np.ndarray) -> np.ndarray:
        """A label's weight counts where the label is present."""
        if self.settings.class_weights != "balanced":
            return class_weights.parse(self.settings.class_weights, self.settings.labels)
        present = marks.sum(axis=0)
        return (np.maximum(len(marks) - present, 1) / np.maximum(present, 1)).astype(np.float32)

    def start_head(self, data: Prepared, fit: HeadFit | None) -> None:
        """Starts at the labels' frequencies. From even odds, the model would saturate its tanh to say "no" to all."""
        if not self.linear.bias.numpy().any():
            marks = data.examples.fields["label"]
            present = (marks * data.examples.fields.get("class_weight", 1)).sum(axis=0)
            self.linear.bias.assign(np.log((present + 1) / ((~marks).sum(axis=0) + 1)))
        super().start_head(data, fit)

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        each = tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["label"], tf.float32), logits)
        return tf.reduce_mean(each * batch.get("class_weight", 1.0), axis=-1)

    def teacher_losses(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        return distillation.sigmoid_loss(logits, teacher)

    def choose(self, logits: tf.Tensor) -> tf.Tensor:
        own = self.settings.label_thresholds
        thresholds = np.add(0.0 if own is None else own, self.settings.predict_threshold)
        return tf.greater(logits, tf.constant(thresholds, tf.float32))

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.calibrated(logits))

    def confidence(self, logits: tf.Tensor) -> tf.Tensor:
        """That of the least sure of the row's decisions."""
        return tf.reduce_min(self.probabilities(tf.where(self.choose(logits), logits, -logits)), axis=1)

    def forecasts(self, logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.probabilities(logits).numpy().ravel(), truth.ravel()

    def explained_values(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(self.calibrated(logits))

    def decode(self, logits: tf.Tensor) -> Tensors:
        given = tf.where(self.choose(logits), [f"{x}," for x in self.settings.labels], "")
        joined = tf.strings.regex_replace(tf.strings.reduce_join(given, axis=1), ",$", "")
        return {"labels": joined, "probabilities": self.probabilities(logits), "logits": logits} | self.abstention(
            logits
        )

    def _shown(self, marks: np.ndarray) -> list[str]:
        return [",".join(itertools.compress(self.settings.labels, row)) for row in marks]

    def _marks(self, is_marked: np.ndarray) -> list[set[Mark]]:
        return [set(zip(itertools.compress(self.labels, row))) for row in is_marked]

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        return Predictions(
            self._shown(self.choose(numbers).numpy()),
            self.confidence(numbers).numpy(),
            numbers.tolist(),
            dict(zip(self.settings.labels, self.probabilities(numbers).numpy().T, strict=True)),
            columns=self.abstention_column(numbers),
        )

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        truth, given = data.examples.fields["label"], self.choose(numbers).numpy()
        error = np.where(given != truth, self.probabilities(np.where(given, numbers, -numbers)), 0).max(axis=1)
        classes = class_scores(self.labels, truth, given)
        true_labels = self._shown(truth)
        review = Review(
            _micro_f1(truth, given),
            true_labels,
            error,
            classes,
            sameness=one_answer(self._shown(given), true_labels, _describe_sameness),
            marks=lambda: Marks(self._marks(truth), self._marks(given)),
            unscored_labels=without_rows(classes),
        )
        return self.with_curves(review, numbers, truth)

    def metrics(self, data: Prepared) -> Metrics:
        return Metrics("eval_micro_f1")

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        given, count = self.choose(logits).numpy(), len(self.settings.labels)
        return {
            "eval_micro_f1": _micro_f1(truth, given).value,
            "eval_macro_f1": average_score(count, truth, given, "macro").f1,
            "eval_accuracy": np.mean((given == truth).all(axis=1)),
        }

    def tune(self, numbers: np.ndarray, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        if not options.tune_thresholds:
            return super().tune(numbers, data, options, rows)
        truth = data.examples.fields["label"][rows]
        is_common = truth.sum(axis=0) >= _LEAST_POSITIVES
        thresholds = [0.0] * len(is_common)
        for n in np.flatnonzero(is_common):
            thresholds[n] = _best_f1_threshold(numbers[rows, n], truth[:, n]) - self.settings.predict_threshold
        message = (
            f"Tuned the thresholds of the {is_common.sum():,} of {len(is_common):,} labels that "
            f"{_LEAST_POSITIVES} or more evaluation rows have."
        )
        tuned = with_settings(self, {"label_thresholds": thresholds})
        settings, messages = Classifier.tune(tuned, numbers, data, options, rows)
        return Tuning(settings | {"label_thresholds": thresholds}, [(logging.INFO, message), *messages])


def _micro_f1(truth: np.ndarray, given: np.ndarray) -> Tally:
    right = (given & truth).sum(axis=1)
    return f1_of("eval_micro_f1", right, given.sum(axis=1), truth.sum(axis=1), lambda rows: _constant_f1(truth[rows]))


def _describe_sameness(labels: str) -> str:
    return "gives every row the same labels" if labels else "finds no label"


def _constant_f1(truth: np.ndarray) -> float:
    """Returns the F1 of giving every row the commonest labels, as many as is best."""
    right = np.cumsum(np.sort(truth.sum(axis=0))[::-1])
    return float(np.max(2 * right / (len(truth) * np.arange(1, len(right) + 1) + truth.sum())))


def _best_f1_threshold(logits: np.ndarray, truth: np.ndarray) -> float:
    from sklearn.metrics import precision_recall_curve  # slow to import

    precision, recall, values = precision_recall_curve(truth, logits)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    best = f1[:-1].argmax()
    below = values[best - 1] if best else values[0] - 1
    return (float(values[best]) + float(below)) / 2
