"""Finding columns by the names or numbers that a user or a model gives."""

import collections
import contextlib
import itertools
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, listing, require

_NUMBERED = re.compile(r"(?!column_)(.+)[\dabc]")


class Wanted(NamedTuple):
    """What a reader should find."""

    labelled: bool
    pair: bool | None = None  # whether there must be two texts; None takes what the data has
    columns: Mapping[str, str] = MappingProxyType({})  # the names that each role's columns had in earlier data
    labels: Sequence[str] = ()  # the classes, where earlier data has settled them
    label_names: Sequence[str] = ()  # what that data's integers were called
    skipped: Sequence[str] = ()  # and the labels that marked its rows as having none
    is_later_file: bool = False  # that data is the same run's, so the user's settings were written for it


def columns_called(table: Table, name: str) -> list[int]:
    """Case and spacing count only where they tell two columns apart."""
    exact = [n for n, title in enumerate(table.names) if title == name]
    return exact or [n for n, title in enumerate(table.names) if key(title) == key(name)]


def find_column(table: Table, name: str, setting: str) -> int:
    """Returns the column with this name, or with this number counted from 1."""
    matches = columns_called(table, name)
    require(len(matches) < 2, f"{table.path} has {len(matches)} columns named {name!r}. Give `{setting}=` a number.")
    if not matches and name.isdecimal() and 1 <= int(name) <= len(table.names):
        return int(name) - 1
    hint = "" if table.header else " If its first row names them, pass `header=True`."
    require(
        matches,
        f"{table.path} has no column {name!r} (`{setting}=`). Its columns, counted from 1: {listing(table.names, 20)}."
        + hint,
    )
    return matches[0]


def listed_names(table: Table, names: str | Sequence[str]) -> list[str]:
    """Splits a setting's value at its commas, unless it is one column's name."""
    if not isinstance(names, str):
        return list(names)
    return [names] if columns_called(table, names) else split_list(names)


def remembered_columns(table: Table, names: str) -> list[int]:
    """Returns the columns that `names_of` once named, or none if the table lacks one of them."""
    listed = listed_names(table, names)
    columns = [n for name in dict.fromkeys(listed) for n in columns_called(table, name)]
    return columns if len(columns) == len(listed) else []


def numbered_columns(table: Table) -> list[list[int]]:
    """Returns each set of columns whose names differ only in a last digit or letter, as `sent1` and `sent2` do."""
    sets = collections.defaultdict(list)
    for name, column in sorted(zip(table.keys, itertools.count())):
        if match := _NUMBERED.fullmatch(name):
            sets[match[1]].append(column)
    return [columns for columns in sets.values() if len(columns) > 1]


def names_of(table: Table, columns: Sequence[int]) -> str:
    names = [table.names[n] for n in columns]
    return names[0] if len(names) == 1 else join_list(names)


def group_column(table: Table, options: TableOptions) -> int | None:
    """Returns None where the table lacks it, as one to evaluate or to predict may."""
    with contextlib.suppress(XLNetError):
        return find_column(table, options.group_column, "group_column") if options.group_column else None
    return None
