"""From tags to spans: B-, I-, O and their BIOES and BILOU kin, or plain tags such as parts of speech."""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from xlnet_tf.data.pretraining.targets import UNSPACED
from xlnet_tf.tasks.base import Tensors
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import WORD_START, Pieces

_TAG = re.compile(r"([BIMESLU])[-_](.+)", re.IGNORECASE)
_OPENS, _CLOSES = "BSU", "ESLU"


def are_entities(tags: Sequence[str]) -> bool:
    return any(map(_TAG.fullmatch, tags)) and all(tag.upper() == "O" or _TAG.fullmatch(tag) for tag in tags)


def parse(tag: str) -> tuple[str, str]:
    """The prefix and the kind. Outside an entity, both are empty."""
    return (match[1].upper(), match[2]) if (match := _TAG.fullmatch(tag)) else ("", "")


def inside(tag: str) -> str:
    """The tag of a word's later pieces."""
    prefix, kind = parse(tag)
    return f"I-{kind}" if prefix else tag


def spans(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    """The kind, first word and last word of each entity, by CoNLL's rules: an I- may open one too."""
    found: list[list] = []
    before = ("", "")
    for n, (prefix, kind) in enumerate(map(parse, tags)):
        if kind and (prefix in _OPENS or kind != before[1] or before[0] in _CLOSES):
            found.append([kind, n, n])
        elif kind:
            found[-1][2] = n
        before = (prefix, kind)
    return {(kind, first, last) for kind, first, last in found}


def decode(texts: tf.Tensor, pieces: Pieces, tags: tf.Tensor, labels: Sequence[str], vocabulary: list[str]) -> Tensors:
    """The same rules in a graph, on raw text. `tags` has one entry for each of `pieces.ids.values`."""
    solid = pieces.ends.values > pieces.starts.values
    ids, starts, ends = (layout.keep_where(x, solid) for x in pieces)
    tags, first = tf.boolean_mask(tags, solid), tf.equal(layout.positions(ids), 0)

    def before(x: tf.Tensor) -> tf.Tensor:
        return tf.concat([x[:1], x[:-1]], axis=0)

    def of(table: Sequence, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(np.array(table), indices)

    # A piece that carries on a word takes the tag of the word's first piece.
    letter = re.compile(rf"(?![{UNSPACED}])\w")
    gap = first | (starts.values > before(ends.values))
    joins, open_ended = ([bool(letter.match(piece.strip(WORD_START)[at:])) for piece in vocabulary] for at in (0, -1))
    new_word = gap | ~(of(joins, ids.values) & before(of(open_ended, ids.values)))
    tags = tf.gather(tf.boolean_mask(tags, new_word), tf.cumsum(tf.cast(new_word, tf.int32)) - 1)

    named = are_entities(labels)
    prefixes, kinds = zip(*(parse(label) if named else ("", label) for label in labels), strict=True)
    kind = tf.gather(tf.constant(kinds), tags)
    opens, closes = (of([bool(prefix) and prefix in marks for prefix in prefixes], tags) for marks in (_OPENS, _CLOSES))
    begins = first | tf.not_equal(kind, before(kind)) | (new_word & (opens | before(closes) if named else gap))
    wanted = tf.not_equal(kind, "")
    last = tf.concat([begins[1:], tf.ones_like(begins[:1])], axis=0)
    start, end = layout.keep_where(starts, begins & wanted), layout.keep_where(ends, last & wanted)
    # Each span gets its own copy of its text, so first drop what lies beyond the last piece.
    read = tf.maximum(tf.math.unsorted_segment_max(ends.values, ends.value_rowids(), ends.nrows()), 0)
    texts = layout.characters(texts, tf.zeros_like(read), read)
    text = layout.characters(tf.gather(texts, start.value_rowids()), start.values, end.values)
    return {
        "entities": start.with_values(text).to_tensor(),
        "labels": start.with_values(tf.boolean_mask(kind, begins & wanted)).to_tensor(),
        "starts": start.to_tensor(),
        "ends": end.to_tensor(),
        "count": layout.lengths(start),
    }
