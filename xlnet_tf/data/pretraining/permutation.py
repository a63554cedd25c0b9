"""A factorization order, and the attention mask that stands for it (section 2.2)."""

import tensorflow as tf

from xlnet_tf.model.masks import comparable


def random_order(draws: tf.Tensor, perm_size: int) -> tf.Tensor:
    """Each position's rank, [B, T]: one order of `perm_size`, repeated for each block, the blocks in turn."""
    position = tf.range(draws.shape[1])
    order = tf.argsort(draws[:, :perm_size], stable=True)
    return tf.gather(order, position % perm_size, axis=1) + position // perm_size * perm_size


def part_mask(length: tf.Tensor | int, reuse_len: int) -> tf.Tensor:
    """[L, L]. The first part becomes the next step's memory, so it must not see the text that follows it."""
    first = tf.range(length) < reuse_len
    return first[:, None] & ~first


def permutation_mask(order: tf.Tensor, is_target: tf.Tensor, is_symbol: tf.Tensor, reuse_len: int) -> tf.Tensor:
    """[B, L, L], true where i may not attend to j. `order` ranks the positions within each of the two parts.

    Context is seen by all and sees only context. Targets, `<sep>` and `<cls>` also see those of their kind that
    come earlier in the order. The two symbols see themselves; a target does not.
    """
    length = tf.shape(order)[1]
    rank = comparable(tf.where(is_target | is_symbol, order, -1))
    last_seen = tf.where(is_target & ~is_symbol, rank - 1, rank)
    later = rank[:, None, :] > last_seen[:, :, None]
    ahead = part_mask(length, reuse_len)
    return ahead | (later & ~tf.transpose(ahead))
