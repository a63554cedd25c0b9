"""Which of a table's columns are the texts and the labels."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import tables
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """What a reader should find."""

    labelled: bool
    pair: bool | None = None  # whether there must be two texts; None takes what the data has
    columns: Mapping[str, str] = MappingProxyType({})  # the name that each role's column had in earlier data


@dataclass
class Records:
    """Rows to learn from or to label."""

    table: Table
    inputs: dict[str, list[Any]]  # named as in the task's serving signature
    labels: list[Any] | None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the header name behind each role
    held_out: bool = False
    extras: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # more about each row, for one task

    @property
    def title(self) -> str:
        return f"{self.table.path} (the held-out part)" if self.held_out else self.table.path

    def __len__(self) -> int:
        return len(self.table.rows)

    def texts(self) -> Iterator[str]:
        for cell in itertools.chain(*self.inputs.values()):
            yield cell if isinstance(cell, str) else " ".join(cell)

    def text(self, row: int) -> str:
        """All of a row's inputs, for showing it."""
        return " ‖ ".join(x[row] if isinstance(x[row], str) else " ".join(x[row]) for x in self.inputs.values())

    def select(self, indices: Any) -> "Records":
        def picked(values: list) -> list:
            return [values[n] for n in indices]

        table = dataclasses.replace(self.table, rows=picked(self.table.rows), lines=picked(self.table.lines))
        inputs = {name: picked(values) for name, values in self.inputs.items()}
        extras = {name: picked(values) for name, values in self.extras.items()}
        return Records(table, inputs, self.labels and picked(self.labels), self.columns, self.held_out, extras)

    def hold_out(self, share: float, seed: int, strata: list[Any]) -> tuple["Records", "Records"]:
        """A part to train on and one to evaluate on. Each stratum gives its share, and keeps a row to train on."""
        groups = collections.defaultdict(list)
        for n in np.random.RandomState(seed).permutation(len(self)):
            groups[strata[n]].append(n)
        held: list[int] = []
        seen = 0
        for rows in groups.values():
            seen += len(rows)
            held += rows[: min(max(round(seen * share), 1) - len(held), len(rows) - 1)]
        require(held, f"{self.table.path} has too few rows to hold any out. Give `eval_file=`.")
        rest = np.setdiff1d(np.arange(len(self)), held)
        return self.select(rest), dataclasses.replace(self.select(sorted(held)), held_out=True)

    def announce(self) -> "Records":
        roles = ", ".join(f"{role}: {name}" for role, name in self.columns.items())
        notes = ", ".join(self.table.notes)
        found = f"Read {self.table.path}: {counted(len(self), 'row')} ({notes})"
        log.info(f"{found}; {roles}." if roles else f"{found}.")
        return self


def find_column(table: Table, name: str, flag: str) -> int:
    """By name, or by number counted from 1."""
    matches = [n for n, title in enumerate(table.names) if title == name]
    matches = matches or [n for n, title in enumerate(table.names) if key(title) == key(name)]
    require(len(matches) < 2, f"{table.path} has {len(matches)} columns named {name!r}. Give `{flag}=` a number.")
    if not matches and name.isdecimal() and 1 <= int(name) <= len(table.names):
        return int(name) - 1
    require(
        matches,
        f"{table.path} has no column {name!r} (`{flag}=`). Its columns, counted from 1: {listing(table.names, 20)}.",
    )
    return matches[0]


def _as_earlier(table: Table, name: str) -> int | None:
    keys = [key(title) for title in table.names]
    return keys.index(key(name)) if name and table.header and keys.count(key(name)) == 1 else None


def pick_column(
    table: Table, role: str, options: TableOptions, wanted: Wanted, usual: tuple[str, ...] = ()
) -> int | None:
    """The column that had this role in earlier data; else the one that its setting names; else one of a usual name."""
    if (earlier := _as_earlier(table, wanted.columns.get(role, ""))) is not None:
        return earlier
    if given := getattr(options, f"{role}_column"):
        return find_column(table, given, f"{role}_column")
    keys = [key(title) for title in table.names]
    return next((keys.index(name) for name in usual if name in keys), None)


