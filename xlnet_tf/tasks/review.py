"""An evaluation in detail, for the table of classes and the report."""

from typing import NamedTuple

import numpy as np


class ClassScore(NamedTuple):
    label: str
    precision: float
    recall: float
    f1: float
    support: int

    @classmethod
    def of(cls, label: str, right: int, predicted: int, support: int) -> "ClassScore":
        f1 = 2 * right / max(predicted + support, 1)
        return cls(label, float(right / max(predicted, 1)), float(right / max(support, 1)), float(f1), int(support))


class Review(NamedTuple):
    truth: list[str]  # spelled as `Predictions.shown` is
    wrongness: np.ndarray  # 0 where the model is right; otherwise how sure it was, or how far off
    classes: tuple[ClassScore, ...] = ()
    confusion: np.ndarray | None = None  # [true, predicted], in the order of `classes`
    by_error: bool = False  # whether `wrongness` is how far off


def review_choices(names: tuple[str, ...], truth: np.ndarray, chosen: np.ndarray, confidence: np.ndarray) -> Review:
    support, predicted, right = (np.bincount(x, minlength=len(names)) for x in (truth, chosen, truth[truth == chosen]))
    classes = tuple(map(ClassScore.of, names, right.tolist(), predicted.tolist(), support.tolist()))
    confusion = None
    if len(names) <= 50:
        confusion = np.bincount(truth * len(names) + chosen, minlength=len(names) ** 2).reshape(len(names), -1)
    return Review([names[n] for n in truth], confidence * (truth != chosen), classes, confusion)
