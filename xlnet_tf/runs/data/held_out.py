"""Keeping the rows that a model is scored on apart from those that it was trained on."""

import base64
import collections
import dataclasses
import hashlib
import logging
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.records import Records, find_column, group_column
from xlnet_tf.errors import counted, require

log = logging.getLogger(__name__)

_HASH_BYTES = 8


def _hash(records: Records, row: int) -> bytes:
    content = f"{records.text(row)}\n{records.labels[row] if records.labels else ''}"
    return hashlib.blake2b(content.encode(errors="replace"), digest_size=_HASH_BYTES).digest()


def row_hashes(records: Records) -> str:
    """Identifies each row by its texts and its label, wherever it stands in a file."""
    return base64.b64encode(b"".join(_hash(records, row) for row in range(len(records)))).decode()


def _counted(hashes: str) -> collections.Counter[bytes]:
    data = base64.b64decode(hashes)
    return collections.Counter(data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES))


def find_again(records: Records, trained_on: dict[str, Any]) -> Records:
    """The part of its training file that a model has not seen."""
    left = _counted(trained_on.get("held_out_rows", ""))
    require(left, "The model records no held-out rows of its training file, so evaluating it needs an `eval_file=`.")
    rows = []
    for row in range(len(records)):
        if left[key := _hash(records, row)]:
            left[key] -= 1
            rows.append(row)
    require(rows, f"{records.title} has none of the rows that the model held out. To score it, give `eval_file=`.")
    if left.total():
        log.warning(f"{records.title} no longer has {counted(left.total(), 'row')} of those that the model held out.")
    return dataclasses.replace(records.select(rows), held_out=True)


def warn_of_moved_split(training: Records, evaluation: Records, trained_on: dict[str, Any]) -> None:
    """For training on from a model, whose own held-out rows tell whether this is the file that it was trained on."""
    earlier = _counted(trained_on.get("held_out_rows", ""))
    if earlier and any(_hash(training, row) in earlier for row in range(len(training))):
        count = sum(_hash(evaluation, row) not in earlier for row in range(len(evaluation)))
        if count:
            log.warning(
                f"The starting model held out other rows of {training.title}. It may have been trained on "
                f"{count:,} of the {len(evaluation):,} that are held out now, which makes the scores too high."
            )


def warn_of_overlap(training: Records, evaluation: Records) -> None:
    counts = collections.Counter(map(evaluation.text, range(len(evaluation))))
    shared = counts.keys() & map(training.text, range(len(training)))
    if count := sum(counts[text] for text in shared):
        log.warning(
            f"{evaluation.title}: the texts of {count:,} of its {counted(len(evaluation), 'row')} are also in the "
            "training rows, which makes the scores too high."
        )


def _groups(records: Records, column: int) -> list[str]:
    return [str(cell).strip() for cell in records.table.column(column)]


def group_numbers(records: Records, options: TableOptions, by_text: bool = False) -> np.ndarray:
    """A number for each row's group. A row with none is alone, or with `by_text` with the copies of its text."""
    groups = [""] * len(records)
    if options.group_column:
        groups = _groups(records, find_column(records.table, options.group_column, "group_column"))
    numbers: dict[Any, int] = {}
    keys = (group or (records.text(n) if by_text else n,) for n, group in enumerate(groups))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def folds(records: Records, options: TableOptions, count: int, seed: int) -> list[tuple[Records, Records]]:
    """For each, the rows to train on and those to judge. Copies of a text stay in one fold, and so does a group."""
    from sklearn.model_selection import GroupKFold  # slow to import

    groups = group_numbers(records, options, by_text=True)
    require(groups.max() + 1 >= count, f"{records.title} has too few rows for `folds={count}`.")
    splitter = GroupKFold(count, shuffle=True, random_state=seed)
    return [records.split(judged) for _, judged in splitter.split(groups, groups=groups)]


def split(records: Records, options: TableOptions, share: float, seed: int) -> tuple[Records, Records]:
    """A part to train on and one to evaluate on. Each stratum keeps a row to train on."""
    if not options.group_column:
        return records.hold_out(share, seed)
    members = collections.defaultdict(list)
    for row, group in enumerate(group_numbers(records, options).tolist()):
        members[group].append(row)
    strata = records.strata
    left = collections.Counter(strata)
    held: list[int] = []
    groups = [members[group] for group in np.random.RandomState(seed).permutation(len(members))]

    def can_spare(rows: list[int]) -> bool:
        return all(left[name] > count for name, count in collections.Counter(strata[row] for row in rows).items())

    for rows in groups:
        if len(held) + len(rows) / 2 <= share * len(records) and can_spare(rows):
            held += rows
            left.subtract(strata[row] for row in rows)
    # Where every group is much larger than the share, the smallest comes closest.
    held = held or min(filter(can_spare, groups), key=len, default=[])
    require(
        held,
        f"{records.title}: no group of `group_column=` can be held out without taking all the rows of a label. "
        "Choose a column with more groups, or give `eval_file=`.",
    )
    return records.split(sorted(held))


def warn_of_shared_groups(training: Records, evaluation: Records, options: TableOptions) -> None:
    if not options.group_column:
        return
    known = set(_groups(training, find_column(training.table, options.group_column, "group_column"))) - {""}
    if (column := group_column(evaluation.table, options)) is None:
        log.warning(f"{evaluation.title} has no column {options.group_column!r}, so its groups cannot be checked.")
    elif count := sum(group in known for group in _groups(evaluation, column)):
        log.warning(
            f"{evaluation.title}: {counted(count, 'row')} share their {options.group_column} with training rows, "
            "which makes the scores too high."
        )
