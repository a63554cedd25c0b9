"""How far a prediction can be trusted: temperature scaling (Guo et al. 2017), and abstaining below a threshold."""

import abc
import logging
import math
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.tasks.base import Tensors, with_settings
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Tuning

_BINS = 10
_TEMPERATURES = (0.1, 20.0)  # with no mistake to fit, the best temperature would be 0
_LEAST_MISTAKES = 5  # to fit the loss, where nobody asked for that. Fewer would make the model too sure
_MOST_MODESTY = 0.05  # by which a model that makes hardly any mistake may be less sure than it is right
_LEAST_CONFIDENT_ROWS = 10  # the precision of fewer says little


def reliability(probabilities: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each bin that is not empty: its mean probability, how often that came true, and its size."""
    from sklearn.calibration import calibration_curve  # slow to import

    came_true, mean = calibration_curve(outcomes.astype(int), probabilities, pos_label=1, n_bins=_BINS)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, _BINS + 1)[1:-1], probabilities))
    return mean, came_true, sizes[sizes > 0]


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float:
    mean, came_true, sizes = reliability(probabilities, outcomes)
    return float(np.average(np.abs(mean - came_true), weights=sizes))


def precision_by_threshold(confidence: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence, the highest first; the number of rows that reach it; and the share of those right."""
    order = np.argsort(-confidence, kind="stable")
    last_of_each = np.flatnonzero(np.diff(confidence[order], append=-1))
    rows = last_of_each + 1
    return confidence[order][last_of_each], rows, np.cumsum(is_right[order])[last_of_each] / rows


def _reachable(confidence: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each threshold with its precision, which is -1 where too few rows reach it."""
    values, rows, precision = precision_by_threshold(confidence, is_right)
    return values, np.where(rows >= min(_LEAST_CONFIDENT_ROWS, len(confidence)), precision, -1)


def lowest_threshold(confidence: np.ndarray, is_right: np.ndarray, target: float) -> float | None:
    values, precision = _reachable(confidence, is_right)
    reaching = np.flatnonzero(precision >= target)
    if not len(reaching):
        return None
    if (last := reaching[-1]) == len(values) - 1:
        return 0.0
    return (float(values[last]) + float(values[last + 1])) / 2  # between two rows, so that rounding moves neither


class Classifier(Labelling):
    """A task that chooses labels, and says how sure it is."""

    @abc.abstractmethod
    def choose(self, logits: tf.Tensor) -> tf.Tensor:
        """In the form of a batch's `label`."""

    def calibrated(self, logits: tf.Tensor) -> tf.Tensor:
        temperature = self.settings.calibration_temperature
        return logits if temperature is None else logits / np.reshape(np.float32(temperature), (-1, 1))

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(self.calibrated(logits))

    def confidence(self, logits: tf.Tensor) -> tf.Tensor:
        """The probability of what is chosen, [B]."""
        return tf.gather(self.probabilities(logits), self.choose(logits), batch_dims=1)

    def is_right(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return (self.choose(logits).numpy() == truth).reshape(len(truth), -1).all(axis=1)

    def forecasts(self, logits: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities that calibration is judged by, and whether each came true."""
        return self.confidence(logits).numpy(), self.is_right(logits, truth)

    def abstention(self, logits: tf.Tensor) -> Tensors:
        """The output `confident`, which only a model with a threshold has."""
        threshold = self.settings.min_probability
        return {} if threshold is None else {"confident": self.confidence(logits) >= np.float32(threshold)}

    def sureness(self, logits: tf.Tensor) -> Tensors:
        """The outputs that say how sure the model is of the one label that it chooses."""
        return {"probability": self.confidence(logits), "probabilities": self.probabilities(logits)} | self.abstention(
            logits
        )

    def abstention_column(self, logits: np.ndarray) -> dict[str, list[Any]]:
        return {name: values.numpy().tolist() for name, values in self.abstention(logits).items()}

    def results(self, numbers: np.ndarray, data: Prepared) -> dict[str, float]:
        truth, results = data.examples.fields["label"], super().results(numbers, data)
        results["eval_calibration_error"] = calibration_error(*self.forecasts(numbers, truth))
        if self.settings.min_probability is not None:
            confident = self.abstention(numbers)["confident"].numpy()
            results |= {"min_probability": self.settings.min_probability, "eval_coverage": float(confident.mean())}
            if confident.any():
                results["eval_confident_precision"] = float(self.is_right(numbers, truth)[confident].mean())
        return results

    def with_curves(self, review: Review, logits: np.ndarray, truth: np.ndarray) -> Review:
        mean, came_true, _ = reliability(*self.forecasts(logits, truth))
        _, rows, precision = precision_by_threshold(self.confidence(logits).numpy(), self.is_right(logits, truth))
        coverage = np.stack([rows / len(truth), precision], axis=1)
        return review._replace(reliability=np.stack([mean, came_true], axis=1), coverage=coverage)

    def _best_temperature(self, logits: np.ndarray, fields: dict[str, np.ndarray]) -> float:
        from scipy.optimize import minimize_scalar  # slow to import

        def loss(log_temperature: float) -> float:
            scaled = tf.constant(logits / math.exp(log_temperature), tf.float32)
            return float(np.mean(self.losses(scaled, fields), dtype=np.float64))

        return math.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded").x)

    def _unasked_temperature(self, logits: np.ndarray, fields: dict[str, np.ndarray]) -> float | None:
        """With hardly any mistakes, it only makes a modest model as sure as Laplace's rule of succession allows."""
        from scipy.optimize import minimize_scalar  # slow to import

        is_right = self.is_right(logits, fields["label"])
        if np.sum(~is_right) >= _LEAST_MISTAKES:
            return self._best_temperature(logits, fields)
        expected_accuracy = (is_right.sum() + 1) / (len(is_right) + 2)

        def modesty(log_temperature: float) -> float:
            scaled = with_settings(self, {"calibration_temperature": math.exp(log_temperature)})
            return expected_accuracy - float(np.mean(scaled.confidence(logits)))

        if modesty(0) <= _MOST_MODESTY:
            return None
        bounds = np.log(_TEMPERATURES)
        return math.exp(minimize_scalar(lambda x: modesty(x) ** 2, bounds=bounds, method="bounded").x)

    def tune(self, numbers: np.ndarray, data: Prepared, options: TuningOptions, rows: np.ndarray) -> Tuning:
        logits = numbers[rows]
        fields = {name: values[rows] for name, values in data.examples.fields.items()}
        settings: dict[str, Any] = {}
        messages = []
        temperature = None
        if options.calibrates_unasked:
            temperature = self._unasked_temperature(logits, fields)
        elif options.calibrate:
            temperature = self._best_temperature(logits, fields)
        if temperature:
            settings["calibration_temperature"] = temperature
            messages.append((logging.INFO, f"Calibrated the probabilities, with a temperature of {temperature:.3f}."))
            if np.isclose(temperature, _TEMPERATURES, rtol=0.01).any():
                warning = "That temperature is at its limit. The model may be undertrained, or the rows too few."
                messages.append((logging.WARNING, warning))
        if (target := options.target_precision) is not None:
            is_right = self.is_right(logits, fields["label"])
            confidence = with_settings(self, settings).confidence(logits).numpy()
            if (threshold := lowest_threshold(confidence, is_right, target)) is not None:
                settings["min_probability"] = threshold
            else:
                warning = (
                    f"No threshold reaches `target_precision={target:g}`, so none is tuned. "
                    f"The highest precision on these rows is {_reachable(confidence, is_right)[1].max():.3f}."
                )
                messages.append((logging.WARNING, warning))
        if temperature and (least := self.settings.min_probability) and "min_probability" not in settings:
            messages.append((logging.INFO, f"`min_probability={least:g}` now applies to calibrated probabilities."))
        return Tuning(settings, messages)
