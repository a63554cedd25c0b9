"""How like the training data a text is: the cosine of its state with the space that the classes' mean states span.

A text between two classes lies in that space, though it is near neither mean. The means hold no training text.
They are stored among the model's settings, so that every export has them.
"""

import base64

import numpy as np
import tensorflow as tf


def class_means(states: np.ndarray, labels: np.ndarray) -> str:
    """From some rows' pooled states. Returns each mean's direction, as float16 in base64."""
    means = np.stack([states[labels == label].mean(axis=0) for label in np.unique(labels)])
    directions = means / np.linalg.norm(means, axis=1, keepdims=True)
    return base64.b64encode(directions.astype("<f2").tobytes()).decode()


def of_states(states: tf.Tensor, means: str) -> tf.Tensor:
    """From [B, D] to [B]."""
    directions = np.frombuffer(base64.b64decode(means), "<f2").reshape(-1, states.shape[-1]).astype(np.float32)
    # Very many classes would span everything, so only their main directions count.
    basis = np.linalg.svd(directions, full_matrices=False).Vh[: states.shape[-1] // 4]
    inside = tf.matmul(tf.math.l2_normalize(states, axis=-1), basis.T)
    return tf.sqrt(tf.reduce_sum(tf.square(inside), axis=-1))


def threshold(familiarities: np.ndarray, rate: float) -> float:
    """Returns the value that this share of new ordinary texts falls below, at most. It lies between two rows."""
    ordered = np.sort(familiarities).astype(float)
    below = max(int(rate * (len(ordered) + 1)) - 1, 0)
    return float((ordered[below] + (ordered[below - 1] if below else ordered[0] - 1e-3)) / 2)
