"""Texts with one class each, and the rows among them that have no gold label."""

import re
from collections.abc import Collection

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import records
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import listing

_MARKS = ("-", "-1", "unsup")  # SNLI's, Hugging Face's and IMDB's


def _may_be_a_class(mark: str, others: Collection[str]) -> bool:
    if len(others) < 2:
        return True
    if mark == "-":
        return any(re.fullmatch(r"[-+±−/=]+", label) for label in others)
    if mark == "-1":
        return set(others) <= {"0", "1", "+1"} or any(re.match(r"[-+]\d", label) for label in others)
    return False


def _marks(present: set[str], options: TableOptions, wanted: Wanted, has_names: bool) -> set[str]:
    """The labels that say that a row has none."""
    if options.skip_labels:
        return set() if options.skip_labels == ("none",) else set(map(label_key, options.skip_labels))
    if wanted.labels:
        return {*_MARKS, *wanted.skipped} - set(map(label_key, wanted.labels))
    others = present - {*_MARKS, ""}
    return {mark for mark in _MARKS if has_names or not _may_be_a_class(mark, others)}


def read_classes(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    found = records.read_texts_and_labels(source, options, wanted)
    if found.labels is None:
        return found.announce()
    keys = found.extras["class"] = [label_key(str(label)) for label in found.labels]
    marks = _marks(set(keys), options, wanted, bool(found.label_names)) - set(map(label_key, found.label_names))
    marked = [n for n, label in enumerate(keys) if label in marks]
    reason = f'with no gold label ({listing(sorted(marks & set(keys)))}; if that is a class, pass `skip_labels="none"`)'
    return found.without(marked, reason).announce()
