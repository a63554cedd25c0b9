"""From raw texts to what the backbone takes, for people's own Keras models."""

from typing import Any

import tensorflow as tf

from xlnet_tf.errors import require
from xlnet_tf.hardware import on_host
from xlnet_tf.serving import protocol
from xlnet_tf.tasks.base import Task, Tensors
from xlnet_tf.text import layout


def _as_tensor(texts: Any) -> tf.Tensor:
    if tf.is_tensor(texts) or isinstance(texts, str):
        return tf.convert_to_tensor(texts, tf.string)
    return tf.constant(protocol.from_lists(protocol.as_rows(texts, "texts"), tf.string, "texts"), tf.string)


@on_host
def preprocess(task: Task, columns: list[Any]) -> Tensors:
    """A single text, as in a dataset that is not batched yet, gives a single row."""
    texts = [_as_tensor(column) for column in columns]
    require(all(x.shape.rank in (0, 1) for x in texts), "preprocess takes one text, or one for each row.")
    require(texts[0].shape.is_compatible_with(texts[-1].shape), "texts and text_pair must have the same length.")
    keep = getattr(task.settings, "keep", "head")
    row = layout.encode(task.tokenizer, [tf.reshape(x, [-1]) for x in texts], task.max_length, keep)

    def padded_on_the_left(values: tf.RaggedTensor, padding: Any) -> tf.Tensor:
        padded = tf.reverse(tf.reverse(values, [1]).to_tensor(padding), [1])
        return padded[0] if texts[0].shape.rank == 0 else padded

    return {
        "input_ids": padded_on_the_left(row.input_ids, task.tokenizer.special.pad),
        "segment_ids": padded_on_the_left(row.segment_ids, 0),
        "padding_mask": padded_on_the_left(tf.ones_like(row.input_ids, tf.bool), False),
    }
