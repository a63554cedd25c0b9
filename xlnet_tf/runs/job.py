"""What every job that trains, evaluates or exports has: devices, a starting model, and a place for results."""

import contextlib
import copy
import dataclasses
import errno
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.display import Display
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.converting import convert
from xlnet_tf.runs.spec import Spec
from xlnet_tf.serving import export
from xlnet_tf.tasks.base import Task
from xlnet_tf.training import checkpoints
from xlnet_tf.training.devices import connect
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.history import History
from xlnet_tf.weights import folder, tf1
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.model_dir import MODEL, RESULTS
from xlnet_tf.weights.opening import model_in, open_model
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Spec)


class Outcome(NamedTuple):
    task: Task
    results: dict[str, Any]  # empty if nothing was evaluated
    history: list[dict[str, Any]]


class Job(contextlib.ExitStack, Generic[S]):
    """Holds the lock on `model_dir` while it lasts. `head` names the head to take from a 2019 checkpoint."""

    def __init__(self, spec: S, display: Display, head: str | None) -> None:
        super().__init__()
        self.spec, self.head, self.model_dir = spec, head, spec.job.model_dir
        self.devices = connect(spec.devices)
        self.display = display
        self.checkpoint: str | None = None  # the one to resume from
        self.results: dict[str, Any] = {}

    def __enter__(self) -> Self:
        try:
            if self.spec.job.do_train and self.model_dir:
                self._take_model_dir(self.model_dir)
            self.source = self._find_source()
            self.history = History(self.model_dir if self.devices.is_chief else None)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def _take_model_dir(self, model_dir: str) -> None:
        indexes = [f"{prefix}.index" for prefix in tf1.find_prefixes(model_dir)]
        require(
            not indexes,
            f"{model_dir} holds 2019 checkpoints, to judge by {listing(indexes, 2, 200)}. To train on from them, pass "
            "it as `init_checkpoint=`, with a new `model_dir=`. If that file is something else, move it away.",
        )
        if self.devices.is_chief:
            self.enter_context(checkpoints.locked(model_dir))
        folder.check_replaceable(os.path.join(model_dir, MODEL))
        if self.spec.job.overwrite:
            return
        self.checkpoint = checkpoints.newest(model_dir)
        require(
            self.checkpoint or not folder.is_folder(os.path.join(model_dir, MODEL)),
            f"{model_dir} has a model but no checkpoint to resume from, and training would replace it. "
            "Choose a new `model_dir=`, or pass `overwrite=True`. To train on from that model, pass it as "
            "`init_checkpoint=`.",
        )
        if self.checkpoint:
            self._check_same_start(model_dir, self.checkpoint)

    def _check_same_start(self, model_dir: str, checkpoint: str) -> None:
        """Resuming ignores the start, so a run from random weights must not pass for a pretrained one."""
        options, home = self.spec.model, os.path.join(os.path.abspath(model_dir), "")

        def is_outside(location: str | None) -> bool:
            return bool(location and not os.path.join(os.path.abspath(location), "").startswith(home))

        began = checkpoints.read_progress(checkpoint).fixed.get("init_checkpoint")
        if is_outside(began):
            differs = bool(options.model_size)
        else:
            began, differs = "random weights", is_outside(options.init_checkpoint)
        require(
            not differs,
            f"The run in {model_dir} began from {began}, and would be resumed. "
            "To start from something else, choose a new `model_dir=`.",
        )

    def open(self, location: str) -> Source:
        options = self.spec.model
        if location in self.spec.in_memory:
            return self.spec.in_memory[location]
        model = open_model(
            location, config_path=options.model_config_path, vocabulary_path=options.spiece_model_file, head=self.head
        )
        return convert(model, self.display, self.devices) if isinstance(model, BertEncoder) else model

    def _find_source(self) -> Source | None:
        options = self.spec.model
        if self.spec.job.do_train:
            location = options.init_checkpoint
            if self.checkpoint and not (options.model_size or options.model_config_path):
                # The checkpoint says all that its source did, which may be gone or far away by now.
                location = self.checkpoint
            source = self.open(location) if location else None
            if options.keep_layers is None:
                return source
            require(source, "`keep_layers=` needs an `init_checkpoint=` or a `teacher=` to take the layers from.")
            assert source is not None
            if location != self.checkpoint:
                return source.with_layers(options.keep_layers)
            layers = source.config.n_layer
            require(layers == options.keep_layers, f"The run in {self.model_dir} began with `keep_layers={layers}`.")
            return source
        location = options.predict_ckpt or (self.model_dir and model_in(self.model_dir)) or options.init_checkpoint
        nothing = f"{self.model_dir} holds no model. " if self.model_dir else ""
        require(location, f"{nothing}Give a trained `model_dir=` or an `init_checkpoint=`, or pass `do_train=True`.")
        return self.open(str(location))

    def in_memory(self) -> Self:
        """The same job from its very start, writing nothing and evaluating nothing on the way."""
        job = copy.copy(self)
        training = dataclasses.replace(self.spec.training, keep_best=False, best_metric="", patience=0, eval_steps=0)
        options = dataclasses.replace(self.spec.job, model_dir=None, overwrite=False)
        job.spec = dataclasses.replace(self.spec, job=options, training=training)
        job.model_dir, job.checkpoint, job.history = None, None, History(None)
        job.source = job._find_source()
        return job

    @property
    def results_dir(self) -> str | None:
        return self.model_dir or self.spec.job.predict_dir

    @property
    def starts_from_checkpoint(self) -> bool:
        return bool(self.source and self.source.origin == self.checkpoint)

    def evaluator(self, task: Task, batch_size: int) -> Evaluator:
        return Evaluator(task, self.devices, batch_size, xla=self.spec.training.xla)

    @contextlib.contextmanager
    def evaluator_with_bar(self, task: Task, batch_size: int, title: str) -> Iterator[Evaluator]:
        with self.display.bar(title) as update:
            yield Evaluator(task, self.devices, batch_size, update, self.spec.training.xla)

    def report(self, results: dict[str, Any], notes: Mapping[str, str]) -> None:
        self.results = results
        if self.devices.is_chief:
            self.display.results(results, notes)
            self.write_beside_model(RESULTS, lambda path: files.write_json(path, results))

    def write_beside_model(self, name: str, write: Callable[[str], None]) -> str | None:
        """A model_dir that is only read from may well be read-only."""
        home = self.results_dir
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

    def export(self, task: Task) -> str | None:
        if not (self.spec.job.export_dir and self.devices.is_chief):
            return None
        return export.export(export.plain_copy(task), self.spec.job.export_dir, self.spec.export)

    def outcome(self, task: Task) -> Outcome:
        return Outcome(task, self.results, self.history.training)
