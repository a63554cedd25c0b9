"""Trying this machine's devices with a tiny model, against the CPU's results."""

import functools
import importlib.metadata
import itertools
import os
import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import xlnet_tf
from xlnet_tf import cuda, files, hardware
from xlnet_tf.config import ExportConfig, PretrainConfig, TextOptions, TrainConfig, XLNetConfig
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.rows import CorpusRows
from xlnet_tf.data.readers.docstrings import read_docstrings
from xlnet_tf.errors import require
from xlnet_tf.serving import export
from xlnet_tf.tasks.language.pretraining import HeldOut, Pretraining
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.training import checkpoints
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.training.step import StepResult, TrainStep
from xlnet_tf.weights import saving
from xlnet_tf.weights.model_dir import checkpoint_path

_PACKAGES = re.compile(r"tensorflow.*|keras|numpy|libtpu|nvidia-(cudnn|cublas|cusolver|nccl|cuda-nvcc).*")
_SETTINGS = PretrainConfig(seq_len=32, mem_len=16)
_STEPS = 2  # the second reads the memory and the update that the first left
# Relative to the CPU's float32. A GPU's float32 products are TF32, and a TPU's bfloat16.
_TOLERANCES = {"float32": 0.01, "mixed_bfloat16": 0.03, "mixed_float16": 0.03}


class Outcome(NamedTuple):
    title: str
    passed: bool
    detail: str
    seconds: float


def describe_machine() -> dict[str, str]:
    found = {"xlnet-tf": xlnet_tf.__version__, "Python": platform.python_version(), "System": platform.platform()}
    versions = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    found["Packages"] = ", ".join(f"{name} {versions[name]}" for name in sorted(filter(_PACKAGES.fullmatch, versions)))
    if (driver := Path("/proc/driver/nvidia/version")).exists():
        found["Driver"] = " ".join(driver.read_text().splitlines()[0].split())
    for n, gpu in enumerate(tf.config.list_physical_devices("GPU")):
        details = tf.config.experimental.get_device_details(gpu)
        capability = ".".join(map(str, details.get("compute_capability", ())))
        found[f"GPU {n}"] = f"{details.get('device_name')}, compute capability {capability}"
    found["Devices"] = ", ".join(device.name.partition("device:")[2] for device in tf.config.list_logical_devices())
    return found


def _compare(found: object, expected: object, tolerance: float) -> str:
    difference = np.max(np.abs(np.divide(found, expected) - 1))  # type: ignore[call-overload]
    require(difference <= tolerance, f"{found} differs from {expected} by more than {tolerance:.1%}")
    return f"differs by {difference:.0e}"


