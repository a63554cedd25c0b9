"""A number for each text or pair."""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from xlnet_tf.config.tasks import RegressionSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers.labels import label_key, label_numbers
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.model.dropout import Seed
from xlnet_tf.tasks.base import Tensors
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Metrics, Predictions, Prepared
from xlnet_tf.tasks.tally import Correlation


def correlations(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """They are undefined where either side is constant; that counts as 0."""
    from scipy import stats  # slow to import

    measures = {"eval_pearsonr": stats.pearsonr, "eval_spearmanr": stats.spearmanr}
    if not (np.ptp(predicted) > 0 and np.ptp(truth) > 0):
        return dict.fromkeys(measures, 0.0)
    return {name: float(measure(predicted.astype(float), truth.astype(float))[0]) for name, measure in measures.items()}


class Regression(Labelling):
    name = "regression"
    Settings: ClassVar[type] = RegressionSettings

    @classmethod
    def continues(cls, stored: dict[str, Any], records: Records) -> bool:
        """Whole numbers may be classes: two of them always are, and more are unless the columns are the model's own."""
        found = set(map(str, records.labels or ()))
        if len(found) <= 2 or not all(map(is_number, found)):
            return False
        are_whole = all(label_key(x).lstrip("+-").isdigit() for x in found)
        return not are_whole or super().continues(stored, records)

    def label_fields(self, records: Records, training: bool) -> dict[str, np.ndarray]:
        return {"label": label_numbers(records.labels or (), records.table.where)}

    def logits(self, batch: Batch, seed: Seed) -> tf.Tensor:
        return super().logits(batch, seed) * self.settings.target_scale + self.settings.target_mean

    def losses(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        return tf.square((logits[:, 0] - batch["label"]) / self.settings.target_scale)

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        """Unlike the training loss, `eval_loss` is in the user's units."""
        results = super().results(numbers, data)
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
            Correlation("eval_pearsonr", np.stack([predicted, truth], axis=1)),
            [str(score) for score in truth],
            np.abs(predicted - truth),
            is_distance=True,
            flaw="predicts nearly one number for every row" if predicted.std() < truth.std() / 20 else "",
        )

    def metrics(self, data: Prepared) -> Metrics:
        truth = data.examples.fields["label"]
        note = f"always giving the median would miss by {np.abs(truth - np.median(truth)).mean():.4g}"
        return Metrics("eval_pearsonr", {"eval_mean_absolute_error": note})

    def score(self, logits: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
        errors = logits[:, 0].astype(float) - truth
        return correlations(logits[:, 0], truth) | {
            "eval_mean_absolute_error": np.abs(errors).mean(),
            "eval_root_mean_squared_error": np.sqrt(np.square(errors).mean()),
        }
