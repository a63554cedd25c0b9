"""Labels as people type them: `Positive` and `positive ` are one label, and so are `1` and `1.0`."""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from xlnet_tf.data.readers.tables import is_number
from xlnet_tf.errors import XLNetError, listing, require

MAX_LABELS = 10_000
Where = Callable[[int], str]


@functools.lru_cache(maxsize=2**16)
def label_key(label: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    text = re.sub(r"(?<=\w)[.。]$", "", text)
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|^(-?\d+)\.0+$", r"\1\2", text)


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


def label_ids(labels: Sequence[Any], known: Sequence[str], where: Where) -> np.ndarray:
    ids = {label_key(label): n for n, label in enumerate(known)}
    result = np.array([ids.get(label_key(x), -1) if isinstance(x, str) else -1 for x in labels], np.int32)
    for n in np.flatnonzero(result < 0)[:1]:
        label = labels[n]
        require(
            isinstance(label, str),
            f'{where(n)}: the label is a list. For several a row, pass `task_type="multi_label"`.',
        )
        require(label.strip(), f"{where(n)}: the label is empty. Fill it in, or remove the row.")
        raise XLNetError(
            f"{where(n)}: the label {label[:60]!r} was not seen in training. The model knows: {listing(known)}."
        )
    return result


def label_numbers(labels: Sequence[Any], where: Where) -> np.ndarray:
    """Takes a decimal comma, unless every comma could just as well mark thousands."""
    cells = [unicodedata.normalize("NFKC", str(label)).strip().replace("−", "-") for label in labels]
    for n, cell in enumerate(cells):
        if not is_number(cell) or abs(float(cell.replace(",", "."))) > 1e18:
            raise XLNetError(f"{where(n)}: the label {cell[:60]!r} is not a plain number.")
    commas = [n for n, cell in enumerate(cells) if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cells[n]) for n in commas):
        raise XLNetError(
            f"{where(commas[0])}: the comma in {cells[commas[0]]!r} may be a decimal point or mark thousands. "
            "Save the numbers with a decimal point, and no thousands separator."
        )
    if commas and any("." in cell for cell in cells):
        raise XLNetError(f"{where(commas[0])}: {cells[commas[0]]!r} has a comma, and other labels a point. Use one.")
    return np.array([float(cell.replace(",", ".")) for cell in cells], np.float32)
