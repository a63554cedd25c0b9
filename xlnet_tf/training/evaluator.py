"""Running a task without dropout, over all the devices. Each example is counted once."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.data.batching import Batch, Data, Examples
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import TOKENS, Task, Tensors
from xlnet_tf.training.devices import Devices, State

_MOST_TOKENS = 2**14  # in one replica's batch, so that a batch size meant for short texts survives long ones


class Evaluator:
    """Only a TPU compiles this: elsewhere one pass is too short to repay it, and each batch can have its own width."""

    def __init__(
        self, task: Task, devices: Devices, batch_size: int, progress: Callable[[int, int], None] = lambda *_: None
    ) -> None:
        require(batch_size >= 1, f"The batch size for evaluation and prediction must be at least 1, not {batch_size}.")
        self.task, self.devices, self.progress = task, devices, progress
        self.batch_size = -(-batch_size // devices.replicas) * devices.replicas
        self._outputs = tf.function(self._run_outputs, None if devices.static_shapes else [TOKENS], autograph=False)
        self._summers: dict[int, tuple[State, Callable]] = {}

    def _run_outputs(self, batch: Batch) -> Tensors:
        return self.devices.gather(self.devices.run(self.task.outputs, batch))

    def outputs(self, examples: Examples) -> dict[str, np.ndarray]:
        sequences = dataclasses.replace(examples, fields={}, group=None)
        order = np.argsort(-sequences.lengths, kind="stable")  # neighbours then need little padding
        widest, replicas, static = (int(sequences.lengths.max()), self.devices.replicas, self.devices.static_shapes)
        results: dict[str, Any] = {}
        done = 0
        while done < len(order):
            width = widest if static else int(sequences.lengths[order[done]])
            wanted = self.batch_size if static else min(self.batch_size, len(order) - done)
            size = replicas * min(-(-wanted // replicas), max(1, _MOST_TOKENS // width))
            chosen = order[done : done + size]
            indices = np.pad(chosen, (0, size - len(chosen)), constant_values=-1)
            batch = sequences.batch(indices[self.devices.own_rows(size)], width)
            for name, values in self._outputs({name: batch[name] for name in TOKENS}).items():
                values = values.numpy()[: len(chosen)]
                if name not in results:  # the first batch is the widest
                    results[name] = np.zeros((len(order), *values.shape[1:]), values.dtype)
                results[name][(chosen, *map(slice, values.shape[1:]))] = values
            done += len(chosen)
            self.progress(done, len(order))
        return results

    def sums(self, data: Data, steps: int, batch_size: int, state: Callable[[int], Tensors]) -> dict[str, float]:
        if batch_size not in self._summers:
            carried = State(self.devices, state(batch_size // self.devices.replicas))

            def replica_sums(batch: Batch) -> Tensors:
                loss = self.task.loss(batch, carried.read(), None)
                carried.write(loss.state)
                return {k: v[None] for k, v in ({"total": loss.total, "weight": loss.weight} | loss.statistics).items()}

            def run(batch: Batch) -> Tensors:
                return self.devices.gather(self.devices.run(replica_sums, batch))

            self._summers[batch_size] = carried, tf.function(run, autograph=False, reduce_retracing=True)
        carried, function = self._summers[batch_size]
        carried.restore({name: x.numpy() for name, x in state(batch_size).items()})
        totals: dict[str, Any] = collections.defaultdict(float)
        for step, batch in enumerate(data.batches(range(steps), self.devices.own_rows(batch_size)), 1):
            for name, values in function(batch).items():
                totals[name] += float(values.numpy().sum(dtype=np.float64))
            self.progress(step, steps)
        return dict(totals)
