"""Running a task without dropout, over all the devices. Each example is counted once."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.data import buckets
from xlnet_tf.data.batching import Batch, Data, Examples
from xlnet_tf.errors import require
from xlnet_tf.tasks.base import TOKENS, Core, Task, Tensors
from xlnet_tf.training.devices import Devices, State

# In one replica's batch, so that a batch size meant for short texts survives long ones.
_MOST_TOKENS = 2**14
_MOST_TOKENS_ON_A_CPU = 2**11  # where more are no faster. Long documents bound their own memory


def checked_finite(outputs: dict[str, Any]) -> dict[str, Any]:
    for name, values in outputs.items():
        require(
            values.dtype.kind != "f" or np.isfinite(values).all(),
            f"The model's output ({name}) is not finite. If it was trained with too high a `learning_rate=`, "
            'train it again; in half precision, try `precision="float32"`.',
        )
    return outputs


class Evaluator:
    """An accelerator gets compiled batches of a few shapes. On a CPU, one pass is too short to repay compiling."""

    def __init__(
        self,
        task: Task,
        devices: Devices,
        batch_size: int,
        progress: Callable[[int, int], None] = lambda *_: None,
        xla: bool = True,
        least_width: int = 0,
        function: Core | None = None,
    ) -> None:
        """Compiled batches are at least `least_width` wide, so that several sets of rows can share one shape.

        `function` is what `outputs` computes, if that is not the task's own `outputs`.
        """
        self.least_width = least_width
        self.task, self.devices, self.progress = task, devices, progress
        self.replicas = devices.replicas
        self.batch_size = math.ceil(batch_size / devices.replicas) * devices.replicas
        self.compiled = devices.static_shapes or (devices.is_accelerator and xla)
        outputs = self._for_a_replica(function or task.outputs)
        self._outputs = tf.function(
            lambda batch: devices.gather(devices.run(outputs, batch)),
            None if devices.static_shapes else [TOKENS],
            autograph=False,
        )
        self._summers: dict[int, tuple[State, Callable]] = {}

    def _for_a_replica(self, function: Callable) -> Callable:
        return tf.function(function, jit_compile=True, autograph=False) if self.compiled else function

    def _shape(self, longest: int, left: int) -> tuple[int, int]:
        """The rows and width of a batch whose longest sequence has this length."""
        if self.compiled:
            rows, width = (
                self.batch_size,
                buckets.ACCELERATOR.width_for(max(longest, self.least_width), self.task.max_length),
            )
        else:
            rows, width = min(self.batch_size, left), longest
        takes_many = self.compiled or self.devices.is_accelerator or self.task.long_documents
        most = _MOST_TOKENS if takes_many else _MOST_TOKENS_ON_A_CPU
        return self.replicas * min(math.ceil(rows / self.replicas), max(1, most // width)), width

    def batch_outputs(self, batch: Batch) -> dict[str, np.ndarray]:
        return self.devices.fetch(self.devices.call(self._outputs, batch))

    def outputs(self, examples: Examples) -> dict[str, np.ndarray]:
        sequences = dataclasses.replace(examples, fields={}, group=None)
        order = np.argsort(-sequences.lengths, kind="stable")  # neighbours then need little padding
        results: dict[str, Any] = {}
        done = 0
        while done < len(order):
            rows, width = self._shape(int(sequences.lengths[order[done]]), len(order) - done)
            chosen = order[done : done + rows]
            indices = np.pad(chosen, (0, rows - len(chosen)), constant_values=-1)
            batch = sequences.batch(indices[self.devices.own_rows(rows)], width)
            outputs = self.batch_outputs({name: batch[name] for name in TOKENS})
            for name, values in checked_finite(outputs).items():
                if name not in results:  # the first batch is the widest
                    results[name] = np.zeros((len(order), *values.shape[1:]), values.dtype)
                results[name][(chosen, *map(slice, values.shape[1:]))] = values[: len(chosen)]
            done += len(chosen)
            self.progress(done, len(order))
        return results

    def _summer(self, state: Tensors) -> tuple[State, Callable]:
        carried = State(self.devices, state)
        loss_of = self._for_a_replica(self.task.loss)

        def replica_sums(batch: Batch) -> Tensors:
            loss = loss_of(batch, carried.read(), None)
            carried.write(loss.state)
            sums = {"total": loss.total, "weight": loss.weight} | loss.statistics
            return {name: x[None] for name, x in sums.items()}

        def run(batch: Batch) -> Tensors:
            return self.devices.gather(self.devices.run(replica_sums, batch))

        return carried, tf.function(run, autograph=False, reduce_retracing=not self.compiled)

    def sums(self, data: Data, steps: int, batch_size: int, state: Callable[[int], Tensors]) -> dict[str, float]:
        if batch_size not in self._summers:
            self._summers[batch_size] = self._summer(state(batch_size // self.replicas))
        carried, function = self._summers[batch_size]
        carried.restore({name: x.numpy() for name, x in state(batch_size).items()})
        launched = []
        for batch in data.batches(range(steps), self.devices.own_rows(batch_size)):
            launched.append(self.devices.call(function, batch))
            self.progress(len(launched), steps)
        fetched = self.devices.fetch(launched)
        sums = {name: np.sum([step[name] for step in fetched], dtype=np.float64) for name in fetched[0]}
        return {name: float(value) for name, value in checked_finite(sums).items()}
