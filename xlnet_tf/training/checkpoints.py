"""A checkpoint is a model folder, with the optimizer, the carried state and the run's progress added."""

import contextlib
import dataclasses
import logging
import os
import pathlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import filelock
import numpy as np

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.training.history import EVENTS
from xlnet_tf.training.optimizer import TABLE
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import (
    CHECKPOINTS,
    LABEL_ERRORS,
    MISTAKES,
    MODEL,
    PROGRESS,
    REPORT,
    RESULTS,
    checkpoint_path,
    checkpoint_steps,
    damage,
)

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


@contextlib.contextmanager
def locked(model_dir: str) -> Iterator[None]:
    """The system lets go of the lock however the process ends. Object stores have no locks."""
    if files.is_remote(model_dir):
        files.gfile.makedirs(model_dir)
        yield
        return
    path = pathlib.Path(model_dir, ".lock").absolute()
    made = [x for x in (path, *path.parents) if not x.exists()]
    os.makedirs(model_dir, exist_ok=True)
    try:
        lock = filelock.FileLock(path, timeout=0).acquire()
    except filelock.Timeout:
        raise XLNetError(
            f"Another run is writing to {model_dir}. Wait for it, or choose another `model_dir=`."
        ) from None
    with lock:
        for home in (model_dir, os.path.join(model_dir, CHECKPOINTS)):
            files.remove_partial(home)
        try:
            yield
        except XLNetError:
            _remove_if_empty(made)  # a run that is refused leaves nothing behind
            raise


def _remove_if_empty(paths: list[pathlib.Path]) -> None:
    with contextlib.suppress(OSError):
        for path in paths:
            if path.is_file():
                path.unlink()
            else:
                path.rmdir()


def _variables(step: TrainStep) -> dict[str, dict[str, Any]]:
    """By file. Three small files take less memory to write than one large one."""
    optimizer = step.optimizer
    return {
        "adam_m.safetensors": optimizer.m,
        "adam_v.safetensors": optimizer.v,
        "counters.safetensors": optimizer.counters,
    }


def _stored(variable: Any) -> np.ndarray:
    """The format has int32 counters."""
    return np.asarray(saving.snapshot(variable), np.int32 if variable.dtype.is_integer else np.float32)


def save(model_dir: str, step: TrainStep, progress: Progress) -> None:
    """Every worker calls this, and the chief writes."""
    state = step.state.collect()
    if step.devices.is_chief:
        with files.publishing(checkpoint_path(model_dir, progress.step), last=PROGRESS) as staged:
            saving.write(step.task, staged)
            for name, variables in _variables(step).items():
                folder.write_tensors(os.path.join(staged, name), {k: _stored(v) for k, v in variables.items()})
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


def newest(model_dir: str) -> str | None:
    """The newest checkpoint that is whole."""
    steps = checkpoint_steps(model_dir)
    for step in reversed(steps):
        path = checkpoint_path(model_dir, step)
        if not (fault := damage(path)):
            return path
        log.warning(f"The checkpoint {path} is damaged ({fault}), so it is skipped.")
    require(not steps, f"Every checkpoint in {model_dir} is damaged. `overwrite=True` starts again.")
    return None


def read_progress(path: str) -> Progress:
    return from_mapping(Progress, files.read_versioned(os.path.join(path, PROGRESS), FORMAT_VERSION))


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
            if key == TABLE and len(value) != variable.shape[0]:  # the format allows moments for every row
                value = value[step.optimizer.table_rows]
            variable.assign(value.astype(variable.dtype.as_numpy_dtype, copy=False))
    step.state.restore({k: read() for k, read in folder.read_tensors(os.path.join(path, "state.safetensors")).items()})


def discard_after(model_dir: str, step: int) -> None:
    """Damaged checkpoints beyond the one resumed from would otherwise outlast the good ones in pruning."""
    for later in checkpoint_steps(model_dir):
        if later > step:
            _discard(checkpoint_path(model_dir, later))


def remove_run(model_dir: str) -> None:
    """Removes an earlier run's model and results, and nothing of the user's. `discard_after` takes its checkpoints."""
    events = [
        os.path.join(EVENTS, name) for name in files.list_folder(os.path.join(model_dir, EVENTS)) if "tfevents" in name
    ]
    for name in (MODEL, RESULTS, REPORT, MISTAKES, LABEL_ERRORS, *events):
        files.remove(os.path.join(model_dir, name))
