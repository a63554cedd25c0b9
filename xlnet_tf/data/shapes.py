"""The few shapes of a run's batches, since XLA compiles each, and fitting a step's sequences into one of them."""

import bisect
import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xlnet_tf.model.packing import most_in_a_row

_MOST_SHAPES = 3
_WORTHWHILE = 0.05  # the share of the work that one more shape, or packing at all, must save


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


def _choose(options: dict[Shape, np.ndarray], cost: Callable) -> tuple[list[Shape], float]:
    """Greedily, the shapes in which the steps cost least, and that cost."""
    chosen = list[Shape]()
    costs = np.full(len(next(iter(options.values()))), np.inf)
    while len(chosen) < _MOST_SHAPES:
        best = min(options, key=lambda shape: np.minimum(costs, options[shape]).sum())
        if np.minimum(costs, options[best]).sum() > costs.sum() * (1 - _WORTHWHILE):
            break
        chosen, costs = [*chosen, best], np.minimum(costs, options[best])
    return sorted(chosen, key=cost), costs.sum()


def round_up(width: int) -> int:
    return -(-int(width) // 8) * 8


def plan(
    steps: np.ndarray, longest: int, d_model: int, may_pack: bool, compiling: Compiling | None = None
) -> tuple[list[Shape], bool]:
    """From a sample of lengths, [steps, parts, sequences]: the shapes to try in order, and whether to pack."""
    count = steps.shape[2]

    def cost(shape: Shape) -> float:
        return shape.rows * shape.width * (1 + shape.width / (2 * d_model))  # the second term is attention

    def choose(rows_needed: Callable) -> tuple[list[Shape], float]:
        options = _options(steps, rows_needed, cost)
        return (
            _choose_few(options, Shape(count, round_up(longest)), cost, compiling)
            if compiling
            else _choose(options, cost)
        )

    shapes, padded_cost = choose(lambda *_: count)
    packed, packed_cost = choose(_packed_rows) if may_pack else (shapes, padded_cost)
    packs = bool(packed_cost < padded_cost * (1 - _WORTHWHILE))
    shapes = packed if packs else shapes
    if compiling:
        return shapes, packs

    # For the rare step that fits none of those. They cost nothing until one is met.
    widest, tokens = max(x.width for x in shapes), max(x.rows * x.width for x in shapes)
    widths = {round_up(min(5 * widest * 2**n // 4, longest)) for n in range(16)}
    spare = {Shape(count, width) for width in widths}
    spare |= {Shape(min(count, tokens // width + 2), width) for width in widths if packs}
    return [*shapes, *sorted(spare, key=cost)], packs
