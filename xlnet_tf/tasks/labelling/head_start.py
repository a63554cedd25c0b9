"""Starting a fresh head from a linear model of the frozen backbone (Kumar et al. 2022).

Training then begins at that model's score, and a random head's gradients do not disturb the pretrained weights.
"""

import warnings

import numpy as np
import tensorflow as tf

from xlnet_tf.model.heads import Summary
from xlnet_tf.tasks.base import with_settings
from xlnet_tf.tasks.labelling.base import Labelling

_SPREAD = 0.25  # of the tanh's inputs, which keeps it nearly linear
_PENALTY = 1.0  # on weights over summaries of length 1


def pooling_only(task: Labelling) -> Labelling:
    """The same backbone, whose `logits` are the pooled states that the head reads."""
    view = with_settings(task, {"target_mean": 0.0, "target_scale": 1.0})
    view.summary = Summary(task.config, task.settings.summary_type, project=False, dtype=task.backbone.dtype_policy)
    view.linear = lambda states: tf.cast(states, tf.float32)  # type: ignore[assignment]
    return view


def _logistic(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column of the kernel, and a bias, for each label that occurs."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    with warnings.catch_warnings(action="ignore"):  # it need not converge, since training goes on from it
        model = LogisticRegression(C=1 / _PENALTY).fit(features, labels, weights)
    if len(model.classes_) == 2:
        return np.outer(model.coef_, [-0.5, 0.5]), model.intercept_ * [-0.5, 0.5]
    return model.coef_.T, model.intercept_


def _row_weights(fields: dict[str, np.ndarray]) -> np.ndarray:
    """With the labels' shape."""
    labels = fields["label"]
    return (fields.get("class_weight", np.ones(labels.shape)).T * fields.get("row_weight", np.ones(len(labels)))).T


def fit_bias(task: Labelling, fields: dict[str, np.ndarray]) -> None:
    """The best constant answer. Otherwise the layers learn that first, by giving all texts one state."""
    labels = fields["label"]
    weights = _row_weights(fields)
    if labels.dtype.kind == "f":
        bias = [(np.average(labels, weights=weights) - task.settings.target_mean) / task.settings.target_scale]
    elif labels.ndim == 2:
        bias = np.log((1 + (weights * labels).sum(axis=0)) / (1 + (weights * (labels == 0)).sum(axis=0)))
    else:
        counts = 1 + np.bincount(labels, weights, minlength=task.linear.bias.shape[0])
        bias = np.log(counts / counts.mean())
    task.linear.bias.assign(bias)


def fit_head(task: Labelling, states: np.ndarray, fields: dict[str, np.ndarray]) -> None:
    """`states` are those of `pooling_only`, for the examples that have these fields."""
    from sklearn.linear_model import Ridge  # slow to import

    centre = states.mean(axis=0)
    spread = (states - centre).std()
    if not spread > 1e-6:  # all the texts are the same
        return
    width = len(centre)
    task.summary.projection.kernel.assign(np.eye(width) * _SPREAD / spread)
    task.summary.projection.bias.assign(-centre * _SPREAD / spread)
    length = _SPREAD * np.sqrt(width)
    features = np.tanh((states - centre) * _SPREAD / spread) / length

    labels = fields["label"]
    weights = _row_weights(fields)
    kernel = np.zeros(task.linear.kernel.shape)
    bias = task.linear.bias.numpy()
    if labels.dtype.kind == "f":
        ridge = Ridge(_PENALTY).fit(
            features, (labels - task.settings.target_mean) / task.settings.target_scale, weights
        )
        kernel[:, 0] = ridge.coef_
        bias[0] = ridge.intercept_
    elif labels.ndim == 2:  # each label is decided apart
        for n in np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0)):
            columns, biases = _logistic(features, labels[:, n], weights[:, n])
            kernel[:, n] = 2 * columns[:, 1]
            bias[n] = 2 * biases[1]
    elif len(present := np.unique(labels)) > 1:
        kernel[:, present], biases = _logistic(features, labels, weights)
        bias[:] = biases.min()
        bias[present] = biases
    task.linear.kernel.assign(kernel / length)
    task.linear.bias.assign(bias)
