"""Texts with any number of labels each."""

import re

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import (
    Records,
    Wanted,
    as_label,
    choose_columns,
    earlier_columns,
    find_column,
    from_columns,
    name_labels,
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


def marked_columns(table: Table, options: TableOptions, wanted: Wanted) -> list[str]:
    """The names of the columns of 0 and 1, where there is one for each label."""
    if not options.label_column:
        return earlier_columns(table, wanted, "labels")
    names = split_list(options.label_column)
    return names if len(names) > 1 and options.label_column not in table.names else []


def read_label_lists(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """The labels are listed in one column, or `label_column` names a column of 0 and 1 for each."""
    several = split_list(options.label_column or wanted.columns.get("labels", ""))
    table = read_table(source, options, wanted.labelled and len(several) < 2, [*wanted.columns.values(), *several])
    names = marked_columns(table, options, wanted) if wanted.labelled else []
    if not names:
        columns = choose_columns(table, options, wanted)
        found = from_columns(table, columns)
        if found.labels is not None:
            found.labels = [_split(as_label(cell)) for cell in table.column(columns["label"])]
            name_labels(found, options, wanted)
        return found
    marked = [find_column(table, name, "label_column") for name in names]
    found = from_columns(table, choose_columns(table, options, wanted._replace(labelled=False), reserved=marked))
    found.columns["labels"] = join_list(table.names[column] for column in marked)
    found.labels = [[] for _ in table.rows]
    for n, row in enumerate(table.rows):
        for column in marked:
            mark = MARKS.get(label_key(str(row[column])))
            require(mark is not None, f"{table.where(n)}: {table.names[column]} is {row[column]!r}, not 0 or 1.")
            if mark:
                found.labels[n].append(table.names[column])
    return found
