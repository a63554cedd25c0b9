"""Dropout as a pure function of a seed, so that a resumed or recomputed step draws the same masks."""

from typing import TypeAlias

import tensorflow as tf

Seed: TypeAlias = tf.Tensor | None  # uint32[]; None turns dropout off


def _mix(x: tf.Tensor) -> tf.Tensor:
    """A 32-bit integer hash in which each input bit flips each output bit half of the time."""
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        shifted = tf.bitwise.right_shift(x, tf.constant(shift, tf.uint32))
        x = tf.bitwise.bitwise_xor(x, shifted) * tf.constant(multiplier, tf.uint32)
    return x


def make_seed(*numbers: tf.Tensor | int) -> tf.Tensor:
    seed = tf.constant(0x9E3779B9, tf.uint32)
    for number in numbers:
        seed = _mix(seed + tf.cast(number, tf.uint32))
    return seed


def fresh_seed() -> tf.Tensor:
    return make_seed(tf.random.uniform([], maxval=tf.int32.max, dtype=tf.int32))


def exported_seed() -> tf.Tensor:
    """As `fresh_seed`, whose op would write this process's global seed into an export."""
    return make_seed(tf.raw_ops.RandomUniformInt(shape=[1], minval=0, maxval=2**31 - 1)[0])


def split(seed: Seed, count: int) -> list[Seed]:
    if seed is None:
        return [None] * count
    return tf.unstack(_mix(_mix(seed) + tf.constant(list(range(count)), tf.uint32)))


def _multiples(count: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    numbers = tf.range(tf.cast(count, tf.int64))  # without XLA, a GPU leaves int32 to the host
    return tf.cast(numbers, tf.uint32) * step


def dropout(x: tf.Tensor, rate: float, seed: Seed) -> tf.Tensor:
    if seed is None or not rate:
        return x
    # Hashing each element's index costs far less than TensorFlow's generators, to run and to compile.
    shape, spread = tf.shape(x), tf.constant(0x9E3779B1, tf.uint32)
    row_starts = _multiples(tf.reduce_prod(shape[:-1]), spread * tf.cast(shape[-1], tf.uint32))
    spread_index = tf.reshape(tf.expand_dims(row_starts, 1) + _multiples(shape[-1], spread), shape)
    bits = _mix(tf.bitwise.bitwise_xor(spread_index, seed))
    keep = bits >= tf.constant(int(rate * 2**32), tf.uint32)
    return x * (tf.cast(keep, x.dtype) * (1 / (1 - rate)))
