"""Keeping the rows that a model is scored on apart from those that it was trained on."""

import base64
import collections
import hashlib
import logging
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data import seen
from xlnet_tf.data.lineage import HeldOutPart, Lineage
from xlnet_tf.data.readers.columns import find_column, group_column
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import XLNetError, counted, require

log = logging.getLogger(__name__)

_LABELLED_HASH_BYTES = 8
_LEAST_UNSEEN_ROWS = 10
_LEAST_FIRST_TEXTS = 4
_LEAST_SECOND_TEXTS = 20


def _labelled_hashes(records: Records) -> list[bytes]:
    """Hashes each row's texts with its label. Trying each label undoes that, so no model may store these."""
    hashes = []
    for row in range(len(records)):
        content = f"{records.text(row)}\n{records.labels[row] if records.labels else ''}"
        hashes.append(hashlib.blake2b(content.encode(errors="replace"), digest_size=_LABELLED_HASH_BYTES).digest())
    return hashes


def checksum(records: Records) -> int:
    """Returns one number for all the rows with their labels, by which a resumed run can tell that they have changed."""
    return zlib.crc32(base64.b64encode(b"".join(_labelled_hashes(records))))


def describe(records: Records, fraction: float, options: TableOptions) -> HeldOutPart:
    return HeldOutPart(texts=seen.encode(seen.hashes(records)), fraction=fraction, group_column=options.group_column)


def _labelled_rows_in(records: Records, stored_hashes: str) -> tuple[np.ndarray, int]:
    """As `_held_out_in`, by the hashes of model folder 1. Each stands for one row, even if that has copies."""
    data = base64.b64decode(stored_hashes)
    size = _LABELLED_HASH_BYTES
    left = collections.Counter(data[at : at + size] for at in range(0, len(data), size))
    is_held_out = np.zeros(len(records), bool)
    for row, labelled_hash in enumerate(_labelled_hashes(records)):
        if left[labelled_hash]:
            left[labelled_hash] -= 1
            is_held_out[row] = True
    return is_held_out, left.total()


def _held_out_in(records: Records, lineage: Lineage) -> tuple[np.ndarray, int]:
    """Returns whether a model held out each of these rows, and how many that it held out are not among them."""
    part = lineage.held_out or HeldOutPart()
    if part.labelled_rows:
        return _labelled_rows_in(records, part.labelled_rows)
    if lineage.held_out and not part.texts and lineage.seen_texts:  # a copy of model folder 1, without those hashes
        return ~lineage.has_seen(records), 0
    hashes = seen.hashes(records)
    held_out = seen.decode(part.texts)
    return np.isin(hashes, held_out), len(np.setdiff1d(held_out, hashes))


def find_again(records: Records, lineage: Lineage) -> tuple[Records, Records]:
    """Returns the parts of its training file that a model was trained on and evaluated on."""
    is_held_out, missing = _held_out_in(records, lineage)
    require(
        is_held_out.any() or missing,
        "The model records no held-out rows of its training file, so evaluating it needs an `eval_file=`.",
    )
    require(
        is_held_out.any(),
        f"{records.title} has none of the rows that the model held out. To score it, give `eval_file=`.",
    )
    if missing:
        log.warning(f"{records.title} no longer has {counted(missing, 'row')} of those that the model held out.")
    return records.split(np.flatnonzero(is_held_out).tolist())


def _groups(records: Records, column: int) -> list[str]:
    """A spreadsheet writes 7 as 7.0 in a column that has a gap."""
    return [re.sub(r"^(\d+)[.,]0+$", r"\1", str(cell).strip()) for cell in records.table.column(column)]


def _queries(records: Records) -> list[list[str]]:
    """Returns the texts of pairs that may be a query with several candidates: the first, or a second that recurs more.

    A text with only a few values is a topic or a template, and holding out a whole one would be another test.
    """
    if "text_pair" not in records.inputs:
        return []
    first, second = (records.inputs[name] for name in ("text", "text_pair"))
    queries = [first] if len(set(first)) >= _LEAST_FIRST_TEXTS else []
    if _LEAST_SECOND_TEXTS <= len(set(second)) <= len(set(first)) / 2:
        queries.append(second)
    return queries


def group_numbers(records: Records, options: TableOptions, by_text: bool = True) -> np.ndarray:
    """Numbers the rows' groups in order of appearance.

    Copies of a text are a group too, and so are a chat's turns, and the pairs that share a query.
    """
    from scipy import sparse  # slow to import

    column = group_column(records.table, options)
    rows = np.arange(len(records))
    firsts = []
    ties: list[list[Any]] = [] if column is None else [_groups(records, column)]
    if by_text:
        ties += [seen.hashes(records).tolist(), records.extras.get("chat", []), *_queries(records)]
    for names in ties:
        first: dict[Any, int] = {}
        firsts += [first.setdefault(name, n) if name != "" else n for n, name in enumerate(names)]
    links = sparse.coo_array((np.ones(len(firsts)), (np.resize(rows, len(firsts)), firsts)), (len(rows), len(rows)))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def folds(records: Records, options: TableOptions, count: int, seed: int) -> list[tuple[Records, Records]]:
    """Returns each fold's rows to train on and its rows to judge. Copies and groups stay in one fold."""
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


def _seen_by_any(records: Records, models: Sequence[Lineage]) -> np.ndarray:
    is_seen = np.zeros(len(records), bool)
    for lineage in models:
        is_seen |= lineage.has_seen(records)
    return is_seen


def _unseen(records: Records, groups: list[list[int]], earlier: Sequence[Lineage]) -> list[list[int]]:
    """Returns the groups that may be held out: first those that an earlier model held out, and then new ones.

    Where rows were added to a file, half of the new ones are left to learn from.
    """
    is_seen = _seen_by_any(records, earlier)
    was_held_out = np.zeros(len(records), bool)
    for lineage in earlier:
        if lineage.held_out and (lineage.held_out.texts or lineage.held_out.labelled_rows):
            was_held_out |= _held_out_in(records, lineage)[0]
    again: list[list[int]] = []
    new: list[list[int]] = []
    for rows in groups:
        if not is_seen[rows].any():
            (again if was_held_out[rows[0]] else new).append(rows)
    return again + new[: len(new) // 2 if is_seen.any() else None]


def split(
    records: Records,
    options: TableOptions,
    share: float,
    seed: int,
    earlier: Sequence[Lineage] = (),
    by_text: bool = True,
) -> tuple[Records, Records]:
    """Returns a part to train on and one to evaluate on. `earlier` has the lineage of each model that the run uses."""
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
        count = _seen_by_any(records, earlier).sum()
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
    """Returns unlabelled rows without the evaluation texts, since a student must not be taught its answers to those."""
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
