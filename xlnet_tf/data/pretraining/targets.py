"""Choosing what to predict: spans of 1 to 5 words or pieces (section 2.3, partial prediction)."""

import re

import numpy as np
import tensorflow as tf

from xlnet_tf.config import PretrainConfig
from xlnet_tf.text.letters import UNSPACED

MAX_SPAN = 5
_WORD_START = re.compile(rf"[▁<{UNSPACED}]|[!-&(-/:;?@\[-`{{-~]$")


def word_starts(pieces: list[str]) -> np.ndarray:
    return np.array([bool(_WORD_START.match(piece)) for piece in pieces])


def _spans(is_start: tf.Tensor, draws: tf.Tensor, config: PretrainConfig) -> tf.Tensor:
    """Spans one after another, [B, T]: n units long with weight 1/n, amid n * alpha / beta units of context."""
    length = is_start.shape[1]
    weights = 1 / np.arange(1, MAX_SPAN + 1)
    bounds = tf.constant(np.cumsum(weights / weights.sum())[:-1], tf.float32)
    n = 1 + tf.reduce_sum(tf.cast(draws[..., 0, None] >= bounds, tf.int32), axis=-1)
    context = n * config.mask_alpha // config.mask_beta
    begin = tf.cumsum(n + context, axis=1, exclusive=True) + tf.cast(
        draws[..., 1] * tf.cast(context, tf.float32), tf.int32
    )

    word = tf.cumsum(tf.cast(is_start, tf.int32), axis=1) - 1  # -1 before the first word start
    if config.span_unit == "word":
        unit = word
    else:
        unit = tf.broadcast_to(tf.range(length), tf.shape(word))
        next_word = tf.gather(tf.pad(word + 1, [[0, 0], [1, 0]]), tf.minimum(begin, length), batch_dims=1)
        begin = tf.searchsorted(word, next_word)  # move on to a word start
    begun, ended = (tf.searchsorted(tf.sort(x), unit, side="right") for x in (begin, begin + n))
    return begun > ended


def choose_targets(
    is_start: tf.Tensor, allowed: tf.Tensor, backwards: tf.Tensor, count: int, draws: tf.Tensor, config: PretrainConfig
) -> tf.Tensor:
    """Marks `count` of the `allowed` tokens of each row, [B, T]. `draws`, [B, T, 3], are uniform in [0, 1)."""

    def reading_order(x: tf.Tensor) -> tf.Tensor:
        return tf.where(backwards[:, None], tf.reverse(x, [1]), x)

    is_start, allowed = reading_order(is_start), reading_order(allowed)
    priority = draws[..., 2]  # single tokens make up what the spans leave
    if config.use_spans:
        in_span = _spans(is_start, draws, config) & allowed
        in_span &= tf.cumsum(tf.cast(in_span, tf.int32), axis=1) <= count
        priority += tf.cast(in_span, tf.float32)
    rank = tf.argsort(tf.argsort(tf.where(allowed, -priority, 1.0), stable=True))
    return reading_order((rank < count) & allowed)


def target_positions(is_target: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The targets' positions, [B, count], and weights that are 0 where a row has fewer."""
    positions = tf.argsort(tf.cast(~is_target, tf.int32), stable=True)[:, :count]
    return positions, tf.cast(tf.gather(is_target, positions, batch_dims=1), tf.float32)
