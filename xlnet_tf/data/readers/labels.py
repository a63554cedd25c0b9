"""Labels as people type them: `Positive` and `positive ` are one label, and so are `1` and `1.0`."""

import collections
import functools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xlnet_tf.data.readers.cells import parsed
from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)

MAX_LABELS = 10_000
MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
Where = Callable[[int], str]


@functools.lru_cache(maxsize=2**16)
def label_key(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    text = re.sub(r"(?<=\w)[.。]$", "", text)
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|^(-?\d+)\.0+$", r"\1\2", text)


def as_label(cell: Any) -> Any:
    """A text, or a list of them, from the ways in which tools write labels. Any other structure stays as it is."""
    cell = parsed(cell)
    if isinstance(cell, dict) and list(cell) == ["choices"]:  # Label Studio's
        return cell["choices"]
    if isinstance(cell, dict) and cell and all(isinstance(x, str) and label_key(x) in MARKS for x in cell.values()):
        return [label for label, mark in cell.items() if MARKS[label_key(mark)]]  # spaCy's categories
    return cell


def collect_labels(labels: Iterable[str], path: str) -> tuple[str, ...]:
    """The distinct labels in order, each in its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(labels).most_common():
        if label.strip():
            spellings.setdefault(label_key(label), label.strip())
    require(
        len(spellings) <= MAX_LABELS,
        f"{path} has {len(spellings):,} different labels, over the limit of {MAX_LABELS:,}. "
        "Is `label_column=` right? For numbers on a scale, pass `is_regression=True`.",
    )
    numeric = all(map(is_number, spellings))
    keys = sorted(spellings, key=lambda key: (float(key.replace(",", ".")) if numeric else 0, key))
    return tuple(spellings[key] for key in keys)


def in_named_order(labels: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """All the names, so that a class's index is its integer in the data; and then any other labels."""
    keys = set(map(label_key, names))
    return (*names, *(label for label in labels if label_key(label) not in keys))


def warn_of_unlikely_classes(labels: Sequence[str], rows: int, path: str) -> None:
    """The guard for forms that no reader knows, whose misreading gives classes that no one meant."""
    parts = [[label_key(part) for part in re.split(r"[,;|，；、]", label) if part.strip()] for label in labels]
    uses = collections.Counter(part for found in parts for part in set(found))
    joined = [
        label for label, found in zip(labels, parts, strict=True) if len(found) > 1 and all(uses[x] > 1 for x in found)
    ]
    if joined and (not all(map(is_number, joined)) or any(len(found) == 1 for found in parts)):
        log.warning(
            f"{path}: {counted(len(joined), 'label')} look like several labels joined, and each is now a class of its "
            f'own: {listing(map(repr, joined), 3)}. For several labels in a row, pass `task_type="multi_label"`.'
        )
    elif len(labels) >= 5 and len(labels) > 0.8 * rows:
        log.warning(
            f"{path}: {len(labels):,} different labels in {rows:,} rows, such as {listing(map(repr, labels), 3)}. "
            "Nearly every row is a class of its own. Is `label_column=` right?"
        )


def label_ids(labels: Sequence[Any], known: Sequence[str], where: Where, advice: str = "") -> np.ndarray:
    """`advice` follows the refusal of a label that is not known."""
    ids = {label_key(label): n for n, label in enumerate(known)}
    result = np.array([ids.get(label_key(x), -1) if isinstance(x, str) else -1 for x in labels], np.int32)
    for n in np.flatnonzero(result < 0)[:1]:
        label = labels[n]
        require(
            isinstance(label, str),
            f'{where(n)}: the label is a list. For several a row, pass `task_type="multi_label"`.',
        )
        raise XLNetError(
            f"{where(n)}: the label {label[:60]!r} was not seen in training. The model knows: {listing(known)}.{advice}"
        )
    return result


def label_numbers(labels: Sequence[Any], where: Where, noun: str = "label") -> np.ndarray:
    """Takes a decimal comma, unless every comma could just as well mark thousands."""
    cells = [unicodedata.normalize("NFKC", str(label)).strip().replace("−", "-") for label in labels]
    for n, cell in enumerate(cells):
        if not is_number(cell) or abs(float(cell.replace(",", "."))) > 1e18:
            raise XLNetError(f"{where(n)}: the {noun} {cell[:60]!r} is not a plain number.")
    commas = [n for n, cell in enumerate(cells) if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cells[n]) for n in commas):
        raise XLNetError(
            f"{where(commas[0])}: the comma in {cells[commas[0]]!r} may be a decimal point or mark thousands. "
            "Save the numbers with a decimal point, and no thousands separator."
        )
    if commas and any("." in cell for cell in cells):
        raise XLNetError(f"{where(commas[0])}: {cells[commas[0]]!r} has a comma, and other labels a point. Use one.")
    return np.array([float(cell.replace(",", ".")) for cell in cells], np.float32)


def are_among(found: Iterable[str], known: Iterable[str]) -> bool:
    """Whether a model knows all the labels that were found in some data."""
    return set(map(label_key, found)) <= set(map(label_key, known))


def shared_labels(labels: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """Maps the place of each of these labels that a model knows to its place among the model's.

    Any task may have 0 and 1, and any tagger O. So such labels count only where most of the model's are there.
    """
    places = {label_key(label): n for n, label in enumerate(known)}
    shared = {n: places[label_key(label)] for n, label in enumerate(labels) if label_key(label) in places}
    are_generic = all(is_number(labels[n]) or label_key(labels[n]) == "o" for n in shared)
    return {} if are_generic and 2 * len(shared) <= len(known) else shared


def are_related(found: Sequence[str], known: Sequence[str]) -> bool:
    """Whether data with these labels is for a model's own job: it has only labels of the model's, or it adds some."""
    return are_among(found, known) or bool(shared_labels(found, known))


def describe_change(before: Sequence[str], now: Sequence[str]) -> str:
    """Tells what differs between two lists of labels, however long they are."""
    keys_before = set(map(label_key, before))
    keys_now = set(map(label_key, now))
    added = [label for label in now if label_key(label) not in keys_before]
    removed = [label for label in before if label_key(label) not in keys_now]
    moved = [old for old, new in zip(before, now, strict=False) if old != new]
    parts = [f"added: {listing(added)}"] if added else []
    if removed:
        parts.append(f"removed {len(removed):,} of {len(before):,}: {listing(removed)}")
    elif moved:
        parts.append(f"moved or spelled anew: {listing(moved)}")
    return "; ".join(parts)
