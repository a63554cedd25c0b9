"""Texts with any number of labels each."""

import dataclasses
import re

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import (
    Records,
    Wanted,
    as_label,
    choose_columns,
    find_column,
    from_columns,
    name_labels,
    read_records,
)
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import require


def _split(cell: str | list[str]) -> list[str]:
    """From `a,b`, `a; b`, `a|b`, a JSON list, or a Python or NumPy list as pandas writes it."""
    if isinstance(cell, str) and (listed := re.fullmatch(r"\s*\[(.*)\]\s*", cell, re.DOTALL)):
        quoted = [match[2] for match in re.finditer(r"(['\"])(.*?)\1", listed[1])]
        cell = quoted or listed[1].split("," if "," in listed[1] else None)
    elif isinstance(cell, str):
        cell = re.split(r"[,;|，；、]", cell)
    return [label for label in cell if label.strip()]


def read_label_lists(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """The labels are listed in one column, or `label_column` names a column of 0 and 1 for each."""
    if not (wanted.labelled and "," in (options.label_column or "")):
        table = read_table(source, options, wanted.labelled, wanted.columns.values())
        columns = choose_columns(table, options, wanted)
        found = from_columns(table, columns)
        if found.labels is not None:
            found.labels = [_split(as_label(cell)) for cell in table.column(columns["label"])]
            name_labels(found, options, wanted)
        return found
    found = read_records(source, dataclasses.replace(options, label_column=None), wanted._replace(labelled=False))
    table = found.table
    marked = [find_column(table, name.strip(), "label_column") for name in str(options.label_column).split(",")]
    found.labels = [[] for _ in table.rows]
    for n, row in enumerate(table.rows):
        for column in marked:
            mark = MARKS.get(label_key(str(row[column])))
            require(mark is not None, f"{table.where(n)}: {table.names[column]} is {row[column]!r}, not 0 or 1.")
            if mark:
                found.labels[n].append(table.names[column])
    return found
