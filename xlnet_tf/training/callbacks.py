"""Keras callbacks in our loop. They hear of log and evaluation steps only, so they cost an accelerator no fetch.

A log step is a batch to them. An evaluation ends an epoch; or, in a run that does not evaluate, each log step does.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import TrainConfig
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.hardware import HOST
from xlnet_tf.tasks.base import Task, is_minimized
from xlnet_tf.training.loop import Observer
from xlnet_tf.weights import saving

_SCHEDULES = "The rate follows `learning_rate=`, `warmup_steps=` and `decay_method=`."
_REFUSED = {
    keras.callbacks.ModelCheckpoint: "Checkpoints go to `model_dir=`, and `keep_best=True` keeps the best.",
    keras.callbacks.BackupAndRestore: "A run with a `model_dir=` resumes by itself.",
    keras.callbacks.LearningRateScheduler: _SCHEDULES,
    keras.callbacks.ReduceLROnPlateau: _SCHEDULES,
    keras.callbacks.SwapEMAWeights: "The optimizer keeps no moving average.",
    keras.callbacks.TensorBoard: "TensorBoard's events are always written, under `model_dir=`.",
    keras.callbacks.ProgbarLogger: "Progress is shown unless verbose is false.",
}


def check(callbacks: Sequence[Any]) -> None:
    for callback in callbacks:
        name = type(callback).__name__
        require(isinstance(callback, keras.callbacks.Callback), f"`callbacks=` holds a {name}, not a Keras callback.")
        for kind, instead in _REFUSED.items():
            require(not isinstance(callback, kind), f"The callback {name} cannot work in this loop. {instead}")


def wanted_log_steps(callbacks: Sequence[Any]) -> int | None:
    """Returns the longest interval that has every step which a callback says it logs at, as MLflow's does."""
    return math.gcd(*(getattr(callback, "log_every_n_steps", None) or 0 for callback in callbacks)) or None


class _NotThere(XLNetError, AttributeError):
    """Which `hasattr` understands."""


class _StandIn:
    """What a callback finds as its `model`."""

    def __init__(self, task: Task, config: TrainConfig, user: str) -> None:
        self.stop_training = False
        self.has_set_weights = False
        self.name = task.name
        self.metrics: list[Any] = []
        self.optimizer = SimpleNamespace(get_config=lambda: dataclasses.asdict(config))
        self.reach(0, config.learning_rate)
        self._task = task
        self._user = user

    def reach(self, step: int, learning_rate: float) -> None:
        with tf.device(HOST):
            self.optimizer.iterations = tf.constant(step, tf.int64)
            self.optimizer.learning_rate = tf.constant(learning_rate, tf.float32)

    def get_weights(self) -> list[np.ndarray]:
        return list(saving.values(self._task).values())

    def set_weights(self, values: list[np.ndarray]) -> None:
        saving.assign(self._task, dict(zip(self._task.weights, values, strict=True)))
        self.has_set_weights = True

    def summary(self, print_fn: Callable[[str], Any] = print, **_: Any) -> None:
        for name, weight in self._task.weights.items():
            print_fn(f"{name} {tuple(weight.shape)}")

    def __getattr__(self, name: str) -> Any:
        raise _NotThere(f"The callback {self._user} cannot work in this loop, since it needs `model.{name}`.")


class Callbacks(Observer):
    """Passes all that it hears on to `inner` as well."""

    needs_loss = True

    def __init__(self, inner: Observer, callbacks: Sequence[Any], task: Task, config: TrainConfig) -> None:
        self.inner = inner
        self.callbacks = callbacks
        self.evaluates = bool(config.eval_steps)
        self.epoch = 0
        self.logs: dict[str, float] = {}
        interval = config.eval_steps or config.log_steps
        for callback in callbacks:
            callback.set_model(_StandIn(task, config, type(callback).__name__))
            callback.set_params({"verbose": 0, "epochs": -(-config.train_steps // interval), "steps": interval})
            if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
                callback.mode = "min" if is_minimized(f"_{callback.monitor}") else "max"
        self._call("on_train_begin", {})
        self._call("on_epoch_begin", 0, {})
        self.last_step = config.train_steps

    @property
    def stop_requested(self) -> bool:  # type: ignore[override]
        return self.inner.stop_requested

    @property
    def has_had_enough(self) -> bool:  # type: ignore[override]
        return any(callback.model.stop_training for callback in self.callbacks)

    @property
    def has_set_weights(self) -> bool:  # type: ignore[override]
        return any(callback.model.has_set_weights for callback in self.callbacks)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)

    def _end_epoch(self, step: int, logs: dict[str, float]) -> None:
        for callback in self.callbacks:
            monitor = getattr(callback, "monitor", "loss")
            require(
                monitor in logs,
                f"The callback {type(callback).__name__} monitors {monitor}, and this run has: {listing(logs, 40)}."
                + ("" if self.evaluates else " For more, give it evaluation rows."),
            )
        self._call("on_epoch_end", self.epoch, logs)
        self.epoch += 1
        if step < self.last_step and not self.has_had_enough:
            self._call("on_epoch_begin", self.epoch, {})

    def on_step(self, step: int) -> None:
        self.inner.on_step(step)

    def on_log(self, line: dict[str, Any]) -> None:
        self.inner.on_log(line)
        self.logs = {name: line[name] for name in ("step", "loss", "learning_rate")}
        for callback in self.callbacks:
            callback.model.reach(line["step"], line["learning_rate"])
        self._call("on_train_batch_begin", line["step"] - 1, {})
        self._call("on_train_batch_end", line["step"] - 1, dict(self.logs))
        if not self.evaluates:
            self._end_epoch(line["step"], dict(self.logs))

    def on_evaluation(self, step: int, results: dict[str, float]) -> None:
        self.inner.on_evaluation(step, results)
        if step and self.evaluates:
            as_in_keras = {f"val_{name.removeprefix('eval_')}": value for name, value in results.items()}
            self._end_epoch(step, self.logs | {"step": step} | results | as_in_keras)

    def on_end(self) -> None:
        self._call("on_train_end", dict(self.logs))
