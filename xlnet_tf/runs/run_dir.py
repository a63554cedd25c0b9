"""A run's own folder: its lock, and the writing of its model, its settings and its scores."""

import contextlib
import errno
import logging
import os
import pathlib
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import filelock
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import tuned_settings
from xlnet_tf.errors import XLNetError
from xlnet_tf.runs import paths
from xlnet_tf.runs.paths import LABEL_ERRORS, RESULTS, SCORE_FILES, SETTINGS
from xlnet_tf.runs.scoring import tuning
from xlnet_tf.runs.spec import Spec
from xlnet_tf.tasks.base import Task, with_settings
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.history import EVENTS, History
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.model_dir import CHECKPOINTS, MODEL
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_IS_STORED_MODEL = "is_stored_model"  # false in the scores of other weights or settings than those beside them


@dataclass(frozen=True)
class RunDir:
    """Only the chief writes. With no folder, nothing is written."""

    devices: Devices
    model_dir: str | None = None
    results_dir: str | None = None
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # closed when the run ends
    warnings: list[str] = field(default_factory=list)  # the run's own so far, for its report

    def history(self) -> History:
        return History(self.model_dir if self.devices.is_chief else None)

    def scratch_folder(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xlnet-tf-"))

    def write(self, name: str, write: Callable[[str], None]) -> str | None:
        """Returns the path. A model_dir that is only read from may well be read-only."""
        if not (self.results_dir and self.devices.is_chief):
            return None
        try:
            write(path := os.path.join(self.results_dir, name))
        except (OSError, tf.errors.PermissionDeniedError) as error:
            if getattr(error, "errno", errno.EACCES) not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            log.warning(f"{self.results_dir} is read-only, so {name} was not written.")
            return None
        return path

    def _remove(self, *names: str) -> None:
        for name in names:
            files.remove(os.path.join(str(self.model_dir), name))

    def begin(self, settings: Choices) -> None:
        """For training. Overwriting removes an earlier run's model and results, and nothing of the user's."""
        if not (self.model_dir and self.devices.is_chief):
            return
        if settings["overwrite"]:
            events = [name for name in files.list_folder(os.path.join(self.model_dir, EVENTS)) if "tfevents" in name]
            self._remove(*SCORE_FILES, MODEL, LABEL_ERRORS, *(os.path.join(EVENTS, name) for name in events))
        path = os.path.join(self.model_dir, SETTINGS)
        if files.gfile.exists(path) and b'"origin": ' not in files.read_bytes(path):
            log.warning(f"{path} is a file of your own, so this run's settings are not written.")
        else:
            files.write_json(path, settings.as_json())

    def _stored(self) -> Source | None:
        with contextlib.suppress(XLNetError):  # there is none, or it is damaged
            return folder.open_folder(os.path.join(self.model_dir, MODEL)) if self.model_dir else None
        return None

    def with_earlier_tuning(self, task: Task, names: Iterable[str]) -> Task:
        """With those of these settings that are stored with the very weights that the task has."""
        stored = self._stored()
        tuned = {name: stored.task.get(name) for name in names} if stored else {}
        holds = stored and any(x is not None for x in tuned.values()) and saving.has_weights_of(task, stored)
        self.devices.exchange(0)  # every worker has read the model before the chief replaces it
        if not (stored and holds):
            return task
        task = with_settings(task, tuned)
        task.trained_on = task.trained_on | {tuning.KEY: stored.task.get("trained_on", {}).get(tuning.KEY, [])}
        return task

    def publish(
        self, task: Task, results: dict[str, Any], is_trained: bool = False, tuned: Collection[str] = ()
    ) -> str | None:
        """Stores the weights with their tuned settings, and then their scores. Returns the model's path, if stored.

        Of a model that was not trained, only the settings that can be `tuned` change. Others were for this run alone.
        The earlier scores go first, so that not even a kill leaves them beside a model that they are not about.
        """
        if not (self.devices.is_chief and (is_trained or tuned or results)):
            return None
        stored = self._stored() if self.results_dir == self.model_dir else None
        has_weights = stored is not None and saving.has_weights_of(task, stored)
        stored_settings = stored and from_mapping(task.Settings, stored.task)
        kept = task
        if stored and tuned and not is_trained:
            names = tuned_settings(task.settings)
            kept = with_settings(task, vars(stored_settings) | {name: getattr(task.settings, name) for name in names})

        def store(path: str) -> None:
            if has_weights and stored_settings == kept.settings:
                return
            self._remove(*SCORE_FILES)
            if has_weights:
                folder.replace_task(path, saving.describe(kept))
            else:
                saving.save(kept, path)

        path = self.write(MODEL, store) if (is_trained or tuned) and self.model_dir else None
        if path:
            stored = self._stored()
        if results:
            is_other = stored and not ((path or has_weights) and saving.is_set_as(task, stored))
            marked = results | {_IS_STORED_MODEL: False} if is_other else results
            self.write(RESULTS, lambda path: files.write_json(path, marked))
        return path


def stored_results(model_dir: str) -> dict[str, Any]:
    """The scores of the model in it, if it has any."""
    results = files.read_json_if_any(os.path.join(model_dir, RESULTS))
    return results if results.get(_IS_STORED_MODEL, True) else {}


@contextlib.contextmanager
def locked(model_dir: str) -> Iterator[None]:
    """The system lets go of the lock however the process ends. Object stores have no locks."""
    if files.is_remote(model_dir):
        files.gfile.makedirs(model_dir)
        yield
        return
    path = pathlib.Path(model_dir, ".lock").absolute()
    made = [x for x in (path.with_name(SETTINGS), path, *path.parents) if not x.exists()]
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
        except XLNetError:  # a run that is refused leaves nothing behind
            if path.with_name(CHECKPOINTS).exists():
                made = [x for x in made if x.name != SETTINGS]
            with contextlib.suppress(OSError):  # a folder that is not empty stays
                for x in made:
                    x.rmdir() if x.is_dir() else x.unlink(missing_ok=True)
            raise


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextlib.contextmanager
def reserved(spec: Spec, devices: Devices) -> Iterator[RunDir]:
    """Checks all that the run will write. One that trains holds the lock while it lasts."""
    model_dir = spec.job.model_dir
    with contextlib.ExitStack() as cleanup:
        if devices.is_chief:
            paths.check(spec)
            if model_dir and spec.job.do_train:
                cleanup.enter_context(locked(model_dir))
                folder.check_replaceable(os.path.join(model_dir, MODEL))
        logger = logging.getLogger("xlnet_tf")
        logger.addHandler(collector := _Collector())
        cleanup.callback(logger.removeHandler, collector)
        yield RunDir(devices, model_dir, spec.settings[paths.results_setting(spec)], cleanup, collector.messages)
