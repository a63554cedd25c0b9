"""The teacher of a distillation run: what it settles for the student, and its outputs for the training rows."""

import json
import logging
import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.config.choices import Choices
from xlnet_tf.data.batching import Data, Examples, Shuffled
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.display import Display
from xlnet_tf.errors import counted, listing, require
from xlnet_tf.runs.paths import TEACHER_OUTPUTS
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import Resumed, Start
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.distillation import Distillable
from xlnet_tf.tasks.supervised import Prepared, in_parts
from xlnet_tf.training.evaluator import Evaluator
from xlnet_tf.weights import folder
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)


def settings_for_student(teacher: Source, from_data: dict[str, Any]) -> dict[str, Any]:
    """The student gets the teacher's labels, in its order."""
    stored = registry.stored_settings(teacher)
    require(
        stored.get("pair", from_data.get("pair")) == from_data.get("pair"),
        f"Of the teacher {teacher.origin} and the training data, one has pairs of texts and the other single ones.",
    )
    if "labels" not in from_data:
        return {}
    known = set(map(label_key, stored["labels"]))
    unknown = [label for label in from_data["labels"] if label_key(label) not in known]
    require(not unknown, f"The teacher lacks the labels {listing(unknown)}. It knows: {listing(stored['labels'])}.")
    return {"labels": stored["labels"]}


def _checksum(teacher: Source, parts: Sequence[Prepared]) -> int:
    total = zlib.crc32(json.dumps([teacher.task, teacher.text, teacher.checksum()], sort_keys=True).encode())
    for part in parts:
        total = zlib.crc32(json.dumps([part.records.inputs, part.records.extras.get("starts")]).encode(), total)
    return total


def _compute(start: Start, parts: Sequence[Prepared], settings: Choices, display: Display) -> list[np.ndarray]:
    assert start.teacher is not None
    pair = {"pair": True} if "text_pair" in parts[0].records.inputs else {}  # another library's model does not say
    with start.devices.strategy.scope():
        teacher = registry.restore(start.teacher, pair, precision=settings["precision"])
    assert isinstance(teacher, Distillable)
    outputs = []
    with display.bar("Running the teacher") as progress:
        evaluator = Evaluator(teacher, start.devices, settings["eval_batch_size"], progress, settings["xla"])
        for part in parts:
            pieces = in_parts(teacher, teacher.prepare(part.records))
            outputs.append(np.concatenate([teacher.teacher_outputs(teacher.run(evaluator, x), x) for x in pieces]))
    return outputs


def _as_stored(computed: list[np.ndarray], stored: list[np.ndarray]) -> list[np.ndarray]:
    """Returns the stored outputs if they differ by rounding only, as those of a teacher that was saved again do."""
    if [part.shape for part in computed] != [part.shape for part in stored]:
        return computed
    pairs = zip(computed, stored, strict=True)
    return (
        stored if all(np.allclose(new, old, rtol=0.02, atol=0.02, equal_nan=True) for new, old in pairs) else computed
    )


def add_outputs(
    batches: Data,
    parts: Sequence[Prepared],
    student: Task,
    start: Start,
    settings: Choices,
    run_dir: RunDir,
    display: Display,
) -> Data:
    """They are kept in `model_dir`, so that a resumed run has the very same ones, and need not wait for them."""
    assert start.teacher and isinstance(student, Distillable) and isinstance(batches, Shuffled)
    log.info(f"Distilling from {start.teacher.origin}, on {counted(sum(len(x.records) for x in parts), 'row')}.")
    checksum = _checksum(start.teacher, parts)
    names = [f"{checksum:08x}/{n}" for n in range(len(parts))]
    path = run_dir.model_dir and os.path.join(run_dir.model_dir, TEACHER_OUTPUTS)
    stored = folder.read_tensors(path) if path and files.gfile.exists(path) else {}
    if all(start.devices.exchange(names[0] in stored)):
        log.info(f"The teacher's outputs are read from {path}.")
        outputs = [stored[name]() for name in names]
    else:
        outputs = _compute(start, parts, settings, display)
        if isinstance(start, Resumed) and stored:  # the checkpoint goes with the stored ones
            outputs = _as_stored(outputs, [stored[name]() for name in sorted(stored)])
        elif path and start.devices.is_chief:
            with files.publishing(path) as staged:
                folder.write_tensors(staged, dict(zip(names, outputs, strict=True)))
    examples = [student.with_teacher(part, x, parts[0].examples) for part, x in zip(parts, outputs, strict=True)]
    return batches.with_examples(Examples.join(examples))
