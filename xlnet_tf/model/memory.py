"""Transformer-XL's memory: each layer's inputs from earlier segments."""

from typing import Any, NamedTuple

import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.masks import Segment


class Memory(NamedTuple):
    states: tuple[tf.Tensor, ...]  # [B, M, D] for each layer; empty if there is no memory
    mask: tf.Tensor  # [B, M], true on real tokens, which stand last


def blank_memory(config: XLNetConfig, batch: Any, length: int, dtype: str) -> Memory:
    """A memory with nothing in it yet, at full size so that shapes stay fixed."""
    states = tf.zeros([batch, length, config.d_model], dtype)
    return Memory((states,) * config.n_layer if length else (), tf.zeros([batch, length], tf.bool))


def as_memory(config: XLNetConfig, mems: Any, batch: tf.Tensor, dtype: str) -> Memory:
    """Takes None, a Memory, a list of [B, M, D] or one [layer, B, M, D]."""
    if mems is None:
        return blank_memory(config, batch, 0, dtype)
    if isinstance(mems, Memory):
        return Memory(tuple(tf.cast(states, dtype) for states in mems.states), tf.cast(mems.mask, tf.bool))
    states = tuple(tf.cast(mems[layer], dtype) for layer in range(config.n_layer))
    return Memory(states, tf.ones(tf.shape(states[0])[:2], tf.bool))


def next_memory(
    memory: Memory, inputs: list[tf.Tensor], padding_mask: tf.Tensor | None, mem_len: int, reuse_len: int
) -> Memory:
    """The last `mem_len` of [the old memory, the first `reuse_len` real inputs]. Padding is on the right."""
    reused = slice(reuse_len or None)
    joined = [tf.stop_gradient(x[:, reused]) for x in inputs]
    real = tf.ones(tf.shape(joined[0])[:2], tf.bool) if padding_mask is None else padding_mask[:, reused]
    if memory.states:
        joined = [tf.concat([tf.stop_gradient(old), x], 1) for old, x in zip(memory.states, joined, strict=True)]
    mask = tf.concat([memory.mask, real], axis=1)
    if padding_mask is not None:
        # Bring the padding round to the front, so that it opens no gap before the next segment.
        padding = tf.reduce_sum(tf.cast(~real, tf.int64), axis=1)  # without XLA, a GPU leaves int32 to the host
        order = rotation(-padding, tf.shape(mask, tf.int64)[1])
        mask, *joined = [tf.gather(x, order, batch_dims=1) for x in (mask, *joined)]
    return Memory(tuple(x[:, -mem_len:] for x in joined), mask[:, -mem_len:])


def rotation(shift: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """The indices, [B, length], that turn each row left by its `shift`."""
    return (tf.range(length) + shift[:, None]) % length


def reorder(segment: Segment, order: tf.Tensor) -> Segment:
    moved = Segment(*(None if x is None else tf.gather(x, order, batch_dims=1) for x in segment))
    if moved.perm_mask is None:
        return moved
    return moved._replace(perm_mask=tf.gather(moved.perm_mask, order, axis=2, batch_dims=1))
