"""Reading several short sequences in each row, so that little of a batch is padding.

A mask keeps them apart, and positions are relative, so each gets the states that it would have alone.
"""

from typing import Any

import tensorflow as tf

from xlnet_tf.model.masks import comparable


def most_in_a_row(sequences: Any, rows: Any) -> Any:
    """Bounded, so that a last layer that reads one position of each sequence has few queries."""
    return 2 * ((sequences + rows - 1) // rows)


class Packing:
    """Moves between [B, L], a sequence in each row, and [R, L], with fewer rows.

    `starts`, [B, R], is the position where a sequence starts in the row that holds it, and -1 for the other rows.
    """

    def __init__(self, starts: tf.Tensor, length: tf.Tensor, width: tf.Tensor) -> None:
        held = tf.cast(starts >= 0, tf.int32)
        self.width, (count, self.rows) = width, tf.unstack(tf.shape(starts))
        self.row, self.start = tf.reduce_sum(held * tf.range(self.rows), 1), tf.reduce_max(starts, 1)
        self.slots = most_in_a_row(count, self.rows)
        self.slot = self.row * self.slots + tf.reduce_sum(held * tf.cumsum(held, exclusive=True), 1)
        position, size = tf.range(width), self.rows * width
        target = tf.minimum((self.row * width + self.start)[:, None] + position, size - 1)
        counted = tf.where(position < length[:, None], tf.range(count)[:, None] * width + position + 1, 0)
        # [R, L]: each token's index in [B * L], and -1 for padding
        self.source = tf.reshape(tf.scatter_nd(target[..., None], counted, [size]) - 1, [self.rows, width])

    def pack(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(x, [-1]), tf.maximum(self.source, 0))

    def mask(self) -> tf.Tensor:
        """As `perm_mask`. The padding counts as one more sequence."""
        sequence = comparable(self.source // self.width)
        return tf.not_equal(sequence[:, :, None], sequence[:, None, :])

    def unpack(self, hidden: tf.Tensor) -> tf.Tensor:
        positions = tf.minimum(self.start[:, None] + tf.range(self.width), self.width - 1)
        return tf.gather_nd(
            hidden, tf.stack([tf.broadcast_to(self.row[:, None], tf.shape(positions)), positions], axis=-1)
        )

    def pack_queries(self, positions: tf.Tensor) -> tf.Tensor:
        """From one position in each sequence, [B, 1], to those positions in each row."""
        flat = tf.scatter_nd(self.slot[:, None], self.start + positions[:, 0], [self.rows * self.slots])
        return tf.reshape(flat, [self.rows, self.slots])

    def unpack_queries(self, hidden: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(hidden, tf.stack([self.row, self.slot % self.slots], axis=-1))[:, None]
