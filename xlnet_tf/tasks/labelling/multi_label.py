"""Any number of labels for each text or pair."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.tasks import MultiLabelSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import require
from xlnet_tf.tasks import distillation
from xlnet_tf.tasks.base import HeadFit, Tensors, with_settings
from xlnet_tf.tasks.labelling import class_weights, thresholds
from xlnet_tf.tasks.labelling.confidence import Classifier
from xlnet_tf.tasks.review import Mark, Marks, Review, average_score, class_scores, one_answer, without_rows
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation, Tuning
from xlnet_tf.tasks.tally import Tally, f1_of


def for_a_given_threshold(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that make `predict_threshold` the lowest logit of a label, unless tuning was asked for."""
    return {"at_least_one_label": False} | ({} if given.get("tune_thresholds") else {"label_thresholds": None})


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

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        if "predict_threshold" in settings.pinned:
            past = situation.source.lineage.given if situation.source else {}
            changes = for_a_given_threshold({**past, **settings.given})
            is_only_used = not (situation.rows or situation.is_resumed)  # so the stored thresholds must not come back
            settings = (settings.pin if is_only_used else settings.suggest)("default", changes)
        elif situation.rows and not situation.follows_2019:
            settings = settings.suggest("data", {"at_least_one_label": all(situation.rows.labels or ())})
        return super().choose_settings(settings, situation)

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
        least = np.add(0.0 if own is None else own, self.settings.predict_threshold)
        given = tf.greater(logits, tf.constant(least, tf.float32))
        if not self.settings.at_least_one_label:
            return given
        is_likeliest = tf.one_hot(tf.argmax(logits, axis=1), len(self.labels)) > 0
        return given | (is_likeliest & ~tf.reduce_any(given, axis=1, keepdims=True))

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

    def _thresholds(self, logits: np.ndarray, truth: np.ndarray, for_each: bool) -> tuple[np.ndarray, str]:
        """Returns each label's, and what to say of them."""
        at_least_one = self.settings.at_least_one_label
        one = thresholds.shared(logits, truth, at_least_one)
        if for_each and thresholds.each_earns_its_place(logits, truth, at_least_one):
            common = np.sum(truth.sum(axis=0) >= thresholds.LEAST_POSITIVES)
            return thresholds.for_each_label(logits, truth, one), (
                f"Tuned the thresholds of the {common:,} of {len(self.labels):,} labels that "
                f"{thresholds.LEAST_POSITIVES} or more evaluation rows have. The others share one."
            )
        why = " One for each label did no better, on rows that it was not fitted on." if for_each else ""
        return np.full(len(self.labels), one), f"Tuned one threshold for all labels, at a logit of {one:.2f}.{why}"

    def tune(self, numbers: np.ndarray, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        if not (options.tune_thresholds or options.shares_threshold):
            return super().tune(numbers, data, options, rows)
        logits, message = self._thresholds(numbers[rows], data.examples.fields["label"][rows], options.tune_thresholds)
        fitted = {"label_thresholds": (logits - self.settings.predict_threshold).tolist()}
        settings, messages = Classifier.tune(with_settings(self, fitted), numbers, data, options, rows)
        return Tuning(settings | fitted, [(logging.INFO, message), *messages])


def _micro_f1(truth: np.ndarray, given: np.ndarray) -> Tally:
    right = (given & truth).sum(axis=1)
    return f1_of("eval_micro_f1", right, given.sum(axis=1), truth.sum(axis=1), lambda rows: _constant_f1(truth[rows]))


def _describe_sameness(labels: str) -> str:
    return "gives every row the same labels" if labels else "finds no label"


def _constant_f1(truth: np.ndarray) -> float:
    """Returns the F1 of giving every row the commonest labels, as many as is best."""
    right = np.cumsum(np.sort(truth.sum(axis=0))[::-1])
    return float(np.max(2 * right / (len(truth) * np.arange(1, len(right) + 1) + truth.sum())))
