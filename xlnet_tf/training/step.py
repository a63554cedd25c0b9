"""One training step: sum over micro-batches and replicas, divide once, clip, update."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import counted, require
from xlnet_tf.model.dropout import make_seed
from xlnet_tf.tasks.base import Task, Tensors
from xlnet_tf.training.devices import Devices, State
from xlnet_tf.training.optimizer import AdamW


def batch_spec(batch: Batch, varying: tuple[str, ...]) -> dict[str, tf.TensorSpec]:
    """Leaves the widths open, so that one trace serves them all."""
    return {
        name: tf.TensorSpec([*x.shape[:-1], None] if name in varying else x.shape, tf.as_dtype(x.dtype))
        for name, x in batch.items()
    }


def one_op_at_a_time(function: Callable) -> Callable:
    """A CPU's AddN starts from whichever input is free to be overwritten, so its rounding depends on what ran first."""
    traced = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})

    def call(*arguments: Any) -> Any:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return traced(*arguments)

    return call


def micro_batches(batch_size: int, accumulation_steps: int, devices: Devices) -> int:
    require(accumulation_steps >= 1, f"--accumulation_steps must be at least 1, not {accumulation_steps}.")
    parts = devices.replicas * accumulation_steps
    require(
        batch_size % parts == 0,
        f"--train_batch_size={batch_size} cannot be split evenly over {counted(devices.replicas, 'device')} and "
        f"{counted(accumulation_steps, 'accumulation step')}. Make it a multiple of {parts}.",
    )
    return parts


class TrainStep:
    def __init__(self, task: Task, config: TrainConfig, devices: Devices, varying: tuple[str, ...] = ()) -> None:
        parts = micro_batches(config.train_batch_size, config.accumulation_steps, devices)
        self.task, self.config, self.devices, self.varying = task, config, devices, varying
        self.micro_rows = config.train_batch_size // parts
        with devices.strategy.scope():
            self.optimizer = AdamW(task.weights, task.config, config, task.backbone.compute_dtype == "float16")
        self.state = State(devices, task.initial_state(config.train_batch_size // devices.replicas))
        # Compiled apart, because the all-reduce stands between them. A TPU compiles the whole step anyway.
        if devices.kind == "CPU" and not config.xla:
            self._gradients = one_op_at_a_time(self.gradients)
        else:
            self._gradients = tf.function(self.gradients, jit_compile=config.xla, autograph=False)
        self._apply = tf.function(self.optimizer.apply, jit_compile=config.xla, autograph=False)
        self._compiled: Any = None

    def gradients(self, batch: Batch, state: Tensors, seed: tf.Tensor) -> tuple[dict[str, Tensors], Tensors]:
        """One micro-batch's sums, and its rows' next state."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimizer.weights)
            loss = self.task.loss(batch, state, seed)
            scaled = loss.total * self.optimizer.loss_scale()
        found = tape.gradient(scaled, self.optimizer.weights)
        # Dense, so that a repeated token's gradients are added before the norm is taken.
        gradients = {name: tf.convert_to_tensor(g) for name, g in found.items() if g is not None}
        numbers = {"total": loss.total, "weight": loss.weight, "tokens": loss.statistics["tokens"]}
        return {"gradients": gradients, "numbers": numbers}, loss.state

    def replica_step(self, batch: Batch, step: tf.Tensor, stop: tf.Tensor) -> Tensors:
        context, count, rows = (tf.distribute.get_replica_context(), self.config.accumulation_steps, self.micro_rows)

        def micro_step(n: Any, state: Tensors) -> tuple[dict[str, Tensors], Tensors]:
            """The state is a queue: these rows' part is taken from the front, and their new part joins the back."""
            part = {name: tf.gather(x, n * rows + tf.range(rows)) for name, x in batch.items()} if count > 1 else batch
            seed = make_seed(self.config.seed, step, (context.replica_id_in_sync_group * count + n) * rows)
            sums, new = self._gradients(part, {name: x[:rows] for name, x in state.items()}, seed)
            return sums, {
                name: tf.concat([x[rows:], new[name]], 0) if count > 1 else new[name] for name, x in state.items()
            }

        def accumulate(n: tf.Tensor, sums: dict[str, Tensors], state: Tensors) -> tuple:
            more, state = micro_step(n, state)
            return n + 1, tf.nest.map_structure(tf.add, sums, more), state

        sums, state = micro_step(0, self.state.read())
        if count > 1:
            _, sums, state = tf.while_loop(lambda n, *_: n < count, accumulate, (1, sums, state), parallel_iterations=1)
        self.state.write(state)
        sums["numbers"]["stop"] = stop  # so that all workers stop at the same step
        if self.devices.replicas > 1:
            # The identity gives each value a device, which a function's outputs lack and the all-reduce needs.
            sums = context.all_reduce(tf.distribute.ReduceOp.SUM, tf.nest.map_structure(tf.identity, sums))
        numbers = sums["numbers"]
        return numbers | self._apply(sums["gradients"], numbers["weight"], step)

    def _steps(self, batches: Batch, first: tf.Tensor, stop: tf.Tensor) -> Tensors:
        def one(n: Any) -> Tensors:
            batch = {name: x[n] for name, x in batches.items()}
            return self.devices.first(self.devices.run(lambda rows: self.replica_step(rows, first + n, stop), batch))

        if self.config.iterations == 1:
            return {name: x[None] for name, x in one(0).items()}
        kinds = dict.fromkeys(("total", "weight", "tokens", "stop", "learning_rate", "gradient_norm"), tf.float32)
        steps = tf.range(tf.shape(batches["input_ids"])[0])
        return tf.map_fn(one, steps, fn_output_signature=kinds | {"sound": tf.bool}, parallel_iterations=1)

    def __call__(self, batches: list[Batch], first: int, stop: bool = False) -> list[dict[str, float]]:
        """Takes a step for each batch, in one call to the devices. The batches must have equal shapes."""
        if self._compiled is None:
            spec = {
                k: tf.TensorSpec([None, *x.shape], x.dtype) for k, x in batch_spec(batches[0], self.varying).items()
            }
            signature = [spec, tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float32)]
            self._compiled = tf.function(self._steps, signature, autograph=False).get_concrete_function()
        stacked = {name: tf.constant(np.stack([batch[name] for batch in batches])) for name in batches[0]}
        results = self._compiled(stacked, tf.constant(first), tf.constant(float(stop)))
        columns = {name: x.numpy().tolist() for name, x in results.items()}
        return [{name: values[n] for name, values in columns.items()} for n in range(len(batches))]
