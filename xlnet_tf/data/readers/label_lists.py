"""Texts with any number of labels each."""

import dataclasses
import re
from typing import Any

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import records
from xlnet_tf.data.readers.cells import MISSING, described, is_flat_list
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.labels import MARKS, as_label, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve_texts
from xlnet_tf.data.readers.roles import LABEL, SECOND_TEXT, TEXT, Reading
from xlnet_tf.data.readers.tables import Table, is_number
from xlnet_tf.errors import XLNetError, counted, require

LABELS = dataclasses.replace(LABEL, noun="labels", takes_several=True)
ROLES = (TEXT, SECOND_TEXT, LABELS)
Labels = list[str] | None  # None for a row that is not labelled yet


def _split(table: Table, row: int, column: int) -> list[str]:
    """From `a,b`, `a; b`, `a|b`, a JSON list, or a Python or NumPy list as pandas writes it."""
    cell = as_label(table.rows[row][column])
    if isinstance(cell, str) and (listed := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        quoted = [match[2] for match in re.finditer(r"(['\"])(.*?)\1", listed[1])]
        cell = quoted or listed[1].split("," if "," in listed[1] else None)
    elif isinstance(cell, str):
        cell = re.split(r"[,;|，；、]", cell)
    elif not is_flat_list(cell):
        raise XLNetError(f"{table.where(row)}: {table.names[column]} is {described(cell)}, not labels.")
    return list(filter(str.strip, cell))


def _as_positions(lists: list[list[str]], wanted: Wanted) -> tuple[list[Labels], int]:
    """Where the cells are vectors of 0 and 1, returns the positions of the ones, and the vectors' size."""
    vectors = [[MARKS.get(label_key(mark)) for mark in " ".join(labels).split()] for labels in lists]
    size = max(map(len, vectors))
    are_vectors = size > 1 and all(len(vector) in (0, size) and None not in vector for vector in vectors)
    if not are_vectors or (wanted.labels and len(wanted.label_names) != size):
        return list(lists), 0
    return [[str(n) for n, mark in enumerate(vector) if mark] if vector else None for vector in vectors], size


def _listed(table: Table, column: int, wanted: Wanted) -> tuple[list[Labels], int]:
    """An empty cell means no labels only where the file has no other way to say that, as an empty list would."""
    cells = list(map(as_label, table.column(column)))
    labels, size = _as_positions([_split(table, n, column) for n in range(len(cells))], wanted)
    has_lists = list in map(type, cells)
    return [None if x is MISSING or (has_lists and x == "") else y for x, y in zip(cells, labels, strict=True)], size


def _are_labels(values: set[str]) -> bool:
    """Two values may be yes and no in another language, and numbers may be probabilities."""
    return len(values) > 2 and values.isdisjoint(MARKS) and not any(map(is_number, values))


def _in_columns(table: Table, columns: Reading) -> list[Labels]:
    """Each column is one label's, with a mark in each row. Or else the columns hold a row's labels side by side."""
    cells: list[list[Any]] = [[label_key(str(row[n])) for n in columns] for row in table.rows]
    values = set().union(*cells) - {""}
    if _are_labels(values) or len({table.names[n] for n in columns}) == 1:
        return [[label for column in columns for label in _split(table, n, column)] for n in range(len(cells))]
    spells_out_no = False in map(MARKS.get, values)  # then a row of blanks is not labelled yet
    labels: list[Labels] = []
    for n, marks in enumerate(cells):
        for column, mark in zip(columns, marks, strict=True):
            require(mark in MARKS, f"{table.where(n)}: {table.names[column]} is {table.rows[n][column]!r}, not 0 or 1.")
        names = [table.names[column] for column, mark in zip(columns, marks, strict=True) if MARKS[mark]]
        labels.append(None if spells_out_no and not any(marks) else names)
    return labels


def read_label_lists(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = records.table_for(ROLES, source, options, wanted)
    columns = resolve_texts(table, ROLES, options, wanted)
    found = records.from_columns(table, columns, reads_labels=False)
    found.labels_are_lists = True
    if "label" not in columns:
        return found.announce()
    first, *more = columns["label"]
    labels, size = (_in_columns(table, columns["label"]), 0) if more else _listed(table, first, wanted)
    found.labels = labels
    if count := labels.count([]):
        table.notes.append(f"{counted(count, 'row')} with no label at all")
    missing = [n for n, row in enumerate(labels) if row is None]
    found = found.without(missing, f"with nothing in {found.columns['label']}")
    names = wanted.label_names or tuple(map(str, range(size)))
    records.name_labels(found, options, wanted._replace(label_names=names))
    return found.announce()