class Trial:
    """Pretraining, since that uses the most: both streams, memory, dropout and the input pipeline."""

    def __init__(self, devices: Devices) -> None:
        self.devices, self.folder = devices, files.scratch_folder()
        self.precision = hardware.choose_precision("auto", devices.kind)
        self.cpu = Devices(tf.distribute.OneDeviceStrategy(hardware.HOST))
        texts = [text for text, _, _ in itertools.islice(read_docstrings(), 200)]
        files.write_text(path := os.path.join(self.folder, "text.txt"), "\n".join(texts))
        self.tokenizer = train_vocabulary(texts, 256)
        text = corpus.prepare([path], os.path.join(self.folder, "corpus"), self.tokenizer, TextOptions())
        assert text is not None
        self.rows = 2 * devices.replicas
        rows = CorpusRows(text, _SETTINGS, self.tokenizer.special, self.rows, 0)
        self.data = PretrainingData(rows, _SETTINGS, self.tokenizer, len(self.tokenizer), 0)
        self.batches = list(self.data.batches(range(_STEPS + 1), range(self.rows)))
        self.config = XLNetConfig.of_size("tiny", n_token=len(self.tokenizer), n_layer=1, init_std=0.1)
        keras.utils.set_random_seed(0)
        with self.cpu.strategy.scope():
            self.start = Pretraining(self.config, self.tokenizer, _SETTINGS)
        self.steps: dict[str, TrainStep] = {}

    def _task(self, devices: Devices, precision: str, like: Pretraining) -> Pretraining:
        with devices.strategy.scope():
            task = Pretraining(self.config, self.tokenizer, _SETTINGS, precision=precision)
        saving.copy_weights(task, like)
        return task

    def _take_steps(self, step: TrainStep, numbers: range) -> list[StepResult]:
        return step.fetch([step.launch([self.batches[n]], n) for n in numbers])

    @functools.cached_property
    def _on_the_cpu(self) -> list[StepResult]:
        # Split as on the devices, so that dropout draws the same masks.
        config = TrainConfig(
            train_batch_size=self.rows, learning_rate=1e-3, accumulation_steps=self.devices.replicas, xla=False
        )
        return self._take_steps(TrainStep(self._task(self.cpu, "float32", self.start), config, self.cpu), range(_STEPS))

    def train(self, precision: str) -> str:
        config = TrainConfig(train_batch_size=self.rows, learning_rate=1e-3)
        step = self.steps[precision] = TrainStep(self._task(self.devices, precision, self.start), config, self.devices)
        results = self._take_steps(step, range(_STEPS))
        found, expected = ([(x.loss, x.gradient_norm) for x in run] for run in (results, self._on_the_cpu))
        return f"loss {results[-1].loss:.4f}; {_compare(found, expected, _TOLERANCES[precision])} from the CPU"

    def resume(self) -> str:
        step, last = self.steps[self.precision], range(_STEPS, _STEPS + 1)
        checkpoints.save(self.folder, step, checkpoints.Progress(step=_STEPS))
        [unbroken] = self._take_steps(step, last)
        checkpoints.restore(checkpoint_path(self.folder, _STEPS), step)
        [resumed] = self._take_steps(step, last)
        return f"{_compare(resumed.loss, unbroken.loss, 1e-4)} from an unbroken run"

    def evaluate(self) -> str:
        losses = []
        for devices, precision in ((self.devices, self.precision), (self.cpu, "float32")):
            task = self._task(devices, precision, self.start)
            results = task.evaluate(Evaluator(task, devices, self.rows), HeldOut(self.data, _STEPS, self.rows))
            losses.append(results["eval_loss"])
        return f"{_compare(losses[0], losses[1], _TOLERANCES[self.precision])} from the CPU"

    def export(self) -> str:
        config = ExportConfig()
        if self.devices.kind == "GPU":
            config = ExportConfig(export_device="gpu", export_precision=self.precision.removeprefix("mixed_"))
        export.export(export.plain_copy(self.start), os.path.join(self.folder, "export"), config)
        return f"{config.export_precision}, for a {config.export_device.upper()}; a Session gives the model's results"


def _attempt(title: str, work: Callable[[], str]) -> Outcome:
    began = time.perf_counter()
    try:
        passed, detail = True, work()
    except Exception as error:  # whatever it is, the report is for it
        passed, detail = False, f"{type(error).__name__}: {str(error).strip()[-1500:]}"
    return Outcome(title, passed, detail, time.perf_counter() - began)


def check(devices: Devices) -> Iterator[Outcome]:
    if not tf.config.list_physical_devices("GPU") and cuda.expects_gpu():
        yield Outcome("Finding the GPU", False, cuda.why_no_gpu(), 0)
    trial = Trial(devices)
    for precision in _TOLERANCES:
        if not (devices.kind == "TPU" and precision == "mixed_float16"):  # a TPU has none
            yield _attempt(f"Training in {precision}", functools.partial(trial.train, precision))
    if trial.precision in trial.steps:
        yield _attempt("Resuming", trial.resume)
    yield _attempt("Evaluating", trial.evaluate)
    yield _attempt("Exporting", trial.export)
