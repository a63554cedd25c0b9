"""Keeping the rows that a model is scored on apart from those that it was trained on."""

import base64
import collections
import hashlib
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data import seen
from xlnet_tf.data.readers.columns import find_column, group_column
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import XLNetError, counted, require

log = logging.getLogger(__name__)

_HASH_BYTES = 8
_LEAST_UNSEEN_ROWS = 10


def _hash(records: Records, row: int) -> bytes:
    content = f"{records.text(row)}\n{records.labels[row] if records.labels else ''}"
    return hashlib.blake2b(content.encode(errors="replace"), digest_size=_HASH_BYTES).digest()


def row_hashes(records: Records) -> str:
    """Identifies each row by its texts and its label, wherever it stands in a file."""
    return base64.b64encode(b"".join(_hash(records, row) for row in range(len(records)))).decode()


def _counted(hashes: str) -> collections.Counter[bytes]:
    data = base64.b64decode(hashes)
    return collections.Counter(data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES))


def _rows_held_out(records: Records, trained_on: dict[str, Any]) -> list[int]:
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
    return rows


def find_again(records: Records, trained_on: dict[str, Any]) -> tuple[Records, Records]:
    """The parts of its training file that a model was trained on and evaluated on."""
    return records.split(_rows_held_out(records, trained_on))


def _groups(records: Records, column: int) -> list[str]:
    """A spreadsheet writes 7 as 7.0 in a column that has a gap."""
    return [re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell).strip()) for cell in records.table.column(column)]


def group_numbers(records: Records, options: TableOptions, by_text: bool = True) -> np.ndarray:
    """A number for each row, in order of appearance. A group's rows share one, as do copies and a chat's turns."""
    from scipy import sparse  # slow to import

    column = group_column(records.table, options)
    rows = np.arange(len(records))
    firsts = []
    ties: list[list[Any]] = [] if column is None else [_groups(records, column)]
    if by_text:
        ties += [seen.hashes(records).tolist(), records.extras.get("chat", [])]
    for names in ties:
        first: dict[Any, int] = {}
        firsts += [first.setdefault(name, n) if name != "" else n for n, name in enumerate(names)]
    links = sparse.coo_array((np.ones(len(firsts)), (np.resize(rows, len(firsts)), firsts)), (len(rows), len(rows)))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def folds(records: Records, options: TableOptions, count: int, seed: int) -> list[tuple[Records, Records]]:
    """For each, the rows to train on and those to judge. Copies of a text stay in one fold, and so does a group."""
    from sklearn.model_selection import GroupKFold  # slow to import

    groups = group_numbers(records, options)
    require(groups.max() + 1 >= count, f"{records.title} has too few rows for `folds={count}`.")
    splitter = GroupKFold(count, shuffle=True, random_state=seed)
    return [records.split(judged) for _, judged in splitter.split(groups, groups=groups)]


def _evenly(groups: list[list[int]], spare: list[list[int]], strata: list[Any], share: float) -> list[int]:
    """Each stratum gives its share of the rows, from the `spare` groups, and keeps a group to train on."""
    by_stratum = collections.defaultdict(list)
    for rows in spare:
        by_stratum[strata[rows[0]]].append(rows)
    sizes = collections.Counter(strata[rows[0]] for rows in groups for _ in rows)
    held: list[int] = []
    passed = 0
    for stratum, own in by_stratum.items():
        passed += sizes[stratum]
        for rows in own[:-1] if sum(map(len, own)) == sizes[stratum] else own:
            if len(held) + len(rows) / 2 <= max(round(passed * share), 1):
                held += rows
    return held


def _by_group(spare: list[list[int]], strata: list[Any], share: float) -> list[int]:
    """For groups that may each hold several strata. Each stratum keeps a row to train on."""
    left = collections.Counter(strata)
    held: list[int] = []

    def can_spare(rows: list[int]) -> bool:
        return all(left[name] > count for name, count in collections.Counter(strata[row] for row in rows).items())

    for rows in spare:
        if len(held) + len(rows) / 2 <= share * len(strata) and can_spare(rows):
            held += rows
            left.subtract(strata[row] for row in rows)
    # Where every group is much larger than the share, the smallest comes closest.
    return held or min(filter(can_spare, spare), key=len, default=[])


def _unseen(records: Records, groups: list[list[int]], earlier: Sequence[dict[str, Any]]) -> list[list[int]]:
    """The groups that may be held out: first those that an earlier model held out, and then new ones.

    Where rows were added to a file, half of the new ones are left to learn from.
    """
    is_seen = np.isin(seen.hashes(records), seen.by(*earlier))
    held_before = set().union(*(_counted(notes.get("held_out_rows", "")) for notes in earlier))
    again: list[list[int]] = []
    new: list[list[int]] = []
    for rows in groups:
        if not is_seen[rows].any():
            (again if held_before and _hash(records, rows[0]) in held_before else new).append(rows)
    return again + new[: len(new) // 2 if is_seen.any() else None]


def split(
    records: Records,
    options: TableOptions,
    share: float,
    seed: int,
    earlier: Sequence[dict[str, Any]] = (),
    by_text: bool = True,
) -> tuple[Records, Records]:
    """A part to train on and one to evaluate on. `earlier` has the `trained_on` of each model that is used."""
    if options.group_column:
        find_column(records.table, options.group_column, "group_column")
    members = collections.defaultdict(list)
    for row, group in enumerate(group_numbers(records, options, by_text).tolist()):
        members[group].append(row)
    groups = [members[group] for group in np.random.RandomState(seed).permutation(len(members))]
    spare = _unseen(records, groups, earlier)
    held = [] if options.group_column else _evenly(groups, spare, records.strata, share)
    held = held or _by_group(spare, records.strata, share)
    if len(spare) < len(groups) and len(held) < min(_LEAST_UNSEEN_ROWS, max(int(share * len(records)), 1)):
        count = np.isin(seen.hashes(records), seen.by(*earlier)).sum()
        raise XLNetError(
            f"{records.title}: the starting model, a teacher or the baseline has learned from {count:,} of its "
            f"{counted(len(records), 'row')}, which leaves too few to hold out. Give an `eval_file=` of new rows."
        )
    require(
        held or not options.group_column,
        f"{records.title}: no group of `group_column=` can be held out without taking all the rows of a label. "
        "Choose a column with more groups, or give `eval_file=`.",
    )
    require(held, f"{records.title} has too few different rows to hold any out. Add rows, or give `eval_file=`.")
    return records.split(sorted(held))


def without(records: Records, evaluation: Records) -> Records | None:
    """Unlabelled rows, but for the evaluation texts: a student must not be taught its answers to those."""
    is_shared = np.isin(seen.hashes(records), seen.hashes(evaluation))
    if not is_shared.any():
        return records
    log.info(f"{records.title}: left out {counted(is_shared.sum(), 'row')} that the model is evaluated on.")
    return None if is_shared.all() else records.select(np.flatnonzero(~is_shared))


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
