"""The shapes of a run's batches, which are few where XLA compiles each, and fitting a step's sequences into one."""

import bisect
import heapq
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.model.packing import most_in_a_row

_WORTHWHILE = 0.05  # the share of the work that packing must save


class Shape(NamedTuple):
    """Of one micro-batch. With fewer rows than it has sequences, some of them share a row."""

    rows: int
    width: int


def _places(sizes: list[int], shape: Shape) -> list[tuple[int, int, int]] | None:
    """(sequence, row, start) for one micro-batch. The longest goes first, always into the emptiest row."""
    rows, most, places = [(0, row, 0) for row in range(shape.rows)], most_in_a_row(len(sizes), shape.rows), []
    for n in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        used, row, held = heapq.heappop(rows)
        if used + sizes[n] > shape.width:
            return None
        places.append((n, row, used))
        if held + 1 < most:
            heapq.heappush(rows, (used + sizes[n], row, held + 1))
    return places


def pack(lengths: np.ndarray, shape: Shape) -> np.ndarray | None:
    """From lengths, [parts, sequences], each sequence's start in each row, or -1. None if they do not fit."""
    starts = np.full((*lengths.shape, shape.rows), -1, np.int32)
    for part, sizes in enumerate(lengths.tolist()):
        if (places := _places(sizes, shape)) is None:
            return None
        sequence, row, start = zip(*places, strict=True)
        starts[part, sequence, row] = start
    return starts


def _packed_rows(lengths: np.ndarray, width: int) -> int:
    def fits(rows: int) -> bool:
        return all(_places(sizes, Shape(rows, width)) for sizes in lengths.tolist())

    least = -(-int(lengths.sum(axis=1).max()) // width)
    return bisect.bisect_left(range(lengths.shape[1]), True, max(least, 1), key=fits)


class Compiling(NamedTuple):
    """What it costs, where each shape is compiled when it is first met."""

    tokens: float  # that could be trained on in the time
    most_shapes: int
    run_steps: int


def _options(steps: np.ndarray, rows_needed: Callable, cost: Callable) -> dict[Shape, np.ndarray]:
    """Likely shapes, with what each step costs in each."""
    longest = steps.max(axis=(1, 2))
    options: dict[Shape, np.ndarray] = {}
    for width in sorted({round_up(x) for x in np.percentile(longest, [25, 50, 75, 90, 97, 100], method="higher")}):
        needed = np.array([rows_needed(step, width) if step.max() <= width else np.inf for step in steps])
        for shape in (Shape(int(rows), width) for rows in np.unique(needed[needed < np.inf])):
            options[shape] = np.where(needed <= shape.rows, cost(shape), np.inf)
    return options


def _choose_few(
    options: dict[Shape, np.ndarray], last: Shape, cost: Callable, compiling: Compiling
) -> tuple[list[Shape], float]:
    """Beside the `last` resort, which holds any step, only shapes that save more than it takes to compile them."""
    chosen = [last]
    costs = np.full(len(next(iter(options.values()))), cost(last))
    while len(chosen) < compiling.most_shapes:
        best = min(options, key=lambda shape: np.minimum(costs, options[shape]).sum())
        if (costs - np.minimum(costs, options[best])).mean() * compiling.run_steps <= compiling.tokens:
            break
        chosen.append(best)
        costs = np.minimum(costs, options[best])
    return sorted(chosen, key=cost), costs.mean() * compiling.run_steps + len(chosen) * compiling.tokens


def _all_shapes(rows: range, longest: int) -> list[Shape]:
    """With widths that are at most 6% apart, since kernels are set up for each shape even without XLA."""
    widths = {min(math.ceil(4 * 1.06**n), longest) for n in range(math.ceil(math.log(longest, 1.06)) + 1)}
    return [Shape(count, width) for count in rows for width in sorted(widths)]


def first_fit(lengths: np.ndarray, shapes: list[Shape], packs: bool) -> tuple[Shape, np.ndarray | None]:
    """The first shape that holds a step's sequences, [parts, sequences]; and their starts, if they are packed."""
    longest = lengths.max()
    tokens = lengths.sum(axis=1).max()
    for shape in (shape for shape in shapes if shape.width >= longest):
        if not packs:
            return shape, None
        if shape.rows * shape.width >= tokens and (starts := pack(lengths, shape)) is not None:
            return shape, starts
    raise ValueError(f"No shape holds sequences of lengths {lengths}.")


def round_up(width: int) -> int:
    return -(-int(width) // 8) * 8


def cost(rows: Any, width: Any, d_model: int) -> Any:
    """Of reading a batch, in tokens. The second term is attention."""
    return rows * width * (1 + width / (2 * d_model))


def plan(
    steps: np.ndarray, longest: int, d_model: int, may_pack: bool, compiling: Compiling | None = None
) -> tuple[list[Shape], bool]:
    """From a sample of lengths, [steps, parts, sequences]: the shapes to try in order, and whether to pack."""
    count = steps.shape[2]

    def cost_of(shape: Shape) -> float:
        return cost(shape.rows, shape.width, d_model)

    def choose(packs: bool) -> tuple[list[Shape], float]:
        if compiling:
            options = _options(steps, _packed_rows if packs else lambda *_: count, cost_of)
            return _choose_few(options, Shape(count, round_up(longest)), cost_of, compiling)
        shapes = sorted(_all_shapes(range(1 if packs else count, count + 1), round_up(longest)), key=cost_of)
        return shapes, sum(cost_of(first_fit(step, shapes, packs)[0]) for step in steps)

    padded, padded_cost = choose(packs=False)
    packed, packed_cost = choose(packs=True) if may_pack else (padded, padded_cost)
    packs = bool(packed_cost < padded_cost * (1 - _WORTHWHILE))
    return packed if packs else padded, packs
