"""A run's logs: JSON Lines with each step once, and TensorBoard's events."""

import json
import os
from typing import Any

import tensorflow as tf

from xlnet_tf import files

TRAIN_LOG, EVAL_LOG, EVENTS = "train_log.jsonl", "eval_log.jsonl", "tensorboard"
Line = dict[str, Any]


def _read(path: str) -> list[Line]:
    """A line that a kill cut short is left out."""
    lines = files.read_bytes(path).split(b"\n")[:-1] if files.gfile.exists(path) else []
    return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}")]


class History:
    """Starts with what `model_dir` holds, and adds to it. With no `model_dir`, it is in memory only."""

    def __init__(self, model_dir: str | None) -> None:
        self.model_dir, self._events = model_dir, None
        self._logs = {name: _read(os.path.join(model_dir, name)) if model_dir else [] for name in (TRAIN_LOG, EVAL_LOG)}

    @property
    def training(self) -> list[Line]:
        return self._logs[TRAIN_LOG]

    @property
    def evaluations(self) -> list[Line]:
        return self._logs[EVAL_LOG]

    def resume(self, step: int) -> None:
        """Forgets the steps after this one, since they will be taken again. From step 0, it forgets all."""
        for name, lines in self._logs.items():
            lines[:] = [line for line in lines if step > 0 and line["step"] <= step]
            if self.model_dir and files.gfile.exists(path := os.path.join(self.model_dir, name)):
                files.write_text(path, "".join(json.dumps(line) + "\n" for line in lines))

    def add(self, name: str, line: Line) -> None:
        self._logs[name].append(line)
        if not self.model_dir:
            return
        with files.gfile.GFile(os.path.join(self.model_dir, name), "a") as file:
            file.write(json.dumps(line) + "\n")
        events = self._events = self._events or tf.summary.create_file_writer(os.path.join(self.model_dir, EVENTS))
        with events.as_default():
            for key in line.keys() - {"step", "replicas", "resumed_from"}:
                tf.summary.scalar(key, line[key], step=line["step"])
        events.flush()
