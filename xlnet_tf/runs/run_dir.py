"""A run's own folder: its lock, and the writing of files into it."""

import contextlib
import errno
import logging
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import filelock
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config.choices import Choices
from xlnet_tf.errors import XLNetError
from xlnet_tf.runs import paths
from xlnet_tf.runs.paths import LABEL_ERRORS, SCORE_FILES, SETTINGS
from xlnet_tf.runs.spec import Spec
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.history import EVENTS, History
from xlnet_tf.weights import folder
from xlnet_tf.weights.model_dir import CHECKPOINTS, MODEL

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunDir:
    """Only the chief writes. With no folder, nothing is written."""

    devices: Devices
    model_dir: str | None = None
    results_dir: str | None = None
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # closed when the run ends
    warnings: list[str] = field(default_factory=list)  # the run's own so far, for its report
    holds_lock: bool = False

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

    def remove(self, *names: str) -> None:
        for name in names:
            files.remove(os.path.join(str(self.model_dir), name))

    def begin(self, settings: Choices) -> None:
        """Prepares for training. Overwriting removes an earlier run's model and results, and nothing of the user's."""
        if not (self.model_dir and self.devices.is_chief):
            return
        if settings["overwrite"]:
            events = [name for name in files.list_folder(os.path.join(self.model_dir, EVENTS)) if "tfevents" in name]
            self.remove(*SCORE_FILES, MODEL, LABEL_ERRORS, *(os.path.join(EVENTS, name) for name in events))
        path = os.path.join(self.model_dir, SETTINGS)
        if files.gfile.exists(path) and b'"origin": ' not in files.read_bytes(path):
            log.warning(f"{path} is a file of your own, so this run's settings are not written.")
        else:
            files.write_json(path, settings.as_json())

    def lock(self) -> contextlib.AbstractContextManager:
        """Holds the lock for a moment, unless the run holds it throughout."""
        return contextlib.nullcontext() if self.holds_lock else locked(str(self.model_dir))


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
    """Checks all that the run will write. A run that trains or tunes holds the lock while it lasts."""
    model_dir = spec.job.model_dir
    tunes = spec.asks_for_tuning and os.access(model_dir or "", os.W_OK)  # a read-only model is tuned for one run
    holds_lock = bool(model_dir and devices.is_chief and (spec.job.do_train or tunes))
    with contextlib.ExitStack() as cleanup:
        if devices.is_chief:
            paths.check(spec)
        if holds_lock:
            cleanup.enter_context(locked(str(model_dir)))
        if holds_lock and spec.job.do_train:
            folder.check_replaceable(os.path.join(str(model_dir), MODEL))
        logger = logging.getLogger("xlnet_tf")
        logger.addHandler(collector := _Collector())
        cleanup.callback(logger.removeHandler, collector)
        results_dir = spec.settings[paths.results_setting(spec)]
        yield RunDir(devices, model_dir, results_dir, cleanup, collector.messages, holds_lock)
