"""The tf.distribute strategy, and which rows of a batch go where."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf import hardware
from xlnet_tf.config import DeviceConfig
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.training import cluster

log = logging.getLogger(__name__)


class Devices:
    """Replica r of n takes the r-th n-th of the rows. A worker reads only the rows of its own replicas."""

    def __init__(self, strategy: tf.distribute.Strategy, worker: int = 0, workers: int = 1, timeout: int = 0) -> None:
        self.strategy, self.worker, self.workers = strategy, worker, workers
        self.replicas = strategy.num_replicas_in_sync
        self.is_chief = worker == 0
        self._first = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0])
        self.kind = "TPU" if isinstance(strategy, tf.distribute.TPUStrategy) else self._first.device_type
        self._waiting: Callable = cluster.Watchdog(timeout).watching if timeout else contextlib.nullcontext
        self._called: set[tuple] = set()

    @property
    def static_shapes(self) -> bool:
        return self.kind == "TPU"

    @property
    def is_accelerator(self) -> bool:
        return self.kind != "CPU"

    def describe(self) -> str:
        if self.replicas == 1:
            return f"the {self.kind}"
        if self.workers == 1:
            return f"{self.replicas} {self.kind} devices"
        return f"{self.replicas} {self.kind} devices of {self.workers} workers"

    def call(self, function: Callable, *arguments: Any, compiles_each_shape: bool = True) -> Any:
        """Launches a tf.function that uses the devices. The host's data goes to them as a part of the call."""
        with tf.device(hardware.HOST):
            arguments = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        shapes = (id(function), *(tuple(x.shape) for x in tf.nest.flatten(arguments) if compiles_each_shape))
        # A first call compiles, which may rightly take longer than the timeout.
        waiting = self._waiting() if shapes in self._called else contextlib.nullcontext()
        self._called.add(shapes)
        with waiting, self._placement():
            return function(*arguments)

    def _placement(self) -> contextlib.AbstractContextManager:
        if self.kind == "TPU":  # its own host runs the loop around it, though that may be another machine
            return tf.device(self._first.replace(device_type="CPU", device_index=0).to_string())
        return tf.device(self._first.to_string()) if self.replicas == 1 else contextlib.nullcontext()

    def fetch(self, tensors: Any) -> Any:
        """Copies results to the host, which first waits for the devices to finish."""
        with self._waiting():
            return tf.nest.map_structure(lambda x: x.numpy(), tensors)

    def own_rows(self, batch_size: int) -> range:
        share = batch_size // self.workers
        return range(self.worker * share, (self.worker + 1) * share)

    def distribute(self, rows: Any) -> Any:
        """From this worker's rows to each replica's."""
        local = self.replicas // self.workers

        def share(context: tf.distribute.experimental.ValueContext) -> Any:
            n = context.replica_id_in_sync_group % local
            return tf.nest.map_structure(lambda x: tf.split(x, local)[n] if local > 1 else tf.identity(x), rows)

        return self.strategy.experimental_distribute_values_from_function(share)

    def run(self, function: Callable, rows: Any) -> Any:
        return self.strategy.run(without_autograph(function), (self.distribute(rows),))

    def gather(self, values: Any) -> Any:
        """Every replica's rows, on every worker."""
        return tf.nest.map_structure(lambda x: self.strategy.gather(x, axis=0), values)

    def concatenated(self, values: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Inside `run`: every replica's rows of these floats. It sums, which every strategy can, with equal shapes."""
        if self.replicas == 1:
            return values
        context = tf.distribute.get_replica_context()
        is_own = tf.one_hot(context.replica_id_in_sync_group, self.replicas)
        placed = {name: tf.stack([x * factor for factor in tf.unstack(is_own)]) for name, x in values.items()}
        sums = context.all_reduce(tf.distribute.ReduceOp.SUM, placed)
        whole = {name: tf.concat(tf.unstack(x, self.replicas), axis=0) for name, x in sums.items()}
        return {name: tf.ensure_shape(x, [None, *values[name].shape[1:]]) for name, x in whole.items()}

    def first(self, values: Any) -> Any:
        """One replica's copy of values that are the same on all."""
        return self.strategy.experimental_local_results(values)[0]

    def exchange(self, number: int) -> list[int]:
        """Every worker's number. Each waits here for the others."""
        if self.workers == 1:
            return [number]
        with self._waiting():
            return cluster.all_gather(number, self.workers)


def local_device() -> Devices:
    """This machine's first GPU, or else its CPU."""
    return Devices(tf.distribute.OneDeviceStrategy(f"/{hardware.default_device_type()}:0"))


def without_autograph(function: Callable) -> Callable:
    """`Strategy.run` would rewrite the function, which is slow, and needless here."""
    return tf.autograph.experimental.do_not_convert(lambda *args: function(*args))


class State:
    """What a task carries from step to step. Each replica keeps its own rows' part, on its own device."""

    def __init__(self, devices: Devices, one_replica: dict[str, tf.Tensor]) -> None:
        self.devices = devices
        on_read = tf.VariableSynchronization.ON_READ
        with devices.strategy.scope():
            self.variables = {
                name: tf.Variable(x, trainable=False, synchronization=on_read) for name, x in one_replica.items()
            }

    def read(self) -> dict[str, tf.Tensor]:
        return {name: tf.convert_to_tensor(variable) for name, variable in self.variables.items()}

    def write(self, values: dict[str, tf.Tensor]) -> None:
        for name, variable in self.variables.items():
            variable.assign(values[name])

    def collect(self) -> dict[str, np.ndarray]:
        """All rows, so that a checkpoint does not depend on the number of devices."""
        if not self.variables:
            return {}
        read = tf.function(lambda: self.devices.gather(self.devices.strategy.run(without_autograph(self.read))))
        return self.devices.fetch(self.devices.call(read))

    def restore(self, values: dict[str, np.ndarray]) -> None:
        if self.variables:
            own = {name: x[self.devices.own_rows(len(x))] for name, x in values.items()}
            self.devices.call(tf.function(lambda rows: self.devices.run(self.write, rows), autograph=False), own)


def _tpu_strategy(config: DeviceConfig) -> tf.distribute.Strategy:
    name = config.tpu or config.master or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name, config.tpu_zone, config.gcp_project)
        # The default device stays here: a remote worker has no text ops, and cannot call a Python generator.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError, OSError) as error:
        reason = str(error).strip().split("\n")[0][:160]
        raise XLNetError(f"The TPU {name!r} cannot be used ({reason}). See docs/devices.md for its set-up.") from None


