"""Keeping a finished run's compiled step, for the next run of the same shape in this process.

TensorFlow never frees a compiled program, so without this each fit of a cross-validation would add one.
"""

import dataclasses
from typing import Any

from xlnet_tf.config import TrainConfig
from xlnet_tf.config.fields import Trait, names_with
from xlnet_tf.tasks.base import Task
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.step import TrainStep

_spare: list[TrainStep] = []  # at most one


def _shape(task: Task, config: TrainConfig, devices: Devices) -> tuple[Any, ...]:
    """All that a traced step depends on, but for its batches."""
    unread = names_with(Trait.FREE, task.settings) + names_with(Trait.NOT_COMPILED_IN, config)
    settings = {name: x for name, x in vars(task.settings).items() if name not in unread}
    training = {name: x for name, x in dataclasses.asdict(config).items() if name not in unread}
    special = task.optional_tokenizer and task.optional_tokenizer.special
    backbone = (task.config, task.backbone.dtype_policy.name, task.backbone.recompute)
    return type(task), backbone, settings, special, training, devices.describe()


def offer(step: TrainStep) -> None:
    """Its task's weights will be overwritten, so nothing else may still use them."""
    is_plain = step.optimizer.table_rows is None and not (step.config.lora_rank or step.state.variables)
    _spare[:] = [step] if is_plain and step.devices.replicas == 1 and not step.devices.static_shapes else []


def take(
    task: Task, config: TrainConfig, devices: Devices, varying: tuple[str, ...], precision: str
) -> TrainStep | None:
    """The spare step, as if new, if it fits. The task's layers are then that step's, with the task's own values."""
    step = _spare.pop() if _spare else None
    if not step or step.precision != precision:
        return None
    if _shape(step.task, step.config, step.devices) != _shape(task, config, devices):
        return None
    task.move_into_layers_of(step.task)
    step.task = task  # whose vocabulary and lineage go into the checkpoints
    step.restart(config, varying)
    return step
