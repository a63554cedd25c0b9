"""Who may attend to whom."""

from typing import NamedTuple

import tensorflow as tf

from xlnet_tf.config import XLNetConfig


class Segment(NamedTuple):
    """A batch as the backbone takes it. All but the ids may be None."""

    input_ids: tf.Tensor  # [B, L]
    segment_ids: tf.Tensor | None  # [B, L]
    padding_mask: tf.Tensor | None  # [B, L], true on real tokens
    perm_mask: tf.Tensor | None  # [B, L, L], true where i may not attend to j


class View(NamedTuple):
    """How some query rows stand to the keys. It is the same in every layer."""

    rows: tf.Tensor | None  # [B, Q], the queries' positions in the segment; None is all of them
    masked: tf.Tensor | None  # [B, 1, Q, K]
    other_segment: tf.Tensor | None  # [B, 1, Q, K]
    sees_any: tf.Tensor | None = None  # [B, 1, Q, 1]; None where every query surely does


def comparable(x: tf.Tensor) -> tf.Tensor:
    """Small integers that are about to be compared in all pairs. Without XLA, a GPU leaves int32 to the host."""
    return tf.cast(x, tf.float32)


def make_view(
    config: XLNetConfig, segment: Segment, memory_mask: tf.Tensor, rows: tf.Tensor | None, *, sees_self: bool
) -> View:
    """The view from `rows`. The content stream always sees its own position; the query stream need not."""
    memory, length = tf.shape(memory_mask)[1], tf.shape(segment.input_ids)[1]
    positions = tf.range(length)[None] if rows is None else rows
    i, j = comparable(memory + positions)[:, :, None], comparable(tf.range(memory + length))

    def of_queries(x: tf.Tensor) -> tf.Tensor:
        return x if rows is None else tf.gather(x, rows, batch_dims=1)

    real = tf.ones_like(segment.input_ids, tf.bool) if segment.padding_mask is None else segment.padding_mask
    # `expand_dims`, since LiteRT cannot add an axis by slicing with None.
    masked = ~tf.expand_dims(tf.concat([memory_mask, real], axis=1) if memory_mask.shape[1] != 0 else real, 1)
    if segment.perm_mask is not None:
        masked |= tf.pad(of_queries(segment.perm_mask), [[0, 0], [0, 0], [memory, 0]])
    if config.attn_type == "uni":
        masked |= j > i
        if config.same_length:
            held = tf.reduce_sum(tf.cast(memory_mask, tf.float32), axis=1)[:, None, None]
            masked |= (i - j > held) & (held > 0)  # with no memory, that rule would mask every other token
    if sees_self:
        masked &= tf.not_equal(i, j)

    other_segment = None
    if segment.segment_ids is not None:
        segment_ids = comparable(segment.segment_ids)
        of_keys = tf.pad(segment_ids, [[0, 0], [memory, 0]])  # memory counts as segment 0
        other_segment = tf.expand_dims(
            tf.not_equal(tf.expand_dims(of_queries(segment_ids), 2), tf.expand_dims(of_keys, 1)), 1
        )
    sees_any = None if sees_self else ~tf.reduce_all(masked, axis=-1)[:, None, :, None]
    return View(rows, masked[:, None], other_segment, sees_any)