def _choose_devices(config: DeviceConfig) -> list[tf.config.PhysicalDevice]:
    """Shows TensorFlow only the devices that the run is to use. Returns the GPUs among them."""
    if not config.cpu_devices:
        hardware.warn_of_gpu_trouble()
    gpus = [] if config.cpu_devices else tf.config.get_visible_devices("GPU")[: config.num_core_per_host or None]
    try:
        if gpus != tf.config.get_visible_devices("GPU"):
            tf.config.set_visible_devices(gpus, "GPU")
        if config.cpu_devices:
            parts = [tf.config.LogicalDeviceConfiguration()] * config.cpu_devices
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    except RuntimeError:
        name = "cpu_devices" if config.cpu_devices else "num_core_per_host"
        raise XLNetError(f"TensorFlow has fixed its devices already, so `{name}=` needs a new process.") from None
    return gpus


def _join_workers(worker: int, workers: int, timeout: int, has_gpus: bool) -> Devices:
    log.info(f"Worker {worker} of {workers}: waiting for the others.")
    # TensorFlow's default would reduce through the hosts' memory, and not from GPU to GPU.
    ways = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if has_gpus else ways.AUTO)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    return Devices(strategy, worker, workers, timeout)


def _local_strategy(kind: str, has_gpus: bool) -> tf.distribute.Strategy:
    names = [device.name for device in tf.config.list_logical_devices("GPU" if has_gpus else "CPU")]
    require(
        kind != "mirrored" or has_gpus or len(names) > 1,
        '`strategy="mirrored"` needs a GPU, and TensorFlow finds none. Install the `gpu` extra, or leave the flag out.',
    )
    if kind == "mirrored" or (kind == "auto" and len(names) > 1):
        reduction = None if has_gpus else tf.distribute.ReductionToOneDevice()
        return tf.distribute.MirroredStrategy(names, reduction)
    return tf.distribute.OneDeviceStrategy(names[0])


def connect(config: DeviceConfig, alone: bool = False) -> Devices:
    """Call this before any other use of TensorFlow, which fixes its devices at the first op.

    `alone` ignores the cluster that TF_CONFIG may describe.
    """
    kind = config.strategy
    if config.use_tpu or config.tpu or config.master:
        require(kind in ("auto", "tpu"), f'The TPU flags do not go with `strategy="{kind}"`.')
        kind = "tpu"
    if kind == "tpu":
        return Devices(_tpu_strategy(config))

    gpus = _choose_devices(config)
    if kind in ("auto", "multi_worker"):
        worker, workers = (0, 1) if alone else cluster.read_tf_config()
        if workers > 1:
            return _join_workers(worker, workers, config.worker_timeout, has_gpus=bool(gpus))
        require(kind == "auto", '`strategy="multi_worker"` needs a TF_CONFIG that lists two workers or more.')
    return Devices(_local_strategy(kind, has_gpus=bool(gpus)))
