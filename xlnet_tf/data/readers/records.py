"""Which of a table's columns are the texts and the labels."""

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import split_list
from xlnet_tf.data.readers import spans, tables
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """What a reader should find."""

    labelled: bool
    pair: bool | None = None  # whether there must be two texts; None takes what the data has
    columns: Mapping[str, str] = MappingProxyType({})  # the name that each role's column had in earlier data
    labels: Sequence[str] = ()  # the classes, where earlier data has settled them
    label_names: Sequence[str] = ()  # what that data's integers were called
    skipped: Sequence[str] = ()  # and the labels that marked its rows as having none


@dataclass
class Records:
    """Rows to learn from or to label."""

    table: Table
    inputs: dict[str, list[Any]]  # named as in the task's serving signature
    labels: list[Any] | None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the header name behind each role
    held_out: bool = False
    labels_are_texts: bool = False
    extras: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # more about each row, for one task
    label_names: Sequence[str] = ()  # in order, where the labels were integers

    @property
    def title(self) -> str:
        return f"{self.table.path} (the held-out part)" if self.held_out else self.table.path

    def __len__(self) -> int:
        return len(self.table.rows)

    def texts(self) -> Iterator[str]:
        """All that a model must read or write."""
        written = self.labels if self.labels_are_texts and self.labels else ()
        for cell in itertools.chain(*self.inputs.values(), written):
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
        labels = self.labels and picked(self.labels)
        return dataclasses.replace(self, table=table, inputs=inputs, labels=labels, extras=extras)

    @property
    def strata(self) -> list[Any]:
        """Rows with equal values are split evenly."""
        return self.extras.get("class") or [0] * len(self)

    def joined(self, others: Sequence["Records"], title: str) -> "Records":
        """With the rows of other files. Their cells are put under this one's columns, by name."""
        parts = [self, *others]
        rows = []
        for part in parts:
            require(
                (part.inputs.keys(), part.extras.keys()) == (self.inputs.keys(), self.extras.keys()),
                f"{part.title} holds another kind of rows than {self.title}, so they cannot be trained on together.",
            )
            keys = list(map(key, part.table.names))
            columns = [keys.index(name) if name in keys else None for name in map(key, self.table.names)]
            rows += [["" if n is None else row[n] for n in columns] for row in part.table.rows]
        lines = [f"{line} of {part.table.path}" for part in parts for line in part.table.lines]
        return dataclasses.replace(
            self,
            table=dataclasses.replace(self.table, path=title, rows=rows, lines=lines),
            inputs={name: [x for part in parts for x in part.inputs[name]] for name in self.inputs},
            labels=[x for part in parts for x in part.labels or ()],
            extras={name: [x for part in parts for x in part.extras[name]] for name in self.extras},
        )

    def split(self, held: Any) -> tuple["Records", "Records"]:
        """The other rows, and these."""
        rest = np.setdiff1d(np.arange(len(self)), held)
        return self.select(rest), dataclasses.replace(self.select(sorted(held)), held_out=True)

    def announce(self) -> "Records":
        roles = ", ".join(f"{role}: {name}" for role, name in self.columns.items())
        notes = ", ".join(self.table.notes)
        found = f"Read {self.table.path}: {counted(len(self), 'row')} ({notes})"
        log.info(f"{found}; {roles}." if roles else f"{found}.")
        if self.table.skipped:
            # A row to predict that is left out has no output row.
            level = logging.WARNING if self.labels is None or "annotation" in self.table.skipped[0] else logging.INFO
            log.log(level, f"{self.table.path}: skipped {', '.join(self.table.skipped)}.")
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


def earlier_columns(table: Table, wanted: Wanted, role: str) -> list[str]:
    """The names of the several columns that had this role in earlier data, if this table has them all."""
    names = split_list(wanted.columns.get(role, ""))
    return names if set(map(key, names)) <= set(map(key, table.names)) else []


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


_ROLES = {"text": "text", "text_pair": "second text", "label": "label", "option": "options"}


