"""A checkpoint is a model folder, with the optimizer, the carried state and the run's progress added."""

import contextlib
import dataclasses
import logging
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import filelock
import numpy as np

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.errors import XLNetError, require
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import CHECKPOINTS, PROGRESS, checkpoint_path, checkpoint_steps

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


@contextlib.contextmanager
def locked(model_dir: str) -> Iterator[None]:
    """The system lets go of the lock however the process ends. Object stores have no locks."""
    files.gfile.makedirs(model_dir)
    if files.is_remote(model_dir):
        yield
        return
    try:
        lock = filelock.FileLock(os.path.join(model_dir, ".lock"), timeout=0).acquire()
    except filelock.Timeout:
        raise XLNetError(
            f"Another run is writing to {model_dir}. Wait for it, or choose another `model_dir=`."
        ) from None
    with lock:
        for home in (model_dir, os.path.join(model_dir, CHECKPOINTS)):
            files.remove_partial(home)
        yield


def _checksum(path: str) -> int:
    total = 0
    with files.open_binary(path) as file:
        while chunk := file.read(2**22):
            total = zlib.crc32(chunk, total)
    return total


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
    return np.asarray(variable.numpy(), np.int32 if variable.dtype.is_integer else np.float32)


def save(model_dir: str, step: TrainStep, progress: Progress) -> None:
    """Every worker calls this, and the chief writes."""
    state = step.state.collect()
    if step.devices.is_chief:
        with files.publishing(checkpoint_path(model_dir, progress.step), last=PROGRESS) as staged:
            saving.write(step.task, staged)
            for name, variables in _variables(step).items():
                folder.write_tensors(os.path.join(staged, name), {k: _stored(v) for k, v in variables.items()})
            folder.write_tensors(os.path.join(staged, "state.safetensors"), state)
            checksums = {name: _checksum(os.path.join(staged, name)) for name in sorted(os.listdir(staged))}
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


def _damage(path: str) -> str | None:
    try:
        checksums = files.read_json(os.path.join(path, PROGRESS))["checksums"]
        wrong = [name for name, checksum in checksums.items() if _checksum(os.path.join(path, name)) != checksum]
    except (XLNetError, KeyError) as error:
        return str(error).rstrip(".")
    return f"{wrong[0]} has changed since it was written" if wrong else None


def newest(model_dir: str) -> str | None:
    """The newest checkpoint that is whole."""
    steps = checkpoint_steps(model_dir)
    for step in reversed(steps):
        path = checkpoint_path(model_dir, step)
        if not (damage := _damage(path)):
            return path
        log.warning(f"The checkpoint {path} is damaged ({damage}), so it is skipped.")
    require(not steps, f"Every checkpoint in {model_dir} is damaged. Remove {CHECKPOINTS}/ there to start again.")
    return None


def read_progress(path: str) -> Progress:
    return from_mapping(Progress, files.read_versioned(os.path.join(path, PROGRESS), FORMAT_VERSION))


def restore_weights(path: str, step: TrainStep) -> None:
    tensors = folder.read_tensors(os.path.join(path, folder.WEIGHTS))
    for name, weight in step.task.weights.items():
        weight.assign(tensors[name]())


def restore(path: str, step: TrainStep) -> None:
    restore_weights(path, step)
    for name, variables in _variables(step).items():
        tensors = folder.read_tensors(os.path.join(path, name))
        for key, variable in variables.items():
            variable.assign(tensors[key]().astype(variable.dtype.as_numpy_dtype, copy=False))
    step.state.restore({k: read() for k, read in folder.read_tensors(os.path.join(path, "state.safetensors")).items()})


def discard_after(model_dir: str, step: int) -> None:
    """Damaged checkpoints beyond the one resumed from would otherwise outlast the good ones in pruning."""
    for later in checkpoint_steps(model_dir):
        if later > step:
            _discard(checkpoint_path(model_dir, later))
