"""What the three scripts share: the devices, the source of the weights, and where results go."""

import contextlib
import errno
import logging
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.cli import console
from xlnet_tf.cli.flags import Flags
from xlnet_tf.config import ExportConfig, from_mapping
from xlnet_tf.errors import require
from xlnet_tf.serving import export
from xlnet_tf.tasks.base import Task
from xlnet_tf.training import checkpoints
from xlnet_tf.training.devices import DeviceConfig, connect
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.weights import folder, tf1
from xlnet_tf.weights.model_dir import MODEL
from xlnet_tf.weights.opening import model_in, open_source
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)


class Job(contextlib.ExitStack):
    """Holds the lock on `model_dir` while it lasts. `head` names the head to take from a 2019 checkpoint."""

    def __init__(self, flags: Flags, head: str | None = None) -> None:
        super().__init__()
        self.flags, self.head = flags, head
        self.checkpoint: str | None = None
        require(not (flags.init_checkpoint and flags.model_size), "Give --init_checkpoint or --model_size, not both.")
        require(flags.epochs is None or 0 < flags.epochs < math.inf, "--epochs must be above 0.")
        require(flags.model_dir or not flags.do_train, "Training needs a --model_dir to write to.")
        require((flags.num_core_per_host or 1) > 0, "--num_core_per_host must be at least 1.")
        for name in ("model_dir", "export_dir", "predict_dir"):
            path = flags.values.get(name)
            require(not path or files.gfile.isdir(path) or not files.gfile.exists(path), f"--{name} {path} is a file.")
        self.devices = connect(from_mapping(DeviceConfig, flags.values | {"most_gpus": flags.num_core_per_host}))

    def __enter__(self) -> "Job":
        flags = self.flags
        try:
            if flags.do_train:
                require(
                    not tf1.find_prefixes(flags.model_dir),
                    f"{flags.model_dir} holds 2019 checkpoints. To train on from them, pass it as --init_checkpoint, "
                    "with a new --model_dir.",
                )
                if self.devices.is_chief:
                    self.enter_context(checkpoints.locked(flags.model_dir))
                folder.check_replaceable(os.path.join(flags.model_dir, MODEL))
                self.checkpoint = checkpoints.newest(flags.model_dir)
                require(
                    self.checkpoint or not folder.is_folder(os.path.join(flags.model_dir, MODEL)),
                    f"{flags.model_dir} has a model but no checkpoint to resume from, and training would replace it. "
                    "Choose a new --model_dir; to train on from that model, pass it as --init_checkpoint.",
                )
                if self.checkpoint:
                    self._check_same_start(self.checkpoint)
            self.source = self._find_source()
        except BaseException:
            self.close()
            raise
        return self

    def _check_same_start(self, checkpoint: str) -> None:
        """Resuming ignores the start, so a run from random weights must not pass for a pretrained one."""
        flags, home = self.flags, os.path.join(os.path.abspath(self.flags.model_dir), "")

        def foreign(location: str | None) -> bool:
            return bool(location and not os.path.join(os.path.abspath(location), "").startswith(home))

        began = checkpoints.read_progress(checkpoint).fixed.get("init_checkpoint")
        require(
            not (flags.model_size if foreign(began) else foreign(flags.init_checkpoint)),
            f"The run in {flags.model_dir} began from {began if foreign(began) else 'random weights'}, and would be "
            "resumed. To start from something else, choose a new --model_dir.",
        )

    def open(self, location: str) -> Source:
        flags = self.flags
        return open_source(
            location, config_path=flags.model_config_path, vocabulary_path=flags.spiece_model_file, head=self.head
        )

    def _find_source(self) -> Source | None:
        flags = self.flags
        if flags.do_train:
            location = flags.init_checkpoint
            if self.checkpoint and not (flags.model_size or flags.model_config_path):
                # The checkpoint says all that its source did, which may be gone or far away by now.
                location = self.checkpoint
            return self.open(location) if location else None
        location = flags.predict_ckpt or (flags.model_dir and model_in(flags.model_dir)) or flags.init_checkpoint
        nothing = f"{flags.model_dir} holds no model. " if flags.model_dir else ""
        require(location, f"{nothing}Give a trained --model_dir or an --init_checkpoint, or pass --do_train.")
        return self.open(location)

    @contextlib.contextmanager
    def engine(self, task: Task, batch_size: int, title: str) -> Iterator[Evaluator]:
        with console.bar(title) as update:
            yield Evaluator(task, self.devices, batch_size, update, self.flags.xla)

    def predict_dir(self) -> str:
        path = self.flags.predict_dir or self.flags.model_dir
        require(path, "--do_predict needs a --predict_dir to write to.")
        return path

    def report(self, results: dict[str, Any], notes: dict[str, str] | None = None) -> None:
        if self.devices.is_chief:
            console.show_results(results, notes)
            self.write_beside_model("eval_results.json", lambda path: files.write_json(path, results))

    def write_beside_model(self, name: str, write: Callable[[str], None]) -> str | None:
        """A model_dir that is only read from may well be read-only."""
        home = self.flags.model_dir or self.flags.predict_dir
        if not (home and self.devices.is_chief):
            return None
        try:
            write(path := os.path.join(home, name))
        except (OSError, tf.errors.PermissionDeniedError) as error:
            if getattr(error, "errno", errno.EACCES) not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            log.warning(f"{home} is read-only, so {name} was not written.")
            return None
        return path

    def export(self, task: Task) -> None:
        flags = self.flags
        if flags.export_dir and self.devices.is_chief:
            export.export(task.plain_copy(), flags.export_dir, from_mapping(ExportConfig, flags.values))
