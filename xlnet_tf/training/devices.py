"""The tf.distribute strategy, and which rows of a batch go where."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import one_of
from xlnet_tf.errors import XLNetError, require

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DeviceConfig:
    strategy: str = "auto"
    most_gpus: int = 0  # 0 takes all
    cpu_devices: int = 0
    use_tpu: bool = False
    tpu: str | None = None
    tpu_zone: str | None = None
    gcp_project: str | None = None
    master: str | None = None
    worker_timeout: int = 600

    def __post_init__(self) -> None:
        one_of(self, "strategy", "auto", "single", "mirrored", "multi_worker", "tpu")


class Devices:
    """Replica r of n takes the r-th n-th of the rows. A worker reads only the rows of its own replicas."""

    def __init__(self, strategy: tf.distribute.Strategy, worker: int = 0, workers: int = 1) -> None:
        self.strategy, self.worker, self.workers = strategy, worker, workers
        self.replicas = strategy.num_replicas_in_sync
        self.is_chief = worker == 0
        self.static_shapes = isinstance(strategy, tf.distribute.TPUStrategy)
        self.kind = tf.DeviceSpec.from_string(strategy.extended.worker_devices[0]).device_type

    def describe(self) -> str:
        if self.replicas == 1:
            return f"the {self.kind}"
        return f"{self.replicas} {self.kind} devices" + f" of {self.workers} workers" * (self.workers > 1)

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

    def first(self, values: Any) -> Any:
        """One replica's copy of values that are the same on all."""
        return self.strategy.experimental_local_results(values)[0]

    def exchange(self, number: int) -> list[int]:
        """Every worker's number. Each waits here for the others."""
        if self.workers == 1:
            return [number]
        local = self.replicas // self.workers
        return self.gather(self.distribute(tf.constant([number] * local, tf.int64))).numpy()[::local].tolist()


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
        return {name: x.numpy() for name, x in read().items()}

    def restore(self, values: dict[str, np.ndarray]) -> None:
        if self.variables:
            own = {name: x[self.devices.own_rows(len(x))] for name, x in values.items()}
            tf.function(lambda rows: self.devices.run(self.write, rows), autograph=False)(own)


def _cluster() -> tuple[int, int]:
    """This worker's number and the number of workers, from TF_CONFIG. A `chief` counts first."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = {name: len(hosts) for name, hosts in config.get("cluster", {}).items()}
        if not jobs:
            return 0, 1
        kind, index = config["task"]["type"], int(config["task"]["index"])
        valid = set(jobs) <= {"chief", "worker"} and index in range(jobs[kind])
    except (ValueError, KeyError, TypeError, AttributeError):
        valid = False
    example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
    require(valid, f"TF_CONFIG is not valid. It should list workers, and perhaps a chief, as in {example}")
    return index + jobs.get("chief", 0) * (kind == "worker"), sum(jobs.values())


def _tpu_strategy(config: DeviceConfig) -> tf.distribute.Strategy:
    name = config.tpu or config.master or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(name, config.tpu_zone, config.gcp_project)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError, OSError) as error:
        reason = str(error).strip().split("\n")[0][:160]
        raise XLNetError(f"The TPU {name!r} cannot be used ({reason}). See docs/devices.md for its set-up.") from None


def connect(config: DeviceConfig) -> Devices:
    """Call this before any other use of TensorFlow, which fixes its devices at the first op."""
    kind = config.strategy
    if config.use_tpu or config.tpu or config.master:
        require(kind in ("auto", "tpu"), f"The TPU flags do not go with --strategy={kind}.")
        kind = "tpu"
    if kind == "tpu":
        return Devices(_tpu_strategy(config))

    gpus = [] if config.cpu_devices else tf.config.list_physical_devices("GPU")[: config.most_gpus or None]
    if gpus != tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices(gpus, "GPU")
    if config.cpu_devices:
        parts = [tf.config.LogicalDeviceConfiguration()] * config.cpu_devices
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    worker, workers = _cluster() if kind in ("auto", "multi_worker") else (0, 1)
    if kind == "multi_worker" or workers > 1:
        require(workers > 1, "--strategy=multi_worker needs a TF_CONFIG that lists two workers or more.")
        log.info(f"Worker {worker} of {workers}: waiting for the others.")
        options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=config.worker_timeout)
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(communication_options=options), worker, workers)

    names = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")]
    require(
        kind != "mirrored" or gpus or len(names) > 1,
        "--strategy=mirrored needs a GPU, and TensorFlow finds none. Install the `gpu` extra, or leave the flag out.",
    )
    if kind == "mirrored" or (kind == "auto" and len(names) > 1):
        reduction = None if gpus else tf.distribute.ReductionToOneDevice()
        return Devices(tf.distribute.MirroredStrategy(names, reduction))
    return Devices(tf.distribute.OneDeviceStrategy(names[0]))
