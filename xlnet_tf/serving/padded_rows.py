"""A tagger's outputs as padded rows, in memory that follows the entities found and not the padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_MOST_CELLS = 2**20  # of an ordinary array


class PaddedRows(np.lib.mixins.NDArrayOperatorsMixin):
    """Is indexed like the padded array, but pads only the rows that are asked for."""

    ndim = 2

    def __init__(self, values: np.ndarray, counts: np.ndarray) -> None:
        self.values = values
        self.counts = counts
        self.starts = np.cumsum(counts) - counts
        self.shape = (len(counts), int(counts.max(initial=0)))
        self.dtype = values.dtype
        self._positions = np.arange(self.shape[1])

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        at = self._positions[tuple(columns)]
        starts, counts = (np.asarray(x[rows])[(..., *[None] * at.ndim)] for x in (self.starts, self.counts))
        found = self.values[np.minimum(starts + at, len(self.values) - 1)]
        return np.where(at < counts, found, np.array("" if self.dtype == object else 0, self.dtype))[()]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(function, method)(*(x[:] if isinstance(x, PaddedRows) else x for x in inputs), **options)

    def tolist(self) -> list[list[Any]]:
        return self[:].tolist()


def padded_rows(values: np.ndarray, counts: np.ndarray) -> Any:
    """From all rows' values, end to end. It is an ordinary array unless that would be large and mostly padding."""
    rows = PaddedRows(values, counts)
    return rows if np.prod(rows.shape) > max(_MOST_CELLS, 8 * len(values)) else rows[:]
