"""A run's logs: JSON Lines with each step once, and TensorBoard's events."""

import json
import os
from typing import Any

import tensorflow as tf

from xlnet_tf import files

TRAIN_LOG, EVAL_LOG = "train_log.jsonl", "eval_log.jsonl"


def read_log(model_dir: str, name: str) -> list[dict[str, Any]]:
    """A line that a kill cut short is left out."""
    path = os.path.join(model_dir, name)
    lines = files.read_bytes(path).split(b"\n")[:-1] if files.gfile.exists(path) else []
    return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}")]


class History:
    def __init__(self, model_dir: str, resumed_from: int | None) -> None:
        """Forgets the steps after the checkpoint, since they will be taken again."""
        self.model_dir = model_dir
        last = -1 if resumed_from is None else resumed_from
        for name in (TRAIN_LOG, EVAL_LOG):
            kept = [json.dumps(line) + "\n" for line in read_log(model_dir, name) if line["step"] <= last]
            if kept or files.gfile.exists(os.path.join(model_dir, name)):
                files.write_text(os.path.join(model_dir, name), "".join(kept))
        self._events = tf.summary.create_file_writer(os.path.join(model_dir, "tensorboard"))

    def add(self, name: str, line: dict[str, Any]) -> None:
        with files.gfile.GFile(os.path.join(self.model_dir, name), "a") as file:
            file.write(json.dumps(line) + "\n")
        with self._events.as_default():
            for key in line.keys() - {"step", "replicas", "resumed_from"}:
                tf.summary.scalar(key, line[key], step=line["step"])
        self._events.flush()
