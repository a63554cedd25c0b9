"""Laying out segments as `A <sep> [B <sep>] <cls>`, and cutting them to fit."""

from typing import NamedTuple

import tensorflow as tf

from xlnet_tf.text.tokenizer import SpecialIds, Tokenizer

CLS_SEGMENT = 2
MAX_TEXT_BYTES = 2**20  # bounds the work that one text can cause


class Row(NamedTuple):
    input_ids: tf.RaggedTensor
    segment_ids: tf.RaggedTensor
    truncated: tf.Tensor  # [B], true where text was cut


def lengths(ids: tf.RaggedTensor) -> tf.Tensor:
    return tf.cast(ids.row_lengths(), tf.int32)


def places(ids: tf.RaggedTensor) -> tf.Tensor:
    """For each of `ids.values`, its place in its row."""
    return tf.ragged.range(lengths(ids)).values


def keep_where(ids: tf.RaggedTensor, keep: tf.Tensor) -> tf.RaggedTensor:
    """Those of `ids.values` that `keep` marks, in their rows."""
    splits = tf.gather(tf.pad(tf.cumsum(tf.cast(keep, tf.int64)), [[1, 0]]), ids.row_splits)
    return tf.RaggedTensor.from_row_splits(tf.boolean_mask(ids.values, keep), splits, validate=False)


def cut(ids: tf.RaggedTensor, most: tf.Tensor | int, keep: str = "head") -> tf.RaggedTensor:
    """At most `most` ids of each row: its head, its tail, or both, with a quarter from the head."""
    most = tf.minimum(lengths(ids), most)
    head = {"head": most, "tail": most * 0, "both": most // 4}[keep]
    head_end, tail_start = (tf.gather(x, ids.value_rowids()) for x in (head, lengths(ids) - (most - head)))
    place = places(ids)
    return keep_where(ids, (place < head_end) | (place >= tail_start))


def join(special: SpecialIds, parts: list[tf.RaggedTensor], truncated: tf.Tensor) -> Row:
    """The parts, each closed by `<sep>`, and then `<cls>`."""
    ones = tf.ones_like(lengths(parts[0]))[:, None]
    ids, segments = [], []
    for n, part in enumerate(parts):
        ids += [part, ones * special.sep]
        segments += [part.with_values(tf.fill(tf.shape(part.values), n)), ones * n]
    return Row(tf.concat([*ids, ones * special.cls], 1), tf.concat([*segments, ones * CLS_SEGMENT], 1), truncated)


def fit(special: SpecialIds, parts: list[tf.RaggedTensor], length: int, keep: str = "head") -> Row:
    """One text or a pair in `length` tokens. The longer of a pair loses tokens first, and B on a tie."""
    room = length - len(parts) - 1
    sizes = [lengths(part) for part in parts]
    if len(parts) == 1:
        shares = [room]
    else:
        share = tf.minimum(sizes[0], tf.maximum((room + 1) // 2, room - sizes[1]))
        shares = [share, room - share]
    return join(special, [cut(*pair, keep) for pair in zip(parts, shares, strict=True)], sum(sizes) > room)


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
    row = fit(tokenizer.special, parts, length, keep)
    return row._replace(truncated=row.truncated | huge)


def pad(row: Row) -> dict[str, tf.Tensor]:
    """The batch that a task takes, padded on the right."""
    return {
        "input_ids": row.input_ids.to_tensor(),
        "segment_ids": row.segment_ids.to_tensor(),
        "length": lengths(row.input_ids),
    }
