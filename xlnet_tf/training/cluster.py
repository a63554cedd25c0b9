"""The workers of a TF_CONFIG cluster: agreeing with them, and noticing when one is lost."""

import contextlib
import json
import math
import os
import threading
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from xlnet_tf.errors import require
from xlnet_tf.hardware import HOST

_COLLECTIVE_KEY = 2**30  # far from those that tf.distribute hands out


def read_tf_config() -> tuple[int, int]:
    """This worker's number and the number of workers. A `chief` counts first."""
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
    if kind == "worker":
        index += jobs.get("chief", 0)
    return index, sum(jobs.values())


def all_gather(number: int, workers: int) -> list[int]:
    """Every worker's number. Only the hosts take part, so it does not wait for the devices."""
    with tf.device(HOST):
        numbers = tf.raw_ops.CollectiveGatherV2(
            input=tf.constant([number], tf.int64),
            group_size=workers,
            group_key=_COLLECTIVE_KEY,
            instance_key=_COLLECTIVE_KEY,
            ordering_token=[],
        )
    return numbers.numpy().tolist()


def broadcast(arrays: list[np.ndarray], worker: int, workers: int) -> list[np.ndarray]:
    """The chief's arrays. The other workers give arrays of the same shapes, and wait for as long as it takes."""
    received = []
    with tf.device(HOST):
        for n, array in enumerate(arrays, 1):
            total = tf.raw_ops.CollectiveReduceV2(
                input=array if worker == 0 else np.zeros_like(array),
                group_size=workers,
                group_key=_COLLECTIVE_KEY,
                instance_key=_COLLECTIVE_KEY + n,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
            received.append(total.numpy())
    return received


class Watchdog:
    """Aborts a wait for the other workers that lasts too long.

    TensorFlow's own timeout would start a thread for every collective op, which sleeps for the whole of that time.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds, self._deadline = seconds, math.inf
        threading.Thread(target=self._watch, daemon=True).start()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._deadline = time.monotonic() + self.seconds
        try:
            yield
        finally:
            self._deadline = math.inf

    def _watch(self) -> None:
        while (left := self._deadline - time.monotonic()) > 0:
            time.sleep(min(left, self.seconds))
        message = f"A collective op got no answer from another worker in {self.seconds:g} s."
        context.context().abort_collective_ops(tf.errors.DEADLINE_EXCEEDED, message)
