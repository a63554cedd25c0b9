"""The few shapes of a run's batches, since XLA compiles each, and fitting a step's sequences into one of them."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xlnet_tf.model.packing import most_in_a_row

_MOST_SHAPES = 3  # and one or two for the rare step that fits none
_WORTHWHILE = 0.05  # the share of the work that one more shape, or packing at all, must save


class Shape(NamedTuple):
    """Of one micro-batch. With fewer rows than it has sequences, some of them share a row."""

    rows: int
    width: int


def pack(lengths: np.ndarray, shape: Shape) -> np.ndarray | None:
    """Each sequence's start in each row, or -1, as [parts, sequences, rows]. None if they do not fit.

    `lengths` has a line for each micro-batch. The longest sequence goes first, always into the emptiest row.
    """
    starts, most = np.full((*lengths.shape, shape.rows), -1, np.int32), most_in_a_row(lengths.shape[1], shape.rows)
    for part, sizes in enumerate(lengths.tolist()):
        rows = [(0, row, 0) for row in range(shape.rows)]
        for n in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
            used, row, held = heapq.heappop(rows)
            if used + sizes[n] > shape.width:
                return None
            starts[part, n, row] = used
            if held + 1 < most:
                heapq.heappush(rows, (used + sizes[n], row, held + 1))
    return starts


def _packed_rows(lengths: np.ndarray, width: int) -> int:
    least = -(-int(lengths.sum(axis=1).max()) // width)
    return next(rows for rows in range(least, lengths.shape[1] + 1) if pack(lengths, Shape(rows, width)) is not None)


def _choose(steps: np.ndarray, rows_needed: Callable, cost: Callable) -> tuple[list[Shape], float]:
    """Greedily, the shapes in which these steps cost least, and that cost."""
    longest = steps.max(axis=(1, 2))
    options: dict[Shape, np.ndarray] = {}
    for width in sorted({round_up(x) for x in np.percentile(longest, [25, 50, 75, 90, 97, 100], method="higher")}):
        needed = np.array([rows_needed(step, width) if step.max() <= width else np.inf for step in steps])
        for shape in (Shape(int(rows), width) for rows in np.unique(needed[needed < np.inf])):
            options[shape] = np.where(needed <= shape.rows, cost(shape), np.inf)
    chosen, costs = list[Shape](), np.full(len(steps), np.inf)
    while len(chosen) < _MOST_SHAPES:
        best = min(options, key=lambda shape: np.minimum(costs, options[shape]).sum())
        if np.minimum(costs, options[best]).sum() > costs.sum() * (1 - _WORTHWHILE):
            break
        chosen, costs = [*chosen, best], np.minimum(costs, options[best])
    return sorted(chosen, key=cost), costs.sum()


def round_up(width: int) -> int:
    return -(-int(width) // 8) * 8


def plan(steps: np.ndarray, longest: int, d_model: int, may_pack: bool) -> tuple[list[Shape], bool]:
    """From a sample of lengths, [steps, parts, sequences]: the shapes to try in order, and whether to pack."""
    count = steps.shape[2]

    def cost(shape: Shape) -> float:
        return shape.rows * shape.width * (1 + shape.width / (2 * d_model))  # the second term is attention

    shapes, padded_cost = _choose(steps, lambda *_: count, cost)
    if may_pack:
        packed, packed_cost = _choose(steps, _packed_rows, cost)
        if packed_cost < padded_cost * (1 - _WORTHWHILE):
            roomy = min(count, 5 * packed[-1].rows // 4 + 1)
            return [*packed, Shape(roomy, round_up(longest)), Shape(count, round_up(longest))], True
    return [*shapes, Shape(count, round_up(longest))], False
