"""Texts with one class each, and the rows among them that have no gold label."""

import collections
import logging
import re
from collections.abc import Collection

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import records
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import counted, listing, require

log = logging.getLogger(__name__)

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
    found = records.read_records(source, options, wanted)
    if found.labels is None:
        return found
    found.extras["class"] = [label_key(str(label)) for label in found.labels]
    counts = collections.Counter(label for label in found.labels if isinstance(label, str))
    marks = _marks(set(map(label_key, counts)), options, wanted, bool(found.label_names))
    marks -= set(map(label_key, found.label_names))
    skipped = {label for label in counts if label_key(label) in marks}
    if not skipped and [] not in found.labels:
        return found
    kept = [n for n, x in enumerate(found.labels) if (x not in skipped if isinstance(x, str) else x != [])]
    require(kept, f"{found.title} has no gold label in any row.")
    how = f' ({listing(sorted(skipped))}). If that is a class, pass `skip_labels="none"`' if skipped else ""
    log.warning(f"{found.title}: skipped {counted(len(found) - len(kept), 'row')} with no gold label{how}.")
    return found.select(kept)
