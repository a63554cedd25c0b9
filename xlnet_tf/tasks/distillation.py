"""Learning from a teacher's outputs (Hinton et al. 2015)."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.data.batching import Examples
from xlnet_tf.tasks.supervised import Prepared, Supervised

TEMPERATURE = 2.0
_TEACHER_SHARE = 0.5  # of the loss, where there is a label too


class Distillable(Supervised):
    """A task that can be a teacher and a student, if its facts say so too."""

    @abc.abstractmethod
    def teacher_outputs(self, numbers: Any, data: Prepared) -> np.ndarray:
        """As a teacher: its logits for each record or word, in a form that does not depend on its vocabulary."""

    @abc.abstractmethod
    def with_teacher(self, data: Prepared, outputs: np.ndarray, like: Examples) -> Examples:
        """As a student: the examples with those outputs. If they have no labels, they get the fields of `like`."""


def softmax_loss(logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """The KL divergence at the temperature, scaled so that its gradient is as large as that of a label."""
    ours, theirs = tf.nn.log_softmax(logits / TEMPERATURE), tf.nn.log_softmax(teacher / TEMPERATURE)
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def sigmoid_loss(logits: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """The same for labels that are decided apart."""
    ours, theirs = (tf.stack([x, tf.zeros_like(x)], axis=-1) for x in (logits, teacher))
    return tf.reduce_mean(softmax_loss(ours, theirs), axis=-1)


def combined(from_labels: tf.Tensor, from_teacher: tf.Tensor, has_label: tf.Tensor) -> tf.Tensor:
    return tf.where(has_label, (1 - _TEACHER_SHARE) * from_labels + _TEACHER_SHARE * from_teacher, from_teacher)
