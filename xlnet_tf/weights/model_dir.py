"""Where a training run keeps its model and its checkpoints."""

import os
import re
from collections.abc import Collection

from xlnet_tf import files
from xlnet_tf.errors import XLNetError

MODEL, CHECKPOINTS, PROGRESS, RESULTS = "model", "checkpoints", "progress.json", "eval_results.json"
REPORT, CORPUS, EVAL_CORPUS = "report.html", "corpus", "eval_corpus"
MISTAKES, LABEL_ERRORS, TEACHER_OUTPUTS = "mistakes.csv", "label_errors.csv", "teacher_outputs.safetensors"


def checkpoint_path(model_dir: str, step: int) -> str:
    return os.path.join(model_dir, CHECKPOINTS, f"step-{step}")


def checkpoint_steps(model_dir: str) -> list[int]:
    """Oldest first. An upload that was cut short has no progress file, and does not count."""
    names = (re.fullmatch(r"step-(\d+)", name) for name in files.list_folder(os.path.join(model_dir, CHECKPOINTS)))
    steps = sorted(int(name[1]) for name in names if name)
    if files.is_remote(model_dir):
        return [n for n in steps if files.gfile.exists(os.path.join(checkpoint_path(model_dir, n), PROGRESS))]
    return steps


def damage(checkpoint: str, names: Collection[str] = ()) -> str | None:
    """What is wrong with a checkpoint's files, or with the named ones, if anything."""
    try:
        checksums = files.read_json(os.path.join(checkpoint, PROGRESS))["checksums"]
        wrong = [x for x in names or checksums if files.checksum(os.path.join(checkpoint, x)) != checksums[x]]
    except (XLNetError, KeyError) as error:
        return str(error).rstrip(".")
    return f"{wrong[0]} has changed since it was written" if wrong else None
