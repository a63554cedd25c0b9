"""Texts with any number of labels each."""

import re

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers.cells import described, is_flat_list
from xlnet_tf.data.readers.columns import Wanted, choose_columns, earlier_columns, find_column
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import MARKS, as_label, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, from_columns, name_labels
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


def _listed(table: Table, column: int, wanted: Wanted) -> tuple[list[list[str]], int]:
    """Each row's labels. Where the cells are vectors of 0 and 1, they are positions; and the vectors' size follows."""
    lists = []
    for n, cell in enumerate(map(as_label, table.column(column))):
        if not (isinstance(cell, str) or is_flat_list(cell)):
            require(False, f"{table.where(n)}: {table.names[column]} is {described(cell)}, not labels.")
        lists.append(_split(cell))
    vectors = [[MARKS.get(label_key(mark)) for label in labels for mark in label.split()] for labels in lists]
    size = max(map(len, vectors))
    are_vectors = size > 1 and all(len(vector) in (0, size) and None not in vector for vector in vectors)
    if not are_vectors or (wanted.labels and len(wanted.label_names) != size):
        return lists, 0
    return [[str(n) for n, mark in enumerate(vector) if mark] for vector in vectors], size


def read_label_lists(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """The labels are listed in one column, or `label_column` names a column of 0 and 1 for each."""
    several = split_list(options.label_column or wanted.columns.get("labels", ""))
    table = read_table(source, options, wanted.labelled, [*wanted.columns.values(), *several])
    names = marked_columns(table, options, wanted) if wanted.labelled else []
    marked = [find_column(table, name, "label_column") for name in names]
    columns = choose_columns(table, options, wanted._replace(labelled=wanted.labelled and not marked), marked)
    label = columns.pop("label", None)
    found = from_columns(table, columns)
    found.labels_are_lists = True
    if label is not None:
        found.columns["label"] = table.names[label]
        found.labels, size = _listed(table, label, wanted)
        blank = [n for n, cell in enumerate(table.column(label)) if size and not _split(as_label(cell))]
        found = found.without(blank, f"with nothing in {table.names[label]}")
        name_labels(found, options, wanted._replace(label_names=wanted.label_names or tuple(map(str, range(size)))))
    elif marked:
        found.columns["labels"] = join_list(table.names[column] for column in marked)
        found.labels = [[] for _ in table.rows]
        for n, row in enumerate(table.rows):
            for column in marked:
                mark = MARKS.get(label_key(str(row[column])))
                require(mark is not None, f"{table.where(n)}: {table.names[column]} is {row[column]!r}, not 0 or 1.")
                if mark:
                    found.labels[n].append(table.names[column])
    return found.announce()
