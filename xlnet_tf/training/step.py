"""One training step: sum over micro-batches and replicas, divide once, clip, update."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import counted, require
from xlnet_tf.model.dropout import make_seed
from xlnet_tf.model.parts import computing_in
from xlnet_tf.tasks.base import ComparesRows, Task, Tensors
from xlnet_tf.training.devices import Devices, State
from xlnet_tf.training.fixed_order import with_fixed_rounding
from xlnet_tf.training.optimizer import TABLE, AdamW, RateFactor

# A larger step is no faster as one program there, and compiling it leaves much more memory in use: 1.8 GB for Base.
_MOST_WEIGHTS_WHOLE_ON_A_CPU = 30_000_000


class StepResult(NamedTuple):
    total: float  # the loss, summed over the batch
    weight: float
    tokens: float
    learning_rate: float
    gradient_norm: float
    finite: float  # 0 if the gradient was not, and no lower loss scale can help

    @property
    def loss(self) -> float:
        return self.total / (self.weight or 1)


def batch_spec(batch: Batch, varying: tuple[str, ...]) -> dict[str, tf.TensorSpec]:
    """Leaves the widths open, so that one trace serves them all."""
    return {
        name: tf.TensorSpec([*x.shape[:-1], None] if name in varying else x.shape, tf.as_dtype(x.dtype))
        for name, x in batch.items()
    }


def micro_batches(batch_size: int, accumulation_steps: int, devices: Devices) -> int:
    parts = devices.replicas * accumulation_steps
    require(
        batch_size % parts == 0,
        f"`train_batch_size={batch_size}` cannot be split evenly over {counted(devices.replicas, 'device')} and "
        f"{counted(accumulation_steps, 'accumulation step')}. Make it a multiple of {parts}.",
    )
    return parts


class TrainStep:
    def __init__(
        self,
        task: Task,
        config: TrainConfig,
        devices: Devices,
        varying: tuple[str, ...] = (),
        table_rows: np.ndarray | None = None,
        rate_factor: RateFactor | None = None,
        precision: str | None = None,
    ) -> None:
        parts = micro_batches(config.train_batch_size, config.accumulation_steps, devices)
        self.task, self.config, self.devices, self.varying = task, config, devices, varying
        self.micro_rows = config.train_batch_size // parts
        self.steps_per_call = config.iterations if devices.kind == "TPU" else 1  # at most
        self.precision = precision or task.backbone.dtype_policy.name
        scale_loss = self.precision == "mixed_float16"
        with devices.strategy.scope():
            self.optimizer = AdamW(task.weights, task.config, config, scale_loss, rate_factor, table_rows)
        self.state = State(devices, task.initial_state(config.train_batch_size // devices.replicas))
        # On several devices the all-reduce stands between these two, so each is compiled alone.
        if devices.kind == "CPU" and not config.xla:
            self._gradients = with_fixed_rounding(self.gradients)
        else:
            self._gradients = tf.function(self.gradients, jit_compile=config.xla, autograph=False)
        self._apply = tf.function(self.optimizer.apply, jit_compile=config.xla, autograph=False)
        self._functions: dict[str, Any] = {}  # by their batches' specs

    def restart(self, config: TrainConfig, varying: tuple[str, ...]) -> None:
        """For another run, whose config differs only in what is not compiled in."""
        self.config = config
        self.varying = varying
        self.optimizer.restart(config)

    def gradients(self, batch: Batch, state: Tensors, seed: tf.Tensor) -> tuple[dict[str, Tensors], Tensors]:
        """One micro-batch's sums, and its rows' next state."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimizer.weights)
            loss = self.task.loss(batch, state, seed)
            scaled = loss.total * self.optimizer.loss_scale()
        found = tape.gradient(scaled, self.optimizer.weights)
        gradients = {name: self.optimizer.dense(name, g) for name, g in found.items() if g is not None}
        numbers = {"total": loss.total, "weight": loss.weight, "tokens": loss.statistics["tokens"]}
        return {"gradients": gradients, "numbers": numbers}, loss.state

    def _part(self, batch: Batch, step: tf.Tensor, n: tf.Tensor | int) -> tuple[Batch, tf.Tensor]:
        """This replica's n-th micro-batch, and its seed."""
        count = self.config.accumulation_steps
        rows = self.micro_rows
        first_row = (tf.distribute.get_replica_context().replica_id_in_sync_group * count + n) * rows
        part = {name: tf.gather(x, n * rows + tf.range(rows)) for name, x in batch.items()} if count > 1 else batch
        return part, make_seed(tf.convert_to_tensor(self.optimizer.seed), step, first_row)

    def _compared(self, task: ComparesRows, batch: Batch, step: tf.Tensor) -> Tensors:
        """Compares this replica's rows with the whole batch, after a pass without gradients (Gao et al. 2021)."""
        count = self.config.accumulation_steps
        row_vectors = tf.function(task.row_vectors, jit_compile=self.config.xla, autograph=False)
        parts = tf.map_fn(
            lambda n: row_vectors(*self._part(batch, step, n)),
            tf.range(count),
            fn_output_signature=tf.float32,
            parallel_iterations=1,
        )
        own = batch | {"vectors": tf.concat(tf.unstack(parts, count), axis=0)}
        whole = self.devices.concatenated({name: tf.cast(x, tf.float32) for name, x in own.items()})
        rows = count * self.micro_rows
        own_rows = tf.distribute.get_replica_context().replica_id_in_sync_group * rows + tf.range(rows)
        return {name: tf.gather(x, own_rows) for name, x in task.compared(whole["vectors"], whole).items()}

    def _accumulated(self, batch: Batch, state: Tensors, step: tf.Tensor) -> tuple[dict[str, Tensors], Tensors]:
        """The sums over one replica's micro-batches, and its next state."""
        count, rows = self.config.accumulation_steps, self.micro_rows
        if isinstance(self.task, ComparesRows) and rows < self.config.train_batch_size:
            batch = batch | self._compared(self.task, batch, step)
        if count == 1:
            part, seed = self._part(batch, step, 0)
            return self._gradients(part, state, seed)

        @tf.function(autograph=False)
        def micro_step(n: tf.Tensor, state: Tensors) -> tuple[dict[str, Tensors], Tensors]:
            """The state is a queue: these rows' part is taken from the front, and their new part joins the back."""
            part, seed = self._part(batch, step, n)
            sums, new = self._gradients(part, {name: x[:rows] for name, x in state.items()}, seed)
            return sums, {name: tf.concat([x[rows:], new[name]], 0) for name, x in state.items()}

        def add_next(n: tf.Tensor, sums: dict[str, Tensors], state: Tensors) -> tuple:
            more, state = micro_step(n, state)
            return n + 1, tf.nest.map_structure(lambda x, y: tf.ensure_shape(x + y, x.shape), sums, more), state

        # Starting from zeros keeps the model in the loop alone, so that it is compiled once.
        like, _ = micro_step.get_concrete_function(tf.constant(0), state).structured_outputs
        zeros = {
            "gradients": {name: tf.zeros(self.optimizer.m[name].shape) for name in like["gradients"]},
            "numbers": {name: tf.zeros([]) for name in like["numbers"]},
        }
        _, sums, state = tf.while_loop(lambda n, *_: n < count, add_next, (0, zeros, state), parallel_iterations=1)
        return sums, state

    def replica_step(self, batch: Batch, step: tf.Tensor) -> tf.Tensor:
        """Returns the fields of a StepResult as one vector, so that one copy fetches them."""
        sums, state = self._accumulated(batch, self.state.read(), step)
        self.state.write(state)
        if self.devices.replicas > 1:
            # The identity gives each value a device, which a function's outputs lack and the all-reduce needs.
            sums = tf.nest.map_structure(tf.identity, sums)
            sums = tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, sums)
        numbers = sums["numbers"] | self._apply(sums["gradients"], sums["numbers"]["weight"], step)
        return tf.stack([tf.cast(numbers[name], tf.float32) for name in StepResult._fields])

    def _steps(self, batches: Batch, first: tf.Tensor) -> tf.Tensor:
        def one(n: Any) -> tf.Tensor:
            batch = {name: x[n] for name, x in batches.items()}
            return self.devices.first(self.devices.run(lambda rows: self.replica_step(rows, first + n), batch))

        if self.steps_per_call == 1:
            return one(0)[None]
        steps = tf.range(tf.shape(batches["input_ids"])[0])
        return tf.map_fn(one, steps, fn_output_signature=tf.float32, parallel_iterations=1)

    def _compiles_whole(self) -> bool:
        """Whether to make the step one XLA program. A TPU does that itself."""
        if not self.config.xla or self.devices.replicas > 1 or self.devices.kind == "TPU":
            return False
        weights = sum(weight.value.shape.num_elements() for weight in self.task.weights.values())
        if self.optimizer.table_rows is not None:
            weights -= self.task.weights[TABLE].value.shape.num_elements()
        return self.devices.kind == "GPU" or weights <= _MOST_WEIGHTS_WHOLE_ON_A_CPU

    def traced(self, batch: Batch) -> Any:
        """The function that `launch` calls."""
        specs = batch_spec(batch, self.varying)
        if (key := str(specs)) not in self._functions:
            stacked = {name: tf.TensorSpec([None, *spec.shape], spec.dtype) for name, spec in specs.items()}
            signature = [stacked, tf.TensorSpec([], tf.int32)]
            function = tf.function(self._steps, signature, jit_compile=self._compiles_whole(), autograph=False)
            with computing_in(self.precision, [self.task.backbone, *self.task.heads]):
                self._functions[key] = function.get_concrete_function()
        return self._functions[key]

    def launch(self, batches: list[Batch], first: int) -> tf.Tensor:
        """Starts a step for each batch, in one call, and does not wait. The batches must have equal shapes."""
        stacked = {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}
        compiles = self.config.xla or self.devices.static_shapes
        return self.devices.call(self.traced(batches[0]), stacked, first, compiles_each_shape=compiles)

    def fetch(self, launched: list[tf.Tensor]) -> list[StepResult]:
        """Waits for those calls, and returns a result for each of their steps."""
        return [StepResult(*row) for row in self.devices.fetch(tf.concat(launched, axis=0)).tolist()]
