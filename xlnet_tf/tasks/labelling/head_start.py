"""Starting a fresh head from a linear model of the frozen backbone (Kumar et al. 2022).

Training then begins at that model's score, and a random head's gradients do not disturb the pretrained weights.
The fit is to the usual losses: cross-entropy for labels, and the squared error for numbers.
"""

from collections.abc import Callable, Sequence

import numpy as np

from xlnet_tf.data.batching import Examples
from xlnet_tf.model.heads import Logits, Summary
from xlnet_tf.tasks.labelling import linear_model

Units = Callable[[np.ndarray], np.ndarray]  # from numeric targets to what the linear layer must give
_MOST_ROWS = 4096
_LEAST_ROWS_OF_A_LABEL = 16
_SPREAD = 0.25  # of the tanh's inputs, which keeps it nearly linear
_HIGH_PENALTY = 1.0  # on weights over summaries of length 1
_PENALTY_FOR_NEW_LABELS = 0.03  # a low one, since they start from nothing, and must catch up with trained ones


def sampled_rows(count: int) -> list[int]:
    """They are drawn at random, since a file may be sorted by label."""
    return sorted(np.random.default_rng(0).permutation(count)[:_MOST_ROWS].tolist())


def sample(examples: Examples, of_each: Sequence[int] = ()) -> Examples:
    """Returns the examples to fit to. Some rows of each of these labels are added, however few it has among all."""
    chosen = set(sampled_rows(len(examples)))
    order = np.random.default_rng(0).permutation(len(examples))
    labels = examples.fields["label"][order]
    for label in of_each:
        has_it = labels[:, label] if labels.ndim == 2 else labels == label
        chosen.update(order[has_it][:_LEAST_ROWS_OF_A_LABEL].tolist())
    return examples.select(sorted(chosen))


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


def _less_sure(kernel: np.ndarray, cautious: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Scales the kernel down to the size of a cautious one. A sure head leaves no loss for the layers to learn from."""
    size = np.linalg.norm(kernel[:-1])
    scaled = kernel * min(np.linalg.norm(cautious[:-1]) / size, 1) if size else kernel
    return scaled if labels.ndim == 1 else np.vstack([scaled[:-1], cautious[-1]])  # a label's bias is its frequency


def fit_head(
    summary: Summary, linear: Logits, states: np.ndarray, fields: dict[str, np.ndarray], in_units: Units
) -> None:
    """Starts at a linear model of the pooled `states` of the examples that have these fields."""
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
    targets = in_units(labels) if labels.dtype.kind == "f" else labels
    kernel = linear_model.tuned(features, targets, weights, linear.count).kernel
    if labels.dtype.kind != "f":
        kernel = _less_sure(
            kernel, linear_model.fit(features, labels, weights, _HIGH_PENALTY, np.zeros_like(kernel)), labels
        )
    linear.kernel.assign(kernel[:-1] / length)
    linear.bias.assign(kernel[-1])


def fit_new_labels(linear: Logits, summaries: np.ndarray, fields: dict[str, np.ndarray], new: Sequence[int]) -> None:
    """Fits the output weights of labels that a fine-tuned model lacks. Fine-tuning's rate would hardly move them."""
    length = np.sqrt(np.square(summaries).sum(axis=1).mean()) or 1.0
    features = summaries / length
    labels = fields["label"]
    weights = _row_weights(fields)
    stacked = np.vstack([linear.kernel.numpy() * length, linear.bias.numpy()])
    if labels.ndim == 2:  # where each label is decided apart, the old ones stay as they are
        blank = np.zeros((len(stacked), len(new)))
        stacked[:, new] = linear_model.fit(features, labels[:, new], weights[:, new], _PENALTY_FOR_NEW_LABELS, blank)
    else:
        stacked = linear_model.fit(features, labels, weights, _PENALTY_FOR_NEW_LABELS, stacked, stays_near_start=True)
    linear.kernel.assign(stacked[:-1] / length)
    linear.bias.assign(stacked[-1])
