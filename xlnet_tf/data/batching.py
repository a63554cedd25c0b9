"""Tokenized examples, and batches that are a pure function of (seed, step, row)."""

import copy
import dataclasses
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from xlnet_tf.data import shapes

Batch = dict[str, Any]  # arrays with the rows on axis 0
_SAMPLED_STEPS, _SAMPLED_SEQUENCES = 200, 20_000  # at most, to choose the shapes by


class Data(Protocol):
    """What the loop trains on."""

    @property
    def varying(self) -> tuple[str, ...]:
        """The arrays whose last axis differs from step to step."""

    def identity(self) -> dict[str, Any]:
        """What a resumed run must have in common with the first."""

    def batches(self, steps: range, rows: range) -> Iterable[Batch]:
        """These rows of each step's global batch."""


@dataclass(frozen=True)
class Examples:
    """Sequences of any lengths, end to end. An example is one sequence, or a `group` of neighbours."""

    tokens: dict[str, np.ndarray]  # one entry for each token: input_ids, segment_ids, ...
    lengths: np.ndarray
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # one entry for each example
    group: int | None = None
    starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", np.cumsum(self.lengths, dtype=np.int64) - self.lengths)

    def __len__(self) -> int:
        return len(self.lengths) // (self.group or 1)

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        def joined(dicts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {key: np.concatenate([d[key] for d in dicts]) for key in dicts[0]}

        lengths = np.concatenate([part.lengths for part in parts])
        return cls(joined([p.tokens for p in parts]), lengths, joined([p.fields for p in parts]), parts[0].group)

    def with_fields(self, **fields: np.ndarray) -> "Examples":
        return dataclasses.replace(self, fields=self.fields | fields)

    def select(self, numbers: Iterable[int]) -> "Examples":
        return Examples.join([self.part(n, n + 1) for n in numbers])

    def part(self, start: int, stop: int) -> "Examples":
        first, last = start * (self.group or 1), stop * (self.group or 1) - 1
        tokens = slice(self.starts[first], self.starts[last] + self.lengths[last])
        return Examples(
            {name: values[tokens] for name, values in self.tokens.items()},
            self.lengths[first : last + 1],
            {name: values[start:stop] for name, values in self.fields.items()},
            self.group,
        )

    def sequences_of(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.group is None else indices[:, None] * self.group + np.arange(self.group)

    def lengths_of(self, indices: np.ndarray) -> np.ndarray:
        length = self.lengths[self.sequences_of(np.maximum(indices, 0))].astype(np.int32)
        length[indices < 0] = 1
        return length

    def batch(self, indices: np.ndarray, width: int) -> Batch:
        """Pads on the right. Index -1 is a filler row of one token, with `weight` 0."""
        real, length, indices = indices >= 0, self.lengths_of(indices), np.maximum(indices, 0)
        sequences = self.sequences_of(indices)
        inside = np.arange(width) < length[..., None]
        at = np.where(inside, self.starts[sequences][..., None] + np.arange(width), 0)
        batch = {}
        for name, values in self.tokens.items():
            if values.ndim == 1:
                batch[name] = np.where(inside, values[at], 0).astype(np.int32)
            else:  # a vector for each token, as [B, size, L], since it is the last axis that may vary
                batch[name] = (values[at] * inside[..., None]).swapaxes(-1, -2)
        batch |= {name: values[indices] for name, values in self.fields.items()}
        return batch | {"length": length, "weight": real.astype(np.float32)}

    def checksum(self) -> int:
        total = 0
        for values in (self.lengths, *self.tokens.values(), *self.fields.values()):
            total = zlib.crc32(np.ascontiguousarray(values).data, total)
        return total


class InOrder:
    """Each example once, for evaluation."""

    varying: tuple[str, ...] = ()

    def __init__(self, examples: Examples, batch_size: int) -> None:
        self.examples, self.batch_size, self.steps = examples, batch_size, math.ceil(len(examples) / batch_size)

    def identity(self) -> dict[str, Any]:
        return {}

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        for step in steps:
            indices = step * self.batch_size + np.array(rows)
            yield self.examples.batch(np.where(indices < len(self.examples), indices, -1), self.examples.lengths.max())


class Shuffled:
    """Each epoch is a new order of all the examples. Its last batch is made up with filler rows.

    A step's examples are chosen first, and then given a shape, so the shapes change no loss or gradient.
    """

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.steps_per_epoch = math.ceil(len(examples) / batch_size)
        self.shapes = [shapes.Shape(batch_size, shapes.round_up(examples.lengths.max()))]
        self.parts, self.packs = 1, False

    def tightened(
        self, parts: int, d_model: int, may_pack: bool, compiling: shapes.Compiling | None = None
    ) -> "Shuffled":
        """In place of one shape, several that hold less padding. `parts` is the number of micro-batches in a step."""
        self.parts = parts
        steps = min(_SAMPLED_STEPS, 1 + _SAMPLED_SEQUENCES // (self.batch_size * (self.examples.group or 1)))
        sample = np.stack([self._lengths(chosen) for chosen in self._chosen(range(steps))])
        self.shapes, self.packs = shapes.plan(sample, self.examples.lengths.max(), d_model, may_pack, compiling)
        return self

    @property
    def varying(self) -> tuple[str, ...]:
        return (*self.examples.tokens, "packing") if len(set(self.shapes)) > 1 else ()

    def with_examples(self, examples: Examples) -> "Shuffled":
        """The same order and shapes, of the same sequences with more fields."""
        batches = copy.copy(self)
        batches.examples = examples
        return batches

    def identity(self) -> dict[str, Any]:
        return {"training data": f"{len(self.examples)} examples with checksum {self.examples.checksum():08x}"}

    def _chosen(self, steps: range) -> Iterator[np.ndarray]:
        order: np.ndarray = np.empty(0)
        for step in steps:
            epoch, place = divmod(step, self.steps_per_epoch)
            if place == 0 or step == steps.start:
                order = np.random.RandomState([self.seed, epoch]).permutation(len(self.examples))
                order = np.pad(order, (0, -len(order) % self.batch_size), constant_values=-1)
                order = order.reshape(-1, self.batch_size)
            yield order[place]

    def _lengths(self, chosen: np.ndarray) -> np.ndarray:
        return self.examples.lengths_of(chosen).reshape(self.parts, -1)

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        own = slice(rows.start, rows.stop)
        for chosen in self._chosen(steps):
            shape, starts = shapes.first_fit(self._lengths(chosen), self.shapes, self.packs)
            batch = self.examples.batch(chosen[own], shape.width)
            if starts is not None:
                batch["packing"] = starts.reshape(*self.examples.sequences_of(chosen).shape, shape.rows)[own]
            yield batch
