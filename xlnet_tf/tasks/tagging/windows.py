"""A text of any length as overlapping windows. Each token is tagged in the one window where it is most central."""

from typing import NamedTuple

import tensorflow as tf

from xlnet_tf.text import layout
from xlnet_tf.text.normalize import row_numbers
from xlnet_tf.text.tokenizer import Pieces, Tokenizer


class Windows(NamedTuple):
    row: layout.Row  # [W]: part of a text <sep> <cls>
    count: tf.Tensor  # [B], each text's windows
    pieces: Pieces  # [B, None], of the whole texts
    places: tf.Tensor  # [tokens, 2], for each of `pieces.ids.values`: its window, and its position there
    truncated: tf.Tensor  # [B]


def make_windows(tokenizer: Tokenizer, texts: tf.Tensor, length: int) -> Windows:
    room = length - 2
    margin = room // 4  # the context that a token has on either side, at least
    step = room - 2 * margin
    pieces = tokenizer.tokenize_with_offsets(layout.clip(texts))
    tokens, truncated = layout.lengths(pieces.ids), layout.is_clipped(texts)
    ids, owner, _ = layout.sliding_windows(pieces.ids, tf.fill(tf.shape(tokens), room), tf.fill(tf.shape(tokens), step))

    count, text, position = (
        layout.window_count(tokens, room, step),
        row_numbers(pieces.ids),
        layout.positions(pieces.ids),
    )
    number = tf.minimum(tf.maximum(position - margin, 0) // step, tf.gather(count, text) - 1)
    places = tf.stack([tf.gather(tf.cumsum(count, exclusive=True), text) + number, position - number * step], axis=1)
    return Windows(layout.join(tokenizer, [ids], tf.gather(truncated, owner)), count, pieces, places, truncated)
