"""Keeping a finished run's compiled step, for the next run of the same shape in this process.

TensorFlow never frees a compiled program, so without this each fit of a cross-validation would add one.
"""

import dataclasses
from typing import Any

import keras

from xlnet_tf.config import TrainConfig
from xlnet_tf.config.fields import free_settings
from xlnet_tf.tasks.base import Task
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import saving

# What the step reads from variables, or not at all.
_NOT_COMPILED_IN = {"learning_rate", "train_steps", "warmup_steps", "seed", "epochs", "log_steps", "eval_steps"}
_NOT_COMPILED_IN |= {"save_steps", "max_save", "keep_best", "best_metric", "patience"}
_spare: list[TrainStep] = []  # at most one


def _shape(task: Task, config: TrainConfig, devices: Devices) -> tuple[Any, ...]:
    """All that a traced step depends on, but for its batches."""
    settings = {name: x for name, x in vars(task.settings).items() if name not in free_settings(task.settings)}
    training = {name: x for name, x in dataclasses.asdict(config).items() if name not in _NOT_COMPILED_IN}
    special = task.optional_tokenizer and task.optional_tokenizer.special
    backbone = (task.config, task.backbone.dtype_policy.name, task.backbone.recompute)
    return type(task), backbone, settings, special, training, devices.describe()


def offer(step: TrainStep) -> None:
    """Its task's weights will be overwritten, so nothing else may still use them."""
    is_plain = step.optimizer.table_rows is None and not (step.config.lora_rank or step.state.variables)
    _spare[:] = [step] if is_plain and step.devices.replicas == 1 and not step.devices.static_shapes else []


def take(task: Task, config: TrainConfig, devices: Devices, varying: tuple[str, ...]) -> TrainStep | None:
    """The spare step, as if new, if it fits. The task's layers are then that step's, with the task's own values."""
    step = _spare.pop() if _spare else None
    if not step or _shape(step.task, step.config, step.devices) != _shape(task, config, devices):
        return None
    saving.copy_weights(step.task, task)
    layers = {name: x for name, x in vars(step.task).items() if isinstance(x, keras.Layer)}
    vars(task).update(layers, heads=step.task.heads)
    step.task = task  # whose vocabulary and notes go into the checkpoints
    step.restart(config, varying)
    return step
