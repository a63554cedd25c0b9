"""The functions of an export that other TensorFlow programs call, and train through.

Unlike the signatures, they read a batch in one pass and project its positions anew, so every weight has a gradient.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import tensorflow as tf

from xlnet_tf.hardware import on_any_device, on_host
from xlnet_tf.model.dropout import exported_seed
from xlnet_tf.tasks.base import TOKENS, Core, Embeds, Task, Tensors


@runtime_checkable
class _TagsPieces(Protocol):
    def answer_with_logits(self, core: Core, text: tf.Tensor) -> Tensors: ...


def _of_texts(task: Task, training: bool) -> Callable:
    @on_host
    def endpoint(text: tf.Tensor) -> Tensors:
        core = on_any_device(functools.partial(task.outputs, seed=exported_seed()) if training else task.outputs)
        answer: Any = task.answer_with_logits if isinstance(task, _TagsPieces) else task.answer
        return answer(core, text=tf.reshape(text, [-1]))

    return tf.function(endpoint, [tf.TensorSpec(None, tf.string)], autograph=False)


def attach(root: Any, task: Task, takes_text: bool) -> None:
    """`serve` and `train` are the names that `keras.layers.TFSMLayer` goes by."""
    if takes_text and task.inputs().keys() == {"text"}:
        root.serve = _of_texts(task, training=False)
        if task.facts.is_one_pass:  # decoding has no gradient
            root.train = _of_texts(task, training=True)
    if isinstance(task, Embeds):
        root.trainable_variables = [w.value for w in task.backbone.weights if w is not task.backbone.embedding.mask_emb]
        root.regularization_losses = []
        root.__call__ = tf.function(task.reusable(), autograph=False)
        for training in (False, True):
            root.__call__.get_concrete_function(TOKENS, training=training)
    for name in ("serve", "train"):  # traced now, before any positions are stored
        if hasattr(root, name):
            getattr(root, name).get_concrete_function()
