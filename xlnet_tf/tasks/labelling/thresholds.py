"""Where a multi-label model draws the line: at one logit for all labels, or at one for each."""

import numpy as np

from xlnet_tf.tasks.labelling.linear_model import FOLDS, fold_numbers

LEAST_POSITIVES = 5  # a label's own threshold, tuned on fewer rows, would fit their noise
_CANDIDATES = 60
_MACRO_SHARE = 0.2
_LEAST_GAIN = 0.01  # in F1. Less may well be chance


def given_labels(logits: np.ndarray, thresholds: np.ndarray | float, at_least_one: bool) -> np.ndarray:
    given = logits > thresholds
    if at_least_one:
        unlabelled = np.flatnonzero(~given.any(axis=1))
        given[unlabelled, logits[unlabelled].argmax(axis=1)] = True
    return given


def _merit(given: np.ndarray, truth: np.ndarray) -> float:
    """Mostly micro F1, the main metric. Macro F1 has a share, so that the rare labels count too."""
    right = 2 * (given & truth).sum(axis=0)
    either = given.sum(axis=0) + truth.sum(axis=0)
    micro, macro = right.sum() / max(either.sum(), 1), np.mean(right / np.maximum(either, 1))
    return float((1 - _MACRO_SHARE) * micro + _MACRO_SHARE * macro)


def shared(logits: np.ndarray, truth: np.ndarray, at_least_one: bool) -> float:
    """Tries those that give from a quarter to three times as many labels as the rows have. Of equals, the nearest 0."""
    shares = np.minimum(truth.mean() * np.geomspace(0.25, 3, _CANDIDATES), 1)
    ordered = np.sort(logits.ravel())[::-1].astype(float)
    places = np.unique(np.minimum((shares * len(ordered)).astype(int), len(ordered) - 2))
    candidates = sorted([0.0, *(ordered[places] + ordered[places + 1]) / 2], key=abs)
    return float(max(candidates, key=lambda threshold: _merit(given_labels(logits, threshold, at_least_one), truth)))


def _best_for_one_label(logits: np.ndarray, truth: np.ndarray) -> float:
    from sklearn.metrics import precision_recall_curve  # slow to import

    precision, recall, values = precision_recall_curve(truth, logits)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    best = f1[:-1].argmax()
    below = values[best - 1] if best else values[0] - 1
    return (float(values[best]) + float(below)) / 2


def for_each_label(logits: np.ndarray, truth: np.ndarray, for_the_rare: float) -> np.ndarray:
    thresholds = np.full(truth.shape[1], for_the_rare)
    for n in np.flatnonzero(truth.sum(axis=0) >= LEAST_POSITIVES):
        thresholds[n] = _best_for_one_label(logits[:, n], truth[:, n])
    return thresholds


def each_earns_its_place(logits: np.ndarray, truth: np.ndarray, at_least_one: bool) -> bool:
    """Whether a threshold for each label clearly beats a shared one, on rows that neither was fitted on."""
    folds = fold_numbers(truth)
    by_shared, by_each = np.zeros_like(truth), np.zeros_like(truth)
    for fold in range(FOLDS if len(truth) >= FOLDS else 0):
        own, others = folds == fold, folds != fold
        one = shared(logits[others], truth[others], at_least_one)
        by_shared[own] = given_labels(logits[own], one, at_least_one)
        by_each[own] = given_labels(logits[own], for_each_label(logits[others], truth[others], one), at_least_one)
    return _merit(by_each, truth) > _merit(by_shared, truth) + _LEAST_GAIN