def require_columns(table: Table, found: Mapping[str, Any], candidates: Mapping[str, list[int]] | None = None) -> None:
    """Names every role that has no column, and the setting for it only where a column is left to name."""
    missing = [role for role, column in found.items() if column is None]
    if not missing:
        return
    columns = f"Its columns: {listing(table.names, 20)}."
    if len(table.names) < len(found):
        lacking = "labels" if missing[-1] == "label" else f"the {_ROLES[missing[-1]]}"
        raise XLNetError(f"{table.path} has no column of {lacking}. {columns}")
    questions = []
    for role in missing:
        setting = "option_columns" if role == "option" else f"{role}_column"
        choices = [table.names[n] for n in (candidates or {}).get(role, ())]
        hint = f" (perhaps {' or '.join(choices[:8])})" if choices else ""
        questions.append(f"Which column holds the {_ROLES[role]}? Name it with `{setting}=`{hint}.")
    raise XLNetError(f"{table.path}: {' '.join(questions)} {columns}")


def _looks(table: Table, column: int) -> str:
    """What a column seems to hold: "text", "label", "number" or "other"."""
    if key(table.names[column]) == "id":
        return "other"
    sample = [row[column] for row in table.rows[:: max(1, len(table.rows) // 2000)]]
    if any(cell and not isinstance(cell, str) for cell in sample):
        return (
            "label"
            if all(not cell or isinstance(as_label(cell), str) or is_flat_list(as_label(cell)) for cell in sample)
            else "other"
        )
    cells = [cell.strip() for cell in sample if cell and cell.strip()]
    distinct = len(set(map(key, cells)))
    is_stray = bool(table.header and not table.header[column]) and 2 * len(cells) < len(sample)
    if not cells or is_stray:
        return "other"
    if all(map(tables.is_number, cells)):
        counts_up = distinct == len(cells) > 2 and all(cell.isdecimal() for cell in cells)
        if counts_up:
            return "other"
        return "label" if distinct * 2 <= len(cells) else "number"
    wordy = sum(bool(re.search(r"\S\s+\S|[\u2e80-\u9fff]{4}", cell)) for cell in cells) * 2 > len(cells)
    if wordy and (distinct * 2 > len(cells) or sum(map(len, cells)) > 25 * len(cells)):
        return "text"
    return "label" if distinct < len(cells) or len(cells) < 5 else "other"


def group_column(table: Table, options: TableOptions) -> int | None:
    """None where the table lacks it, as one to evaluate or to predict may."""
    with contextlib.suppress(XLNetError):
        return find_column(table, options.group_column, "group_column") if options.group_column else None
    return None


def choose_columns(
    table: Table, options: TableOptions, wanted: Wanted, reserved: Sequence[int | None] = ()
) -> dict[str, int]:
    """The column for each role. Those `reserved` for something else are never guessed at."""
    reserved = [*reserved, group_column(table, options)]
    keys, labelled, pair = [key(name) for name in table.names], wanted.labelled, wanted.pair
    roles = ("text", "text_pair", "label") if labelled else ("text", "text_pair")
    chosen = {role: n for role in roles if (n := pick_column(table, role, options, wanted)) is not None}
    require(len(set(chosen.values())) == len(chosen), f"{table.path}: one column is named for two purposes.")

    def free(names: Any = None, looks: tuple[str, ...] = ()) -> list[int]:
        columns = [n for n in range(len(keys)) if n not in (*chosen.values(), *reserved)]
        return [n for n in columns if (keys[n] in names if names else _looks(table, n) in looks)]

    candidates: dict[str, list[int]] = {}

    def choose(role: str, columns: list[int]) -> None:
        candidates[role] = columns
        if len(columns) == 1:
            chosen[role] = columns[0]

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
            choose("text", texts)
    if pair and "text_pair" not in chosen:
        choose("text_pair", free(looks=("text",)))
    require(
        pair is not False or "text_pair" not in chosen,
        f"{table.path} has pairs of texts, but single ones are needed. Name one, with `text_column=`.",
    )
    if labelled and "label" not in chosen:
        others = [n for n in range(len(keys)) if n not in (*chosen.values(), *reserved)]
        labels = free(tables.LABEL_NAMES) or free(tables.WEAKER_LABEL_NAMES)
        if not labels and len(others) == 1:
            labels = others
        choose("label", labels or free(looks=("label", "number")))
    needed = {role: chosen.get(role) for role in roles if role in chosen or role in candidates}
    require_columns(table, needed, candidates)
    return {role: chosen[role] for role in needed}


def texts_of(table: Table, column: int) -> list[str]:
    """A list or an object is never taken for a text. One that was written into a cell may be meant as one."""
    cells, name = table.column(column), table.names[column]
    for n, cell in enumerate(cells):
        if not isinstance(cell, str):
            raise XLNetError(f"{table.where(n)}: {name} is {described(cell)}, where a text is needed.")
    if empty := sum(not cell.strip() for cell in cells):
        require(empty < len(cells), f"{table.path}: {name} is empty in every row.")
        table.notes.append(counted(empty, "empty text"))
    structures = [x for x in map(parsed, cells[:200]) if not isinstance(x, str)]
    if 2 * len(structures) > len(cells[:200]):
        log.warning(f"{table.path}: the texts in {name} look like data, not prose. One is {described(structures[0])}.")
    return cells


def as_label(cell: Any) -> Any:
    """A text, or a list of them, from the ways in which tools write labels. Any other structure stays as it is."""
    cell = parsed(cell)
    if isinstance(cell, dict) and list(cell) == ["choices"]:  # Label Studio's
        return cell["choices"]
    if isinstance(cell, dict) and cell and all(isinstance(x, str) and label_key(x) in MARKS for x in cell.values()):
        return [label for label, mark in cell.items() if MARKS[label_key(mark)]]  # spaCy's categories
    return cell


def _labels_of(table: Table, column: int) -> list[Any]:
    """A list of one label becomes that label."""
    labels = table.column(column)
    for n, cell in enumerate(labels):
        if isinstance(cell, str) and not cell.startswith(("[", "{")):
            continue
        label = as_label(cell)
        if not (isinstance(label, str) or is_flat_list(label)):
            hint = ' For spans, pass `task_type="tagging"`.' if spans.parse(label) else ""
            raise XLNetError(f"{table.where(n)}: {table.names[column]} is {described(label)}, not a label.{hint}")
        labels[n] = label[0] if isinstance(label, list) and len(label) == 1 else label
    return labels


def name_labels(found: Records, options: TableOptions, wanted: Wanted) -> None:
    """Puts names in place of integer labels: the user's, the file's own, or those of earlier data."""
    names = options.label_names or found.table.label_names.get(found.columns.get("label", "")) or wanted.label_names
    if not names or found.labels is None:
        return
    require(len(set(map(label_key, names))) == len(names), f"The label names hold one twice: {listing(names, 20)}.")
    by_number = {str(n): name for n, name in enumerate(names)}

    def named(row: int, label: str) -> str:
        number = label_key(label)
        require(
            number in by_number or not number.isdecimal(),
            f"{found.table.where(row)}: the label {label} has no name. There are {len(names)}, which count from 0.",
            "label_names",
        )
        return by_number.get(number, label)

    found.labels = [
        [named(n, x) for x in row] if isinstance(row, list) else named(n, row) for n, row in enumerate(found.labels)
    ]
    found.label_names = tuple(names)


def from_columns(table: Table, columns: dict[str, int], labels_are_texts: bool = False) -> Records:
    inputs = {role: texts_of(table, n) for role, n in columns.items() if role != "label"}
    read_labels = texts_of if labels_are_texts else _labels_of
    labels = read_labels(table, columns["label"]) if "label" in columns else None
    names = {role: table.names[n] for role, n in columns.items()}
    return Records(table, inputs, labels, names, labels_are_texts=labels_are_texts).announce()


def read_records(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = read_table(source, options, wanted.labelled, wanted.columns.values())
    found = from_columns(table, choose_columns(table, options, wanted))
    name_labels(found, options, wanted)
    return found
