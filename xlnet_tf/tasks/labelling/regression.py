"""A number for each text or pair."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.choices import Choices
from xlnet_tf.config.tasks import RegressionSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.lineage import Reading
from xlnet_tf.data.readers.labels import label_key, label_numbers
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.model.dropout import Seed
from xlnet_tf.tasks.base import HeadFit, Tensors
from xlnet_tf.tasks.labelling import head_start
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review, Sameness
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared, Situation
from xlnet_tf.tasks.tally import Correlation


def correlation(predicted: np.ndarray, truth: np.ndarray, by_rank: bool = False) -> Correlation:
    """Tallies Pearson's correlation, or Spearman's. Where either side is constant, it counts as 0."""
    metric = "eval_spearmanr" if by_rank else "eval_pearsonr"
    return Correlation(metric, np.stack([predicted, truth], axis=1), by_rank=by_rank)


def correlations(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    tallies = [correlation(predicted, truth), correlation(predicted, truth, by_rank=True)]
    return {tally.metric: tally.value for tally in tallies}


def _sameness(predicted: np.ndarray, truth: np.ndarray, rows: np.ndarray) -> Sameness:
    """The targets' spread is measured by medians, which one mistyped target does not move."""
    distances = np.abs(truth[rows] - np.median(truth[rows]))
    distances = distances[distances > 0]
    if len(distances) and predicted[rows].std() >= np.median(distances) / 20:
        return Sameness()
    return Sameness("predicts nearly one number for every row", len(distances))


class Regression(Labelling):
    name = "regression"
    Settings: ClassVar[type] = RegressionSettings
    facts = dataclasses.replace(
        Labelling.facts, reader_settings=("skip_labels",), starts_as_linear_model=True, can_be_distilled=True
    )

    @classmethod
    def choose_settings(cls, settings: Choices, situation: Situation) -> Choices:
        """The targets are standardised, unless they are near enough to the model's units as they are."""
        if rows := situation.rows:
            targets = label_numbers(rows.labels or (), rows.table.where).astype(float)
            standard = (targets - settings["target_mean"]) / settings["target_scale"]
            if abs(standard.mean()) > 5 or not 0.3 <= standard.std() <= 3:
                units = {"target_mean": float(targets.mean()), "target_scale": float(targets.std()) or 1.0}
                settings = settings.suggest("data", units)
        return super().choose_settings(settings, situation)

    @classmethod
    def continues(cls, stored: dict[str, Any], reading: Reading, records: Records) -> bool:
        """Whole numbers may be classes: two of them always are, and more are unless the columns are the model's own."""
        found = set(map(str, records.labels or ()))
        if len(found) <= 2 or not all(map(is_number, found)):
            return False
        are_whole = all(label_key(x).lstrip("+-").isdigit() for x in found)
        return not are_whole or super().continues(stored, reading, records)

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        return {"label": label_numbers(records.labels or (), records.table.where)}

    def start_head(self, data: Prepared, fit: HeadFit | None) -> None:
        """Output weights that were kept for other units get the scale and the bias that suit the targets best."""
        if not (fit and fit.kept_labels):
            return super().start_head(data, fit)
        examples = head_start.sample(data.examples)
        scores = fit.compute(self.summaries, examples)["summary"] @ self.linear.kernel.numpy()[:, 0]
        targets = self.in_head_units(examples.fields["label"])
        (slope, bias), *_ = np.linalg.lstsq(np.stack([scores, np.ones_like(scores)], axis=1), targets)
        self.linear.kernel.assign(self.linear.kernel * slope)
        self.linear.bias.assign([bias])

    def in_head_units(self, targets: np.ndarray) -> np.ndarray:
        return (targets - self.settings.target_mean) / self.settings.target_scale

    def logits(self, batch: Batch, seed: Seed) -> tf.Tensor:
        """The predictions, [B, 1], in the user's units."""
        return super().logits(batch, seed) * self.settings.target_scale + self.settings.target_mean

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return tf.square((logits[:, 0] - batch["label"]) / self.settings.target_scale)

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        """The squared error is trained on in standard units, and reported in the user's."""
        results = super().results(numbers, data)
        if type(self).losses is not Regression.losses:
            return results
        return results | {"eval_loss": results["eval_loss"] * self.settings.target_scale**2}

    def teacher_losses(self, logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
        return self.losses(logits, {"label": teacher[:, 0]})

    def decode(self, logits: tf.Tensor) -> Tensors:
        return {"score": logits[:, 0]}

    def predictions(self, numbers: np.ndarray, data: Prepared) -> Predictions:
        return Predictions([str(score) for score in numbers[:, 0]], None, numbers.tolist())

    def review(self, numbers: np.ndarray, data: Prepared) -> Review:
        truth = data.examples.fields["label"]
        predicted = numbers[:, 0]
        return Review(
            correlation(predicted, truth),
            [str(score) for score in truth],
            np.abs(predicted - truth),
            is_distance=True,
            sameness=functools.partial(_sameness, predicted, truth),
        )

    def metrics(self, data: Prepared) -> Metrics:
        truth = data.examples.fields["label"]
        distances = np.abs(truth.astype(float) - np.median(truth))
        notes = {"eval_mean_absolute_error": f"always giving the median would miss by {distances.mean():.4g}"}
        farthest = int(distances.argmax())
        if len(truth) >= 10 and distances[farthest] ** 2 > 0.9 * np.square(distances).sum():
            where = data.records.table.where(farthest)
            notes["eval_pearsonr"] = f"one target decides it, {truth[farthest]:g} at {where}"
        return Metrics("eval_pearsonr", notes)

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        errors = logits[:, 0].astype(float) - truth
        return correlations(logits[:, 0], truth) | {
            "eval_mean_absolute_error": np.abs(errors).mean(),
            "eval_root_mean_squared_error": np.sqrt(np.square(errors).mean()),
        }
