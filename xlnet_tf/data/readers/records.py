"""Rows to learn from or to label, made from a table's columns."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import split_list
from xlnet_tf.data.readers import spans
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.columns import Wanted, choose_columns
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import as_label, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)


@dataclass
class Records:
    """Rows to learn from or to label."""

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
        for cell in itertools.chain(*self.inputs.values(), written):
            yield cell if isinstance(cell, str) else " ".join(cell)

    def text(self, row: int) -> str:
        """All of a row's inputs, for showing it."""
        return " ‖ ".join(x[row] if isinstance(x[row], str) else " ".join(x[row]) for x in self.inputs.values())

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

    def without(self, rows: Sequence[int], reason: str) -> "Records":
        table = self.table.without(rows, reason)
        return dataclasses.replace(self.select(np.delete(np.arange(len(self)), rows)), table=table) if rows else self

    def announce(self) -> "Records":
        """Accounts for every column and every row."""
        table = self.table
        if table.is_later_part:
            return self
        used = {name for names in self.columns.values() for name in (names, *split_list(names))}
        left = [name for n, name in enumerate(table.names) if name not in used and n not in table.parents]
        roles = [", ".join(f"{role}: {name}" for role, name in self.columns.items())] if self.columns else []
        if left and self.columns:
            roles.append(f"left out: {listing(left, 20)}")
        log.info(
            "; ".join([f"Read {table.path}: {counted(len(self), 'row')} ({', '.join(table.notes)})", *roles]) + "."
        )
        if table.skipped:
            reasons = "; ".join(f"{counted(rows, 'row')} {reason}" for rows, reason in table.skipped)
            log.warning(f"{table.path}: skipped {reasons}.")
        return self


def texts_of(table: Table, column: int) -> list[str]:
    """A list or an object that was written into a cell may be meant as a text."""
    cells = table.texts(column)
    name = table.names[column]
    if table.is_later_part:
        return cells
    if empty := sum(not cell.strip() for cell in cells):
        require(empty < len(cells), f"{table.path}: {name} is empty in every row.")
        table.notes.append(counted(empty, "empty text"))
    structures = [x for x in map(parsed, cells[:200]) if not isinstance(x, str)]
    if 2 * len(structures) > len(cells[:200]):
        log.warning(f"{table.path}: the texts in {name} look like data, not prose. One is {described(structures[0])}.")
    return cells


def labelled_rows(table: Table, column: int) -> Table:
    is_empty = (not (cell.strip() if isinstance(cell, str) else cell) for cell in table.column(column))
    return table.without([n for n, empty in enumerate(is_empty) if empty], f"with nothing in {table.names[column]}")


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
    """Rows that are not labelled yet are skipped."""
    labels = None
    if "label" in columns:
        table = labelled_rows(table, columns["label"])
        labels = (texts_of if labels_are_texts else _labels_of)(table, columns["label"])
    inputs = {role: texts_of(table, n) for role, n in columns.items() if role != "label"}
    names = {role: table.names[n] for role, n in columns.items()}
    return Records(table, inputs, labels, names, labels_are_texts=labels_are_texts)


def read_records(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = read_table(source, options, wanted.labelled, wanted.columns.values())
    found = from_columns(table, choose_columns(table, options, wanted))
    name_labels(found, options, wanted)
    if marks := set(map(label_key, options.skip_labels or wanted.skipped)):
        marked = [n for n, label in enumerate(found.labels or ()) if label_key(str(label)) in marks]
        found = found.without(marked, "with one of the `skip_labels=`")
    return found.announce()
