"""Where a training run keeps its model and its checkpoints."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require

log = logging.getLogger(__name__)

MODEL = "model"
CHECKPOINTS = "checkpoints"
PROGRESS = "progress.json"
RESULTS = "eval_results.json"
IS_STORED_MODEL = "is_stored_model"  # false in the scores of other weights or settings than those beside them


def stored_results(model_dir: str) -> dict[str, Any]:
    """Returns the scores of the model in this folder, if it has any."""
    results = files.read_json_if_any(os.path.join(model_dir, RESULTS))
    return results if results.get(IS_STORED_MODEL, True) else {}


def holding(folder: str) -> str | None:
    """Returns the model_dir whose model or checkpoint this folder is, if it is either."""
    parent, name = os.path.split(folder.rstrip("/") if files.is_remote(folder) else os.path.abspath(folder))
    if os.path.basename(parent) == CHECKPOINTS:
        return os.path.dirname(parent)
    return parent if name == MODEL else None


def checkpoint_path(model_dir: str, step: int) -> str:
    return os.path.join(model_dir, CHECKPOINTS, f"step-{step}")


def step_of(checkpoint: str) -> int:
    """Ours and the 2019 code's both end in it."""
    ending = checkpoint.rpartition("-")[2]
    return int(ending) if ending.isdigit() else 0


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


def whole_checkpoints(model_dir: str) -> Iterator[str]:
    """Newest first. The others are skipped, with a warning."""
    for step in reversed(checkpoint_steps(model_dir)):
        path = checkpoint_path(model_dir, step)
        if fault := damage(path):
            log.warning(f"The checkpoint {path} is damaged ({fault}), so it is skipped.")
        else:
            yield path


def newest_checkpoint(model_dir: str) -> str | None:
    """The one that a run resumes from, and that is loaded where there is no final model."""
    newest = next(whole_checkpoints(model_dir), None)
    require(
        newest or not checkpoint_steps(model_dir),
        f"Every checkpoint in {model_dir} is damaged. To train again there, pass `overwrite=True`.",
    )
    return newest
