"""A checkpoint is a model folder, with the optimizer, the carried state and the run's progress added."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.errors import listing, require
from xlnet_tf.tasks.base import is_minimized
from xlnet_tf.training.optimizer import LARGE_TABLE, TABLE
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import PROGRESS, checkpoint_path, checkpoint_steps

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass
class Progress:
    """Where a run stands. Its place in the data follows from the step."""

    step: int = 0
    fixed: dict[str, Any] = field(default_factory=dict)  # the settings that a resumed run must keep
    schedule: dict[str, Any] = field(default_factory=dict)  # and those that it may change
    loss_sum: float = 0.0  # since the last log line
    loss_steps: int = 0
    best_step: int | None = None
    best_value: float | None = None
    stale: int = 0  # evaluations since the best
    evaluated_on: int | None = None  # the checksum of the rows that chose it
    was_ended: bool = False  # by a callback
    precision: str = "float32"  # of the steps, which a resumed run keeps unless it is given another
    start_checksum: str | None = None  # of the model that a fine-tuning run began from, if it evaluates
    may_keep_start: bool = False  # in place of what it trains, should that be clearly worse


def _variables(step: TrainStep) -> dict[str, dict[str, Any]]:
    """By file. Three small files take less memory to write than one large one."""
    optimizer = step.optimizer
    return {
        "adam_m.safetensors": optimizer.m,
        "adam_v.safetensors": optimizer.v,
        "counters.safetensors": optimizer.counters,
    }


def _stored(step: TrainStep, key: str, variable: Any) -> np.ndarray:
    """The format has int32 counters; and moments for every row of a table that some devices train whole."""
    value = np.asarray(saving.snapshot(variable), np.int32 if variable.dtype.is_integer else np.float32)
    rows, n_token = step.optimizer.table_rows, step.task.config.n_token
    if key != TABLE or rows is None or n_token > LARGE_TABLE:
        return value
    whole = np.zeros((n_token, value.shape[1]), np.float32)
    whole[rows] = value
    return whole


def save(model_dir: str, step: TrainStep, progress: Progress) -> None:
    """Every worker calls this, and the chief writes."""
    state = step.state.collect()
    if step.devices.is_chief:
        with files.publishing(checkpoint_path(model_dir, progress.step), last=PROGRESS) as staged:
            saving.write(step.task, staged)
            for name, variables in _variables(step).items():
                tensors = {key: _stored(step, key, variable) for key, variable in variables.items()}
                folder.write_tensors(os.path.join(staged, name), tensors)
            folder.write_tensors(os.path.join(staged, "state.safetensors"), state)
            checksums = {name: files.checksum(os.path.join(staged, name)) for name in sorted(os.listdir(staged))}
            content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress), "checksums": checksums}
            files.write_json(os.path.join(staged, PROGRESS), content)
        for old in checkpoint_steps(model_dir)[: -step.config.max_save or 0]:
            if old != progress.best_step:
                _discard(checkpoint_path(model_dir, old))
    step.devices.exchange(0)


def _discard(path: str) -> None:
    """Stops being a checkpoint at once, so that a kill cannot leave half of one."""
    if files.is_remote(path):
        files.remove(os.path.join(path, PROGRESS))
    else:
        aside = os.path.join(os.path.dirname(path), files.PARTIAL + os.path.basename(path))
        os.rename(path, aside)
        path = aside
    files.remove(path)


def _migrated(fixed: dict[str, Any]) -> dict[str, Any]:
    """The settings that an earlier release's checkpoint must keep, as this one would have stored them."""
    fixed = {"optimizer": "adamw", "lora_rank": 0} | fixed
    has_all_windows = fixed.pop("train_on_all_windows", "valid_tags_only" in fixed)
    if fixed.get("task") == "tagging" and not has_all_windows:
        # It read only each text's first window, so its checksum is not that of today's examples.
        return {name: value for name, value in fixed.items() if name not in ("training data", "valid_tags_only")}
    return fixed


def read_progress(path: str) -> Progress:
    progress = from_mapping(Progress, files.read_versioned(os.path.join(path, PROGRESS), FORMAT_VERSION))
    return dataclasses.replace(progress, fixed=_migrated(progress.fixed))


def is_better(metric: str, value: float, best: float | None) -> bool:
    if best is None:
        return True
    return value < best if is_minimized(metric) else value > best


def best(paths: Iterable[str], evaluate: Callable[[str], dict[str, float]], metric: str) -> tuple[str, float]:
    """The checkpoint that scores best, and its score. Of equals, the first."""
    values = {}
    for path in paths:
        values[path] = metric_in(evaluate(path), metric)
        log.info(f"{path}: {metric} {values[path]:.4f}")
    return (min if is_minimized(metric) else max)(values.items(), key=lambda item: item[1])


def metric_in(results: dict[str, float], metric: str) -> float:
    require(metric in results, f'`best_metric="{metric}"` is not among this task\'s: {listing(results, 20)}.')
    return results[metric]


def restore_weights(path: str, step: TrainStep) -> None:
    tensors = folder.open_folder(path, merge_lora=False).tensors  # which checks their CRC
    for name, weight in step.task.weights.items():
        weight.assign(tensors[name]())


def restore(path: str, step: TrainStep) -> None:
    restore_weights(path, step)
    for name, variables in _variables(step).items():
        tensors = folder.read_tensors(os.path.join(path, name))
        for key, variable in variables.items():
            value = tensors[key]()
            if key == TABLE and len(value) != variable.shape[0]:
                value = value[step.optimizer.table_rows]
            variable.assign(value.astype(variable.dtype.as_numpy_dtype, copy=False))
    step.state.restore({k: read() for k, read in folder.read_tensors(os.path.join(path, "state.safetensors")).items()})


def discard_after(model_dir: str, step: int) -> None:
    """Damaged checkpoints beyond the one resumed from would otherwise outlast the good ones in pruning."""
    for later in checkpoint_steps(model_dir):
        if later > step:
            _discard(checkpoint_path(model_dir, later))