def _only(table: Table, candidates: list[int], what: str, flag: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    choices = listing((table.names[n] for n in candidates or range(len(table.names))), 20)
    raise XLNetError(f"{table.path}: which column holds the {what}? Name it with `{flag}=`. Choices: {choices}.")


def _looks(table: Table, column: int) -> str:
    """What a column seems to hold: "text", "label", "number" or "other"."""
    cells = [str(row[column]).strip() for row in table.rows[:: max(1, len(table.rows) // 2000)]]
    cells = [cell for cell in cells if cell]
    distinct = len(set(map(key, cells)))
    if not cells:
        return "other"
    if all(map(tables.is_number, cells)):
        counts_up = distinct == len(cells) > 2 and all(cell.isdecimal() for cell in cells)
        return "other" if counts_up else "label" if distinct * 2 <= len(cells) else "number"
    wordy = sum(bool(re.search(r"\S\s+\S|[\u2e80-\u9fff]{4}", cell)) for cell in cells) * 2 > len(cells)
    if wordy and (distinct * 2 > len(cells) or sum(map(len, cells)) > 25 * len(cells)):
        return "text"
    return "label" if distinct < len(cells) or len(cells) < 5 else "other"


def choose_columns(table: Table, options: TableOptions, wanted: Wanted) -> dict[str, int]:
    """The column for each role."""
    keys, labelled, pair = [key(name) for name in table.names], wanted.labelled, wanted.pair
    roles = ("text", "text_pair", "label") if labelled else ("text", "text_pair")
    chosen = {role: n for role in roles if (n := pick_column(table, role, options, wanted)) is not None}
    require(len(set(chosen.values())) == len(chosen), f"{table.path}: one column is named for two purposes.")

    def free(names: Any = None, looks: tuple[str, ...] = ()) -> list[int]:
        columns = [n for n in range(len(keys)) if n not in chosen.values()]
        return [n for n in columns if (keys[n] in names if names else _looks(table, n) in looks)]

    if "text" not in chosen:
        both = next((names for names in tables.PAIR_NAMES if all(len(free({x})) == 1 for x in names)), None)
        if both and "text_pair" not in chosen:
            chosen["text"], chosen["text_pair"] = map(keys.index, both)
        else:
            texts = free(tables.TEXT_NAMES | {"text_a"}) or free(looks=("text",))
            if not texts and len(keys) == 1:
                texts = [0]
            if pair and len(texts) == 2 and "text_pair" not in chosen:
                chosen["text_pair"] = texts.pop()
            chosen["text"] = _only(table, texts, "text", "text_column")
    if pair and "text_pair" not in chosen:
        chosen["text_pair"] = _only(table, free(looks=("text",)), "second text", "text_pair_column")
    require(
        pair is not False or "text_pair" not in chosen,
        f"{table.path} has pairs of texts, but the model reads single ones. Name one, with `text_column=`.",
    )
    if labelled and "label" not in chosen:
        require(len(keys) > len(chosen), f"{table.path} has no column of labels. Its columns: {listing(table.names)}.")
        others = [n for n in range(len(keys)) if n not in chosen.values()]
        labels = free(tables.LABEL_NAMES) or free(tables.WEAKER_LABEL_NAMES)
        if not labels and len(others) == 1:
            labels = others
        chosen["label"] = _only(table, labels or free(looks=("label", "number")), "label", "label_column")
    return {role: chosen[role] for role in roles if role in chosen}


def texts_of(table: Table, column: int) -> list[str]:
    cells = table.column(column)
    for n, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise XLNetError(f"{table.where(n)}: {table.names[column]} is a list, where a text is needed.")
    if empty := sum(not cell.strip() for cell in cells):
        require(empty < len(cells), f"{table.path}: {table.names[column]} is empty in every row.")
        table.notes.append(counted(empty, "empty text"))
    return cells


def from_columns(table: Table, columns: dict[str, int]) -> Records:
    inputs = {role: texts_of(table, n) for role, n in columns.items() if role != "label"}
    labels = table.column(columns["label"]) if "label" in columns else None
    return Records(table, inputs, labels, {role: table.names[n] for role, n in columns.items()}).announce()


def read_records(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    table = tables.read_table(source, options, wanted.columns.values())
    return from_columns(table, choose_columns(table, options, wanted))
