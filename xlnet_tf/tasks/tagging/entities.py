"""From tags to spans: B-, I-, O and their BIOES and BILOU kin, or plain tags such as parts of speech."""

import itertools
import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from xlnet_tf.text import layout, normalize
from xlnet_tf.text.letters import LETTER
from xlnet_tf.text.normalize import row_numbers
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


def continues(tag: str) -> bool:
    prefix, _ = parse(tag)
    return bool(prefix) and prefix not in _OPENS


def is_valid(tags: Sequence[str]) -> bool:
    """Whether no I- opens an entity. In the older IOB1 scheme, it does."""
    return all(parse(before)[1] == parse(tag)[1] for before, tag in itertools.pairwise(["O", *tags]) if continues(tag))


def _slices(texts: tf.Tensor, starts: tf.RaggedTensor, ends: tf.RaggedTensor) -> tf.Tensor:
    """`text[start:end]` for each of `starts.values`, with no copy of the text for each."""
    codes = normalize.decode(tf.strings.unicode_transcode(layout.clip(texts), "UTF-8", "UTF-8"))
    base = tf.gather(tf.cast(codes.row_starts(), tf.int32), row_numbers(starts))
    indices = tf.ragged.range(base + starts.values, base + ends.values)
    return normalize.encode(indices.with_values(tf.gather(codes.values, indices.values)))


def decode(
    texts: tf.Tensor,
    pieces: Pieces,
    logits: tf.Tensor,
    labels: Sequence[str],
    vocabulary: list[str],
    best_tags: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    splits_words: bool,
) -> dict[str, tf.RaggedTensor]:
    """The same rules in a graph, on raw text. `logits` has a row for each of `pieces.ids.values`.

    `best_tags` takes the words' logits, and which words start a text. With `splits_words`, each piece is a word.
    An entity's score is the mean probability of its words' tags.
    """
    solid = pieces.ends.values > pieces.starts.values
    ids, starts, ends = (layout.keep_where(x, solid) for x in pieces)
    logits, first = tf.boolean_mask(logits, solid), tf.equal(layout.positions(ids), 0)

    def before(x: tf.Tensor) -> tf.Tensor:
        return tf.concat([x[:1], x[:-1]], axis=0)

    def of(table: Sequence, indices: tf.Tensor) -> tf.Tensor:
        return tf.gather(np.array(table), indices)

    # A piece that carries on a word takes the tag of the word's first piece.
    letter = re.compile(LETTER)
    gap = first | (starts.values > before(ends.values))
    joins, open_ended = ([bool(letter.match(piece.strip(WORD_START)[at:])) for piece in vocabulary] for at in (0, -1))
    new_word = gap | splits_words | ~(of(joins, ids.values) & before(of(open_ended, ids.values)))
    new_word &= first | (starts.values >= before(ends.values))  # one character, such as ½, may be several pieces
    word, word_logits = tf.cumsum(tf.cast(new_word, tf.int32)) - 1, tf.boolean_mask(logits, new_word)
    word_tags = best_tags(word_logits, tf.boolean_mask(first, new_word))
    word_probabilities = tf.gather(tf.nn.softmax(word_logits), word_tags, batch_dims=1)
    tags = tf.gather(word_tags, word)

    named = are_entities(labels)
    prefixes, kinds = zip(*(parse(label) if named else ("", label) for label in labels), strict=True)
    kind = tf.gather(tf.constant(kinds), tags)
    opens, closes = (of([bool(prefix) and prefix in marks for prefix in prefixes], tags) for marks in (_OPENS, _CLOSES))
    # The later pieces of `U.S.` are taught to continue it, though its own tag may close an entity.
    is_next = opens | (gap & before(closes)) if named else gap
    begins = first | tf.not_equal(kind, before(kind)) | (new_word & is_next)
    wanted = tf.not_equal(kind, "")
    last = tf.concat([begins[1:], tf.ones_like(begins[:1])], axis=0)
    start, end = layout.keep_where(starts, begins & wanted), layout.keep_where(ends, last & wanted)
    span, spans = tf.cumsum(tf.cast(begins, tf.int32)) - 1, tf.reduce_sum(tf.cast(begins, tf.int32))
    weight = tf.cast(new_word, tf.float32)
    sums = [
        tf.math.unsorted_segment_sum(x, span, spans) for x in (weight * tf.gather(word_probabilities, word), weight)
    ]
    scores = tf.boolean_mask(sums[0] / sums[1], tf.boolean_mask(wanted, begins))
    return {
        "entities": start.with_values(_slices(texts, start, end)),
        "scores": start.with_values(scores),
        "labels": start.with_values(tf.boolean_mask(kind, begins & wanted)),
        "starts": start,
        "ends": end,
    }
