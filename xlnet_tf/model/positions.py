"""Relative positions (Dai et al. 2019, section 3.3).

A table has one entry for each distance i - j from K down to 1 - L, so that the distances from any one query
to keys 0 to K - 1 are K neighbouring entries: those from L - i on, for the query at position i of the segment.
"""

import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.parts import sizes, unrecorded, with_gradients

_QUERY_BLOCK = 256  # a block of queries needs fewer distances than all of them do, which speeds up long rows


def frequencies(config: XLNetConfig) -> list[float]:
    return [10000 ** (-k / config.d_model) for k in range(0, config.d_model, 2)]


def position_table(config: XLNetConfig, keys: tf.Tensor, length: tf.Tensor, both_ways: bool) -> tf.Tensor:
    """Sinusoids, float32 [1, R, D]; or [2, R, D], with the table for reversed rows second."""
    distance = tf.cast(tf.range(keys, -length, -1), tf.float32)
    if config.clamp_len > 0:
        distance = tf.clip_by_value(distance, -config.clamp_len, config.clamp_len)
    distance = tf.stack([distance, -distance] if both_ways else [distance])
    angle = distance[..., None] * tf.constant(frequencies(config))
    return tf.concat([tf.sin(angle), tf.cos(angle)], axis=-1)


def position_scores(q: tf.Tensor, r: tf.Tensor, rows: tf.Tensor | None, keys: tf.Tensor) -> tf.Tensor:
    """Each query, [B, N, Q, H], times the projected table's entry for its distance to each key: [B, N, Q, K]."""
    length = q.shape[2]
    if rows is not None or length is None or length <= _QUERY_BLOCK:
        return align_with_keys(tf.matmul(q, r, transpose_b=True), rows, keys)
    blocks = []
    for start in range(0, length, _QUERY_BLOCK):
        stop = min(start + _QUERY_BLOCK, length)
        within_reach = r[:, :, length - stop : length - start + keys]
        blocks.append(align_with_keys(tf.matmul(q[:, :, start:stop], within_reach, transpose_b=True), None, keys))
    return tf.concat(blocks, axis=2)


def align_with_keys(scores: tf.Tensor, rows: tf.Tensor | None, keys: tf.Tensor) -> tf.Tensor:
    """Turns scores by distance, [B, N, Q, R], into scores by key, [B, N, Q, K].

    `rows`, [B, Q], is each query's position in the segment. None means all the positions, in order.
    """
    batch, heads, queries, distances = sizes(scores)
    if rows is None:
        # Reading the matrix with rows one entry shorter moves each row one step further than the last.
        # `tf.slice` of a matrix copies whole runs. Indexing, and above all its gradient, goes value by value.
        count = batch * heads
        flat = tf.reshape(scores, [count, queries * distances])
        flat = tf.slice(flat, [0, queries], [count, queries * (distances - 1)])
        by_key = tf.slice(tf.reshape(flat, [count * queries, distances - 1]), [0, 0], [count * queries, keys])
        return tf.reshape(by_key, [batch, heads, queries, keys])
    by_key = _windows(tf.transpose(scores, [0, 2, 3, 1]), distances - keys - rows, keys)
    return tf.transpose(by_key, [0, 3, 1, 2])


def _windows(x: tf.Tensor, starts: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """x[b, q, starts[b, q] :][:size], from [B, Q, R, N] to [B, Q, size, N].

    A gather's own gradient is a scatter, which is slow on an accelerator. A window's gradient is the same window
    moved back, and that is a gather too.
    """
    starts = tf.cast(starts, tf.int64)[..., None]  # without XLA, a GPU leaves int32 to the host
    size = tf.cast(size, tf.int64)

    def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
        offsets = tf.range(tf.cast(sizes(x)[2], tf.int64)) - starts
        inside = (offsets >= 0) & (offsets < size)
        moved = tf.gather(upstream, tf.clip_by_value(offsets, 0, size - 1), batch_dims=2)
        return [moved * tf.cast(inside, moved.dtype)[..., None]]

    with unrecorded():
        windows = tf.gather(x, starts + tf.range(size), batch_dims=2)
    return with_gradients(windows, [x], gradients)
