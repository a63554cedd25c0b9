"""The 2019 clean-up of text, as a table for each code point, which also says where each character came from.

tensorflow-text's own normalising ops need ICU data that TF Serving may lack, and give no such offsets.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.hardware import on_host

_LAST_MAPPED = 0x30000  # nothing above this decomposes, combines or has a case
_CASED, _IGNORED = r"\p{Lu}\p{Ll}\p{Lt}", r"\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'’.:·"
_FINAL_SIGMA = f"([{_CASED}][{_IGNORED}]*)Σ([{_IGNORED}]*(?:[^{_CASED}{_IGNORED}]|$))"


def row_numbers(items: tf.RaggedTensor) -> tf.Tensor:
    """`items.value_rowids()`, in far fewer ops, which take longer to trace than to run."""
    ends = items.row_splits[1:]
    return tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, items.row_splits[-1] + 1))[:-1]


class Table(NamedTuple):
    """Replaces some integers by sequences of integers, and leaves the rest."""

    keys: np.ndarray  # sorted, and ending in a key that nothing equals
    starts: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, mapping: dict[int, list[int]]) -> "Table":
        mapping = {**dict(sorted(mapping.items())), 2**31 - 1: [0]}
        starts = np.cumsum([0, *map(len, mapping.values())])
        values = [value for values in mapping.values() for value in values]
        return cls(*(np.array(x, np.int32) for x in (list(mapping), starts, values)))

    def apply(self, items: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
        """The new rows. For each new item also its source in `items.values`, and its entry here or -1."""
        slot = tf.searchsorted(self.keys, items.values)
        listed = tf.equal(tf.gather(self.keys, slot), items.values)
        start = tf.where(listed, tf.gather(self.starts, slot), -1)
        entries = tf.ragged.range(start, tf.where(listed, tf.gather(self.starts, slot + 1), 0))
        source = row_numbers(entries)
        entry = entries.values
        values = tf.where(entry < 0, tf.gather(items.values, source), tf.gather(self.values, tf.maximum(entry, 0)))
        splits = tf.gather(entries.row_splits, items.row_splits)
        return tf.RaggedTensor.from_row_splits(values, splits, validate=False), source, entry


@functools.cache
def _characters(uncased: bool, keep_accents: bool) -> Table:
    mapping: dict[int, list[int]] = {-1: []}
    for code in range(_LAST_MAPPED):
        text = " " if chr(code).isspace() else chr(code)
        if not keep_accents and (unicodedata.combining(text) or not unicodedata.is_normalized("NFKD", text)):
            text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
        text = text.lower() if uncased else text
        if text != chr(code):
            mapping[code] = [ord(c) for c in text]
    return Table.of(mapping)


def decode(texts: tf.Tensor) -> tf.RaggedTensor:
    """Code points. Bytes that are no UTF-8 become U+FFFD."""
    return tf.strings.unicode_decode(texts, "UTF-8")


def normalize(texts: tf.Tensor, uncased: bool, keep_accents: bool) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The clean code points, and for each its index in `decode(texts).values`."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    # These two rules look at neighbours. Both keep the number of characters, so that offsets hold.
    edited = tf.strings.regex_replace(texts, "``|''", '"\0')
    if uncased:
        edited = tf.strings.regex_replace(edited, _FINAL_SIGMA, r"\1ς\2")
    codes = decode(edited)
    filler = tf.equal(codes.values, 0) & tf.not_equal(decode(texts).values, 0)
    clean, source, _ = _characters(uncased, keep_accents).apply(codes.with_values(tf.where(filler, -1, codes.values)))
    return clean, source


def encode(codes: tf.RaggedTensor) -> tf.Tensor:
    return tf.strings.unicode_encode(codes, "UTF-8")


@functools.cache
def cleaner(uncased: bool, keep_accents: bool) -> Callable[[tf.Tensor], tf.Tensor]:
    """From texts to clean texts. It is traced once, for every graph that tokenizes."""
    clean = on_host(lambda texts: encode(normalize(texts, uncased, keep_accents)[0]))
    return tf.function(clean, [tf.TensorSpec([None], tf.string)], autograph=False)
