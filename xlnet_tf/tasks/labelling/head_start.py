"""Starting a fresh head from a linear model of the frozen backbone (Kumar et al. 2022).

Training then begins at that model's score, and a random head's gradients do not disturb the pretrained weights.
The fit is to the usual losses: cross-entropy for labels, and the squared error for numbers.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from xlnet_tf.data.batching import Examples
from xlnet_tf.model.heads import Logits, Summary

Units = Callable[[np.ndarray], np.ndarray]  # from numeric targets to what the linear layer must give
_MOST_ROWS = 1024
_LEAST_ROWS_OF_A_NEW_LABEL = 16
_SPREAD = 0.25  # of the tanh's inputs, which keeps it nearly linear
_PENALTY = 1.0  # on weights over summaries of length 1
_PENALTY_FOR_NEW_LABELS = 0.03  # less, since they start from nothing, and must catch up with trained ones


def sample(examples: Examples, new_labels: Sequence[int] = ()) -> Examples:
    """Returns the examples to fit to. They are drawn at random, since a file may be sorted by label.

    Some rows of each new label are added, however few it has among all.
    """
    order = np.random.default_rng(0).permutation(len(examples))
    chosen = set(order[:_MOST_ROWS].tolist())
    labels = examples.fields["label"][order]
    for label in new_labels:
        has_it = labels[:, label] if labels.ndim == 2 else labels == label
        chosen.update(order[has_it][:_LEAST_ROWS_OF_A_NEW_LABEL].tolist())
    return examples.select(sorted(chosen))


def _logistic(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a column of the kernel, and a bias, for each label that occurs."""
    from sklearn.linear_model import LogisticRegression  # slow to import

    with warnings.catch_warnings(action="ignore"):  # it need not converge, since training goes on from it
        model = LogisticRegression(C=1 / penalty).fit(features, labels, weights)
    if len(model.classes_) == 2:
        return np.outer(model.coef_, [-0.5, 0.5]), model.intercept_ * [-0.5, 0.5]
    return model.coef_.T, model.intercept_


def _labels_apart(
    features: np.ndarray, marks: np.ndarray, weights: np.ndarray, labels: Iterable[int], penalty: float
) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yields each of a multi-label model's labels with its column and bias, unless all rows have or lack it."""
    for n in labels:
        if marks[:, n].any() and not marks[:, n].all():
            columns, biases = _logistic(features, marks[:, n], weights[:, n], penalty)
            yield n, 2 * columns[:, 1], 2 * biases[1]


def _row_weights(fields: dict[str, np.ndarray]) -> np.ndarray:
    """Returns each label's weight in the loss, with the labels' shape."""
    labels = fields["label"]
    return (fields.get("class_weight", np.ones(labels.shape)).T * fields.get("row_weight", np.ones(len(labels)))).T


def fit_bias(linear: Logits, fields: dict[str, np.ndarray], in_units: Units) -> None:
    """Starts at the best constant answer. Otherwise the layers learn that first, by giving all texts one state."""
    labels = fields["label"]
    weights = _row_weights(fields)
    if labels.dtype.kind == "f":
        bias = [in_units(np.average(labels, weights=weights))]
    elif labels.ndim == 2:
        bias = np.log((1 + (weights * labels).sum(axis=0)) / (1 + (weights * (labels == 0)).sum(axis=0)))
    else:
        counts = 1 + np.bincount(labels, weights, minlength=linear.bias.shape[0])
        bias = np.log(counts / counts.mean())
    linear.bias.assign(bias)


def fit_head(
    summary: Summary, linear: Logits, states: np.ndarray, fields: dict[str, np.ndarray], in_units: Units
) -> None:
    """Starts at a linear model of the pooled `states` of the examples that have these fields."""
    from sklearn.linear_model import Ridge  # slow to import

    centre = states.mean(axis=0)
    spread = (states - centre).std()
    if not spread > 1e-6:  # all the texts are the same
        return
    width = len(centre)
    summary.projection.kernel.assign(np.eye(width) * _SPREAD / spread)
    summary.projection.bias.assign(-centre * _SPREAD / spread)
    length = _SPREAD * np.sqrt(width)
    features = np.tanh((states - centre) * _SPREAD / spread) / length

    labels = fields["label"]
    weights = _row_weights(fields)
    kernel = np.zeros(linear.kernel.shape)
    bias = linear.bias.numpy()
    if labels.dtype.kind == "f":
        ridge = Ridge(_PENALTY).fit(features, in_units(labels), weights)
        kernel[:, 0] = ridge.coef_
        bias[0] = ridge.intercept_
    elif labels.ndim == 2:
        for n, column, offset in _labels_apart(features, labels, weights, range(labels.shape[1]), _PENALTY):
            kernel[:, n] = column
            bias[n] = offset
    elif len(present := np.unique(labels)) > 1:
        kernel[:, present], biases = _logistic(features, labels, weights, _PENALTY)
        bias[:] = biases.min()
        bias[present] = biases
    linear.kernel.assign(kernel / length)
    linear.bias.assign(bias)


def _softmax_from(start: np.ndarray, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fits a softmax's kernel, whose last row is the bias. The penalty is on the distance from `start`."""
    from scipy.optimize import minimize  # slow to import
    from scipy.special import log_softmax

    inputs = np.pad(features, [(0, 0), (0, 1)], constant_values=1)
    rows = np.arange(len(labels))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.reshape(start.shape)
        log_probs = log_softmax(inputs @ (start + change), axis=1)
        errors = np.exp(log_probs)
        errors[rows, labels] -= 1
        loss = _PENALTY_FOR_NEW_LABELS / 2 * np.square(change).sum() - weights @ log_probs[rows, labels]
        return loss, (_PENALTY_FOR_NEW_LABELS * change + inputs.T @ (errors * weights[:, None])).ravel()

    found = minimize(loss_and_gradient, np.zeros(start.size), jac=True, method="L-BFGS-B", options={"maxiter": 100})
    return start + found.x.reshape(start.shape)


def fit_new_labels(linear: Logits, summaries: np.ndarray, fields: dict[str, np.ndarray], new: Sequence[int]) -> None:
    """Fits the output weights of labels that a fine-tuned model lacks. Fine-tuning's rate would hardly move them."""
    length = np.sqrt(np.square(summaries).sum(axis=1).mean()) or 1.0
    features = summaries / length
    labels = fields["label"]
    weights = _row_weights(fields)
    stacked = np.vstack([linear.kernel.numpy() * length, linear.bias.numpy()])
    if labels.ndim == 2:
        for n, column, offset in _labels_apart(features, labels, weights, new, _PENALTY_FOR_NEW_LABELS):
            stacked[:, n] = [*column, offset]
    else:
        stacked = _softmax_from(stacked, features, labels, weights)
    linear.kernel.assign(stacked[:-1] / length)
    linear.bias.assign(stacked[-1])
