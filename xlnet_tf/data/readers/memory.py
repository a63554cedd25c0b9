"""Tables in memory: pandas and its kin, Hugging Face datasets, dicts of columns and lists of dicts.

None of those libraries is imported. Each is known by its methods.
"""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.errors import XLNetError, listing, require


@dataclass(frozen=True)
class Columns:
    """Values of JSON's types. A missing one is None."""

    title: str  # for messages, in place of a path
    values: dict[str, list[Any]]
    index: Sequence[Any]  # what the caller knows each row by
    label_names: dict[str, list[str]]  # for the columns whose integers have names

    def __str__(self) -> str:
        return self.title

    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self.values, row, strict=True)) for row in zip(*self.values.values(), strict=True)]


Input = str | Columns


def is_table(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    return isinstance(data, Mapping) or any(hasattr(type(data), name) for name in ("columns", "column_names"))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _from_rows(title: str, rows: list[Any]) -> dict[Any, Any]:
    for n, row in enumerate(rows):
        require(isinstance(row, Mapping), f"{title}, row {n}: it is a {type(row).__name__}, where a dict is needed.")
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def _columns_of(title: str, data: Any) -> Mapping[Any, Any]:
    if isinstance(data, Mapping):
        splits = [name for name, value in data.items() if hasattr(value, "column_names")]
        require(not splits, f"{title} holds the splits {listing(splits)}. Give one of them, as in data['train'].")
        return data
    if hasattr(data, "to_pydict"):  # Arrow
        return data.to_pydict()
    if hasattr(data, "column_names") and hasattr(data, "__len__"):  # Hugging Face
        return data.to_dict()
    if hasattr(data, "columns"):  # pandas, Polars
        names = list(data.columns)
        require(len(set(names)) == len(names), f"{title} has two columns of one name: {listing(names, 20)}.")
        return {name: data[name] for name in names}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, Iterable):
        return _from_rows(title, list(data))
    raise XLNetError(
        f"{title} is a {type(data).__name__}. Give a path, a DataFrame, a dict of columns or a list of dicts."
    )


def class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """From a Hugging Face dataset's features, as JSON: each ClassLabel's names, also inside a list."""
    found = {}
    for column, feature in features.items():
        while isinstance(feature, list) or "feature" in feature:
            feature = feature[0] if isinstance(feature, list) else feature["feature"]
        if isinstance(feature.get("names"), list):
            found[column] = feature["names"]
    return found


def as_input(title: str, data: Any) -> Input:
    if isinstance(data, str | os.PathLike):
        return os.path.expanduser(data)
    values = {}
    for name, column in _columns_of(title, data).items():
        is_column = isinstance(column, Iterable) and not isinstance(column, str | bytes)
        require(is_column, f"{title}: {name} must be a list, with a value for each row.")
        values[str(name)] = [_plain(cell) for cell in (column.values() if isinstance(column, Mapping) else column)]
    features = data.features.to_dict() if hasattr(data, "column_names") and hasattr(data, "features") else {}
    lengths = {name: len(column) for name, column in values.items()}
    require(len(set(lengths.values())) <= 1, f"{title} has columns of different lengths: {lengths}.")
    require(any(lengths.values()), f"{title} is empty.")
    return Columns(title, values, row_index(data) or range(max(lengths.values())), class_names(features))


def row_index(data: Any) -> list[Any] | None:
    """pandas' labels for the rows."""
    return list(data.index) if hasattr(data, "iloc") else None
