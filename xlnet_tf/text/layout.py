"""Laying out segments as `A <sep> [B <sep>] <cls>`, and cutting them to fit."""

from typing import NamedTuple

import tensorflow as tf

from xlnet_tf.text.normalize import row_numbers
from xlnet_tf.text.tokenizer import Tokenizer

MAX_TEXT_BYTES = 2**20  # bounds the work that one text can cause


class Row(NamedTuple):
    input_ids: tf.RaggedTensor
    segment_ids: tf.RaggedTensor
    truncated: tf.Tensor  # [B], true where text was cut


def lengths(ids: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(ids.row_lengths(), tf.int32)


def positions(ids: tf.RaggedTensor) -> tf.Tensor:
    """For each of `ids.values`, its place in its row."""
    return tf.ragged.range(lengths(ids)).values


def keep_where(ids: tf.RaggedTensor, keep: tf.Tensor) -> tf.RaggedTensor:
    """Those of `ids.values` that `keep` marks, in their rows."""
    splits = tf.gather(tf.pad(tf.cumsum(tf.cast(keep, tf.int64)), [[1, 0]]), ids.row_splits)
    return tf.RaggedTensor.from_row_splits(tf.boolean_mask(ids.values, keep), splits, validate=False)


def cut(ids: tf.RaggedTensor, most: tf.Tensor | int, keep: str = "head") -> tf.RaggedTensor:
    """At most `most` ids of each row: its head, its tail, or both, with a quarter from the head."""
    most = tf.minimum(lengths(ids), most)
    head = {"head": most, "tail": tf.zeros_like(most), "both": most // 4}[keep]
    start, end = ids.row_splits[:-1], ids.row_splits[1:]
    head, tail = tf.cast(head, start.dtype), tf.cast(most - head, start.dtype)
    runs = tf.ragged.range(*(tf.reshape(tf.stack(x, 1), [-1]) for x in ((start, end - tail), (start + head, end))))
    return tf.RaggedTensor.from_row_splits(tf.gather(ids.values, runs.values), runs.row_splits[::2], validate=False)


def window_count(count: tf.Tensor, room: tf.Tensor | int, step: tf.Tensor | int) -> tf.Tensor:
    return 1 + (tf.maximum(count - room, 0) + step - 1) // step


def sliding_windows(
    ids: tf.RaggedTensor, room: tf.Tensor, step: tf.Tensor
) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """Windows of up to `room` ids, `step` apart, both [B]. Also each window's row, and where in that row it starts."""
    count = lengths(ids)
    numbers = tf.ragged.range(window_count(count, room, step))
    owner = tf.cast(row_numbers(numbers), tf.int32)
    first = numbers.values * tf.gather(step, owner)
    stop = tf.minimum(first + tf.gather(room, owner), tf.gather(count, owner))
    base = tf.gather(tf.cast(ids.row_starts(), tf.int32), owner)
    indices = tf.ragged.range(base + first, base + stop)
    return indices.with_values(tf.gather(ids.values, indices.values)), owner, first


def symbol_count(tokenizer: Tokenizer, parts: int) -> int:
    """How many tokens of a row with this many texts are `<sep>` or `<cls>`."""
    return (parts - 1) * tokenizer.separators + 2


def join(tokenizer: Tokenizer, parts: list[tf.RaggedTensor], truncated: tf.Tensor) -> Row:
    """The parts, each closed by `<sep>`, and then `<cls>`. Of two separators, one opens the second part."""
    # Each token is sent to its place, since a ragged `concat` takes hundreds of ops.
    special = tokenizer.special
    sizes = [lengths(part) for part in parts]
    splits = tf.pad(tf.cumsum(tf.add_n(sizes) + symbol_count(tokenizer, len(parts))), [[1, 0]])
    at, ones, runs = splits[:-1], tf.ones_like(sizes[0]), []
    for n, (part, size) in enumerate(zip(parts, sizes, strict=True)):
        if n and tokenizer.separators == 2:
            runs.append((at, ones * special.sep, n))
            at += 1
        runs += [(tf.ragged.range(at, at + size).values, part.values, n), (at + size, ones * special.sep, n)]
        at += size + 1
    runs.append((at, ones * special.cls, tokenizer.cls_segment))
    where, ids, segments = zip(*((to, ids, tf.fill(tf.shape(ids), n)) for to, ids, n in runs), strict=True)
    rows = tf.RaggedTensor.from_row_splits(tf.dynamic_stitch(where, ids), tf.cast(splits, tf.int64), validate=False)
    return Row(rows, rows.with_values(tf.dynamic_stitch(where, segments)), truncated)


def fit(tokenizer: Tokenizer, parts: list[tf.RaggedTensor], length: int, keep: str = "head") -> Row:
    """One text or a pair in `length` tokens. The longer of a pair loses tokens first, and B on a tie."""
    room = length - symbol_count(tokenizer, len(parts))
    sizes = [lengths(part) for part in parts]
    if len(parts) == 1:
        shares = [room]
    else:
        share = tf.minimum(sizes[0], tf.maximum((room + 1) // 2, room - sizes[1]))
        shares = [share, room - share]
    return join(tokenizer, [cut(*pair, keep) for pair in zip(parts, shares, strict=True)], sum(sizes) > room)


def clip(texts: tf.Tensor) -> tf.Tensor:
    """Only the head of a huge text, for tasks whose offsets must hold."""
    return tf.strings.substr(texts, 0, MAX_TEXT_BYTES)


def is_clipped(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts) > MAX_TEXT_BYTES


def characters(texts: tf.Tensor, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """`text[start:end]`, counted as the tokenizer's offsets are."""
    valid = tf.strings.unicode_transcode(clip(texts), "UTF-8", "UTF-8") + " "  # the op refuses an empty text
    return tf.strings.substr(valid, start, end - start, unit="UTF8_CHAR")


def encode(
    tokenizer: Tokenizer, texts: list[tf.Tensor], length: int, keep: str = "head", most_bytes: int = MAX_TEXT_BYTES
) -> Row:
    """From raw texts, or pairs of them. A huge text loses its middle before it is tokenized."""
    half, parts, huge = most_bytes // 2, [], False
    for text in texts:
        size = tf.strings.length(text)
        tail = tf.strings.substr(text, tf.maximum(size - half, 0), tf.fill(tf.shape(size), half))
        parts.append(
            tokenizer.tokenize(tf.where(size > most_bytes, tf.strings.substr(text, 0, half) + " " + tail, text))
        )
        huge |= size > most_bytes
    row = fit(tokenizer, parts, length, keep)
    return row._replace(truncated=row.truncated | huge)


def pad(row: Row) -> dict[str, tf.Tensor]:
    """The batch that a task takes, padded on the right."""
    return {
        "input_ids": row.input_ids.to_tensor(),
        "segment_ids": row.segment_ids.to_tensor(),
        "length": lengths(row.input_ids),
    }
