"""An evaluation in detail, for the table of classes and the report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.tasks.tally import Tally, mean_of


class ClassScore(NamedTuple):
    label: str
    precision: float
    recall: float
    f1: float
    support: int


class Review(NamedTuple):
    tally: Tally
    truth: list[str]  # spelled as `Predictions.shown` is
    error: np.ndarray  # 0 where the model is right; otherwise its confidence, or how far off it is
    classes: tuple[ClassScore, ...] = ()
    confusion: np.ndarray | None = None  # [true, predicted], in the order of `classes`
    is_distance: bool = False  # whether `error` is how far off it is
    flaw: str = ""  # what shows that the model has learned nothing, as in "answers no question"
    ranks_a_rare_class: bool = False  # which makes a model useful, however seldom it chooses that class
    predicted: list[str] | None = None  # where that is not `Predictions.shown`
    reliability: np.ndarray | None = None  # [bins, 2]: the mean probability, and how often it came true
    coverage: np.ndarray | None = None  # [thresholds, 2]: the share of rows above each, and their precision

    def mistakes(self) -> np.ndarray:
        """Their rows, the most confident or the largest first."""
        order = np.argsort(-self.error, kind="stable")
        return order[self.error[order] > 0]


def _measure(count: int, truth: np.ndarray, predicted: np.ndarray, average: str | None) -> Any:
    """From a class id for each row, or a column of booleans for each label."""
    from sklearn import metrics  # slow to import

    if truth.ndim == 2 and count == 1:  # scikit-learn would take a single column for class ids
        truth, predicted = np.pad(truth, [(0, 0), (0, 1)]), np.pad(predicted, [(0, 0), (0, 1)])
    return metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.arange(count), average=average, zero_division=0
    )


def class_scores(names: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> tuple[ClassScore, ...]:
    if not names:
        return ()
    precision, recall, f1, support = _measure(len(names), truth, predicted, None)
    return tuple(map(ClassScore, names, precision.tolist(), recall.tolist(), f1.tolist(), map(int, support)))


def average_score(count: int, truth: np.ndarray, predicted: np.ndarray, average: str) -> ClassScore:
    precision, recall, f1, _ = _measure(count, truth, predicted, average) if count else (0, 0, 0, 0)
    return ClassScore(average, float(precision), float(recall), float(f1), len(truth))


def review_choices(names: tuple[str, ...], truth: np.ndarray, chosen: np.ndarray, confidence: np.ndarray) -> Review:
    confusion = None
    if len(names) <= 50:
        confusion = np.bincount(truth * len(names) + chosen, minlength=len(names) ** 2).reshape(len(names), -1)
    error = np.where(truth != chosen, confidence, 0)
    tally = mean_of("eval_accuracy", truth == chosen, chance=np.bincount(truth).max() / len(truth))
    flaw = f"predicts a single class, {names[chosen[0]]!r}" if np.ptp(truth) and not np.ptp(chosen) else ""
    return Review(tally, [names[n] for n in truth], error, class_scores(names, truth, chosen), confusion, flaw=flaw)
