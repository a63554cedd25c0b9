"""Rows to learn from or to label, made from a table's columns."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import spans
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.columns import Wanted, columns_called, listed_names, names_of
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import as_label, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.resolver import resolve_texts
from xlnet_tf.data.readers.roles import LABEL, SECOND_TEXT, TEXT, Reading, Role, header_names
from xlnet_tf.data.readers.tables import PLAIN_TABLES, Table, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)

ROLES = (TEXT, SECOND_TEXT, LABEL)


def _as_text(cell: str | list[str]) -> str:
    return cell if isinstance(cell, str) else " ".join(cell)


@dataclass
class Records:
    """Rows to learn from or to label."""

    noun: ClassVar[str] = "row"
    table: Table
    inputs: dict[str, list[Any]]  # named as in the task's serving signature
    labels: list[Any] | None
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the header name behind each role
    held_out: bool = False
    labels_are_texts: bool = False
    labels_are_lists: bool = False
    extras: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # more about each row, for one task
    label_names: Sequence[str] = ()  # in order, where the labels were integers

    @property
    def title(self) -> str:
        if self.table.is_later_part:
            return f"{self.table.where(0)} and on"
        return f"{self.table.path} (the held-out part)" if self.held_out else self.table.path

    def __len__(self) -> int:
        return len(self.table.rows)

    def texts(self) -> Iterator[str]:
        """All that a model must read or write."""
        written = self.labels if self.labels_are_texts and self.labels else ()
        return map(_as_text, itertools.chain(*self.inputs.values(), written))

    def text(self, row: int) -> str:
        """All of a row's inputs, for showing it."""
        return " ‖ ".join(_as_text(x[row]) for x in self.inputs.values())

    def select(self, indices: Any) -> "Records":
        def picked(values: list) -> list:
            return [values[n] for n in indices]

        table = self.table.select(indices)
        inputs = {name: picked(values) for name, values in self.inputs.items()}
        extras = {name: picked(values) for name, values in self.extras.items()}
        labels = self.labels and picked(self.labels)
        return dataclasses.replace(self, table=table, inputs=inputs, labels=labels, extras=extras)

    def label_counts(self) -> collections.Counter[str]:
        """Counts each label under its `label_key`, whether a row has one or a list of them."""
        spellings = collections.Counter[str]()
        for labels in self.labels or ():
            spellings.update(labels if isinstance(labels, list) else [labels])
        counts = collections.Counter[str]()
        for label, count in spellings.items():
            counts[label_key(str(label))] += count
        return counts

    @property
    def strata(self) -> list[Any]:
        """Rows with equal values are split evenly."""
        return self.extras.get("class") or [0] * len(self)

    def _contents(self) -> tuple[Any, ...]:
        return self.inputs.keys(), self.extras.keys(), self.labels is None

    def joined(self, others: Sequence["Records"], title: str) -> "Records":
        """With the rows of other files. Their cells are put under this one's columns, by name."""
        parts = [self, *others]
        names = list(map(key, self.table.names))
        rows = []
        lines = []
        for part in parts:
            require(
                part._contents() == self._contents(),
                f"{part.title} holds another kind of rows than {self.title}, so they cannot be trained on together.",
            )
            own_names = list(map(key, part.table.names))
            for row, line in zip(part.table.rows, part.table.lines, strict=True):
                cells = dict(zip(own_names, row, strict=True))
                rows.append([cells.get(name, "") for name in names])
                lines.append(f"{line} of {part.table.path}")
        return dataclasses.replace(
            self,
            table=dataclasses.replace(self.table, path=title, rows=rows, lines=lines),
            inputs=_concatenated([part.inputs for part in parts]),
            labels=self.labels and [label for part in parts for label in part.labels or ()],
            extras=_concatenated([part.extras for part in parts]),
        )

    def split(self, held: Any) -> tuple["Records", "Records"]:
        """The other rows, and these."""
        rest = np.setdiff1d(np.arange(len(self)), held)
        return self.select(rest), dataclasses.replace(self.select(sorted(held)), held_out=True)

    def without(self, rows: Sequence[int], reason: str) -> "Records":
        table = self.table.without(rows, reason)
        return dataclasses.replace(self.select(np.delete(np.arange(len(self)), rows)), table=table) if rows else self

    def announce(self) -> "Records":
        """Accounts for every column and every row."""
        table = self.table
        if table.is_later_part:
            return self
        names = [name for listed in self.columns.values() for name in listed_names(table, listed)]
        used = table.with_parts([n for name in names for n in columns_called(table, name)]) + table.parents
        left = [name for n, name in enumerate(table.names) if n not in used]
        roles = [", ".join(f"{role}: {name}" for role, name in self.columns.items())]
        if left:
            roles.append(f"left out: {listing(left, 20)}")
        log.info(
            "; ".join([f"Read {table.path}: {counted(len(self), self.noun)} ({', '.join(table.notes)})", *roles]) + "."
        )
        if table.skipped:
            reasons = "; ".join(f"{counted(rows, 'row')} {reason}" for rows, reason in table.skipped)
            log.warning(f"{table.path}: skipped {reasons}.")
        return self


