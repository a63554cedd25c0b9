"""Linear models of fixed features, with the usual losses, and with a penalty that cross-validation chooses.

Labels are as a batch has them: a class's number, a row of marks, or a number to predict.
A kernel's last row is its bias.
"""

from typing import NamedTuple

import numpy as np

FOLDS = 3
_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # on weights over features of length 1
_PENALTY_ON_THE_BIAS = 0.003  # which keeps it finite for a label that no row has


class Tuned(NamedTuple):
    kernel: np.ndarray
    held_out: np.ndarray  # each row's logits, from a fit to the other folds


def fold_numbers(labels: np.ndarray) -> np.ndarray:
    """Each class is dealt out evenly."""
    order = np.random.default_rng(0).permutation(len(labels))
    if labels.dtype.kind == "i":
        order = order[np.argsort(labels[order], kind="stable")]
    return np.argsort(order) % FOLDS


def logits(kernel: np.ndarray, features: np.ndarray) -> np.ndarray:
    return features @ kernel[:-1] + kernel[-1]


def _loss(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the weighted sum, and its gradient for the scores."""
    from scipy.special import expit, log_softmax  # slow to import

    if labels.ndim == 2:
        losses = np.logaddexp(0, scores) - labels * scores
        return float((weights * losses).sum(dtype=float)), weights * (expit(scores) - labels)
    if labels.dtype.kind == "f":
        errors = scores - labels[:, None]
        return float(weights @ np.square(errors[:, 0])) / 2, weights[:, None] * errors
    log_probs = log_softmax(scores, axis=1)
    errors = np.exp(log_probs)
    rows = np.arange(len(labels))
    errors[rows, labels] -= 1
    return -float((weights * log_probs[rows, labels]).sum(dtype=float)), weights[:, None] * errors


def fit(
    features: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    penalty: float,
    start: np.ndarray,
    stays_near_start: bool = False,
    steps: int = 100,
) -> np.ndarray:
    """Returns the kernel. The penalty is on its size, or on its distance from `start`."""
    from scipy.optimize import minimize  # slow to import

    features = features.astype(float)  # in float32, the search would blow up the rounding in which devices differ
    anchor = start if stays_near_start else 0
    penalties = np.full((len(start), 1), penalty)
    penalties[-1] = penalty if stays_near_start else _PENALTY_ON_THE_BIAS

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(start.shape)
        loss, errors = _loss(logits(kernel, features), labels, weights)
        pull = penalties * (kernel - anchor)
        gradient = np.vstack([features.T @ errors, errors.sum(axis=0)]) + pull
        return loss + float((pull * (kernel - anchor)).sum()) / 2, gradient.ravel()

    options = {"maxiter": steps, "maxcor": 5, "ftol": 1e-12}
    return minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options).x.reshape(
        start.shape
    )


def tuned(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, outputs: int) -> Tuned:
    """Lowers the penalty for as long as the loss of the held-out rows falls."""
    folds = fold_numbers(labels)
    kernels = [np.zeros((features.shape[1] + 1, outputs))] * FOLDS
    best = (np.inf, _PENALTIES[0], kernels, np.zeros((len(labels), outputs)))
    for penalty in _PENALTIES:
        held_out = np.zeros((len(labels), outputs))
        kernels = list(kernels)
        for fold in range(FOLDS):
            others = folds != fold
            kernels[fold] = fit(features[others], labels[others], weights[others], penalty, kernels[fold], steps=30)
            held_out[~others] = logits(kernels[fold], features[~others])
        loss, _ = _loss(held_out, labels, weights)
        if loss >= best[0]:
            break
        best = (loss, penalty, kernels, held_out)
    _, penalty, kernels, held_out = best
    return Tuned(fit(features, labels, weights, penalty, np.mean(kernels, axis=0)), held_out)
