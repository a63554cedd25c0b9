"""The teacher of a distillation run: what it settles for the student, and its outputs for the training rows."""

import json
import logging
import os
import zlib
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.errors import counted, listing, require
from xlnet_tf.runs.job import Job
from xlnet_tf.runs.spec import FineTuneSpec
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.distillation import Distillable
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.weights import folder
from xlnet_tf.weights.model_dir import TEACHER_OUTPUTS
from xlnet_tf.weights.opening import open_source
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_TASKS = ("classification", "multi_label", "regression", "tagging")


def open_teacher(spec: FineTuneSpec) -> Source | None:
    if not (spec.job.do_train and (location := spec.data.teacher)):
        return None
    teacher = spec.in_memory.get(location) or open_source(location)
    name = teacher.task.get("name")
    require(name in _TASKS, f"`teacher=` must be fine-tuned for one of {listing(_TASKS)}. {location} is for {name}.")
    return teacher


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


def _checksum(teacher: Source, parts: list[Prepared]) -> int:
    total = zlib.crc32(json.dumps([teacher.task, teacher.text], sort_keys=True).encode())
    for name in sorted(teacher.tensors):
        total = zlib.crc32(np.ascontiguousarray(teacher.tensors[name]()).data, total)
    for part in parts:
        total = zlib.crc32(json.dumps([part.records.inputs, part.records.extras.get("starts")]).encode(), total)
    return total


def _compute(job: Job[FineTuneSpec], source: Source, student: Supervised, parts: list[Prepared]) -> list[np.ndarray]:
    pair = {"pair": student.settings.pair} if hasattr(student.settings, "pair") else {}
    with job.devices.strategy.scope():
        teacher = registry.restore(source, pair, precision=student.backbone.dtype_policy.name)
    assert isinstance(teacher, Distillable)
    outputs = []
    with job.evaluator_with_bar(teacher, job.spec.job.eval_batch_size, "Running the teacher") as evaluator:
        for part in parts:
            pieces = teacher.in_parts(teacher.prepare(part.records))
            outputs.append(np.concatenate([teacher.teacher_outputs(teacher.run(evaluator, x), x) for x in pieces]))
    return outputs


def _outputs(job: Job[FineTuneSpec], teacher: Source, student: Supervised, parts: list[Prepared]) -> list[np.ndarray]:
    """They are kept in `model_dir`, so that a resumed run has the very same ones, and need not wait for them."""
    if not job.model_dir:
        return _compute(job, teacher, student, parts)
    path, checksum = os.path.join(job.model_dir, TEACHER_OUTPUTS), _checksum(teacher, parts)
    names = [f"{checksum:08x}/{n}" for n in range(len(parts))]
    stored = folder.read_tensors(path) if files.gfile.exists(path) else {}
    if all(job.devices.exchange(names[0] in stored)):
        log.info(f"The teacher's outputs are read from {path}.")
        return [stored[name]() for name in names]
    outputs = _compute(job, teacher, student, parts)
    if job.devices.is_chief and not (job.checkpoint and stored):  # the checkpoint belongs with the stored ones
        with files.publishing(path) as staged:
            folder.write_tensors(staged, dict(zip(names, outputs, strict=True)))
    return outputs


def taught(job: Job[FineTuneSpec], teacher: Source, student: Supervised, data: dict[str, Prepared]) -> Prepared:
    """The training data, followed by any unlabelled rows, with the teacher's outputs in its examples."""
    assert isinstance(student, Distillable)
    parts = [data[use] for use in ("train", "unlabelled") if use in data]
    log.info(f"Distilling from {teacher.origin}, on {counted(sum(len(part.records) for part in parts), 'row')}.")
    outputs = _outputs(job, teacher, student, parts)
    examples = [student.with_teacher(part, x, parts[0].examples) for part, x in zip(parts, outputs, strict=True)]
    return parts[0]._replace(examples=Examples.join(examples))