def _concatenated(parts: list[dict[str, list[Any]]]) -> dict[str, list[Any]]:
    return {name: [value for part in parts for value in part[name]] for name in parts[0]}


def table_for(
    roles: Sequence[Role], source: Input | Table, options: TableOptions, wanted: Wanted, tagged: bool = False
) -> Table:
    return read_table(source, options, wanted.labelled, wanted.columns.values(), tagged, header_names(roles))


def texts_of(table: Table, columns: Reading) -> list[str]:
    """A list or an object that was written into a cell may be meant as a text."""
    cells = table.joined_texts(columns)
    name = names_of(table, columns)
    if table.is_later_part:
        return cells
    if empty := sum(not cell.strip() for cell in cells):
        require(empty < len(cells) or name in table.varying, f"{table.path}: {name} is empty in every row.")
        table.notes.append(counted(empty, "empty text"))
    structures = [x for x in map(parsed, cells[:200]) if not isinstance(x, str)]
    if 2 * len(structures) > len(cells[:200]):
        log.warning(f"{table.path}: the texts in {name} look like data, not prose. One is {described(structures[0])}.")
    return cells


def lists_of(table: Table, columns: Reading) -> list[list[str]]:
    """Returns each row's texts in these columns, whose cells are texts or lists of them."""
    lists: list[list[str]] = []
    for n, row in enumerate(table.rows):
        lists.append([])
        for column in columns:
            cell = parsed(row[column])
            texts = cell if is_flat_list(cell) else [row[column]]
            if not is_flat_list(texts):
                raise XLNetError(
                    f"{table.where(n)}: {table.names[column]} is {described(cell)}, not texts. {PLAIN_TABLES}"
                )
            lists[-1] += filter(str.strip, texts)
    return lists


def filled_rows(table: Table, columns: Reading) -> Table:
    """Leaves out the rows that have nothing in these columns, and counts them."""
    empty = [n for n, row in enumerate(table.rows) if all(str(row[x]).strip() in ("", "[]") for x in columns)]
    return table.without(empty, f"with nothing in {names_of(table, columns)}")


def _labels_of(table: Table, column: int) -> list[Any]:
    """A list of one label becomes that label."""
    labels = list(map(as_label, table.column(column)))
    for n, label in enumerate(labels):
        if not (isinstance(label, str) or is_flat_list(label)):
            hint = 'For spans, pass `task_type="tagging"`.' if spans.parse(label) else PLAIN_TABLES
            raise XLNetError(f"{table.where(n)}: {table.names[column]} is {described(label)}, not a label. {hint}")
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


def from_columns(
    table: Table,
    columns: Mapping[str, Reading],
    *,
    reads_labels: bool = True,
    labels_are_texts: bool = False,
) -> Records:
    """Reads the texts, and a label for each. Rows that are not labelled yet are skipped."""
    labels = None
    if reads_labels and "label" in columns:
        table = filled_rows(table, columns["label"])
        labels = texts_of(table, columns["label"]) if labels_are_texts else _labels_of(table, *columns["label"])
    texts = {role: texts_of(table, columns[role]) for role in ("text", "text_pair") if role in columns}
    names = {role: names_of(table, reading) for role, reading in columns.items()}
    return Records(table, texts, labels, names, labels_are_texts=labels_are_texts)


def read_texts_and_labels(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = table_for(ROLES, source, options, wanted)
    found = from_columns(table, resolve_texts(table, ROLES, options, wanted))
    name_labels(found, options, wanted)
    return found


def read_records(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    found = read_texts_and_labels(source, options, wanted)
    if marks := set(map(label_key, options.skip_labels or wanted.skipped)):
        marked = [n for n, label in enumerate(found.labels or ()) if label_key(str(label)) in marks]
        found = found.without(marked, "with one of the `skip_labels=`")
    return found.announce()
