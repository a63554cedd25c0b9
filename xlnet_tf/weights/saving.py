"""Moving a task's weights to and from folders, sources and other tasks."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.data.readers.labels import shared_labels
from xlnet_tf.errors import listing, require
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights import folder, huggingface
from xlnet_tf.weights.judgement import Judgement
from xlnet_tf.weights.source import Reader, Source

log = logging.getLogger(__name__)

_OUTPUT_LAYER = ("logits/kernel", "logits/bias")


class Saveable(Protocol):
    """As much of a Task as is stored."""

    name: ClassVar[str]
    config: XLNetConfig
    settings: Any
    optional_tokenizer: Tokenizer | None
    lineage: Lineage
    judgement: Judgement

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def weights(self) -> dict[str, keras.Variable]: ...


def describe(task: Saveable) -> dict[str, Any]:
    return {"name": task.name, **dataclasses.asdict(task.settings)}


def snapshot(variable: tf.Variable) -> np.ndarray:
    """On a CPU it takes no memory, since TensorFlow copies a variable only when it is next written."""
    return np.asarray(memoryview(tf.convert_to_tensor(variable)))


def values(task: Saveable) -> dict[str, np.ndarray]:
    return {name: snapshot(weight.value) for name, weight in task.weights.items()}


def assign(task: Saveable, values: dict[str, np.ndarray]) -> None:
    for name, weight in task.weights.items():
        weight.assign(values[name])


def copy_weights(task: Saveable, other: Saveable) -> None:
    """One at a time, so that the host never holds a third copy."""
    for ours, theirs in zip(task.weights.values(), other.weights.values(), strict=True):
        ours.assign(theirs.numpy())


def _contents(task: Saveable) -> folder.Contents:
    tokenizer = task.optional_tokenizer
    return folder.Contents(task.config, tokenizer, describe(task), task.lineage, task.judgement, values(task))


def write(task: Saveable, local_folder: str) -> None:
    folder.write_folder(local_folder, _contents(task))


def _checksums(path: str) -> dict[str, int]:
    return {name: files.checksum(os.path.join(path, name)) for name in files.list_folder(path)}


def _set_aside(path: str) -> None:
    path = path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)
    aside = next(name for n in itertools.count(1) if not files.gfile.exists(name := f"{path}.replaced-{n}"))
    files.gfile.rename(path, aside)
    log.warning(f"{path} held another model, which is now {aside}. With `overwrite=True`, no copy is kept.")


def save(task: Saveable, path: str | os.PathLike, format: str = "native", *, keep_replaced: bool = False) -> None:
    """Writes a whole model folder, ours or one for transformers."""
    writer = {"native": folder.write_folder, "huggingface": huggingface.write_folder}[format]
    path = os.fspath(path)
    contents = _contents(task)
    folder.check_replaceable(path)
    wrong = [name for name, value in contents.weights.items() if not np.isfinite(value).all()]
    require(not wrong, f"The model was not saved, since some weights are not finite: {listing(wrong, 3)}.")
    with files.publishing(path, last=folder.CONFIG) as staged:
        writer(staged, contents)
        if format == "native":
            folder.write_card(staged, task.config, task.name)
        if keep_replaced and files.list_folder(path) and _checksums(path) != _checksums(staged):
            _set_aside(path)


def as_source(task: Saveable, origin: str) -> Source:
    """The task as a model to start from. Its weights are only read."""
    tokenizer = task.optional_tokenizer
    return Source(
        origin=origin,
        config=task.config,
        tensors={name: weight.numpy for name, weight in task.weights.items()},
        task=describe(task),
        lineage=task.lineage,
        judgement=task.judgement,
        vocabulary=tokenizer.proto if tokenizer else None,
        text=tokenizer.settings if tokenizer else {},
    )


def has_weights_of(task: Saveable, source: Source) -> bool:
    weights = task.weights
    if weights.keys() != source.tensors.keys():
        return False
    return all(np.array_equal(snapshot(weight.value), source.tensors[name]()) for name, weight in weights.items())


def reads_as(task: Saveable, source: Source) -> bool:
    """Whether no setting of the backbone or of the tokenizer differs from the source's."""
    text = task.optional_tokenizer.settings if task.optional_tokenizer else source.text
    return task.config == source.config and text == source.text


def is_set_as(task: Saveable, source: Source) -> bool:
    """Whether none of the task's own settings differs either."""
    is_same_task = source.task.get("name") == task.name
    return is_same_task and from_mapping(type(task.settings), source.task) == task.settings and reads_as(task, source)


def require_output_layer(task: Saveable, source: Source) -> None:
    """For a model that is used as it is. Without this, its data would first be refused for having unknown labels."""
    has_one = "labels" in describe(task)
    require(not has_one or has_same_outputs(task, source.task), source.without_head(_OUTPUT_LAYER))


def has_same_outputs(task: Saveable, stored: dict[str, Any]) -> bool:
    """Whether a source was trained for the same task and the same labels, as far as it tells them."""
    labels = task.labels
    if stored.get("name") != task.name:
        return False
    if stored.get("target_scale", 1.0) != describe(task).get("target_scale", 1.0):
        return False
    if stored.get("labels"):
        return tuple(stored["labels"]) == labels
    return stored.get("label_count", 1) == (len(labels) or 1)


def shared_outputs(task: Saveable, source: Source) -> dict[int, int]:
    """Maps the place of each label whose output weights a source can give the task to its place there."""
    is_same_task = source.task.get("name") == task.name
    own = describe(task)
    if is_same_task and "target_scale" in own and own["pair"] and source.task.get("pair"):
        return {0: 0}  # in other units. A head for pairs could not be fitted anew, as one for single texts is
    return shared_labels(task.labels, source.task.get("labels", ())) if is_same_task else {}


def _for_other_labels(read: Reader, shared: Mapping[int, int], count: int) -> np.ndarray:
    """A new label starts from the mean of the old ones, so no model chooses it until it is fitted or trained."""
    old = read()
    new = np.repeat(old.mean(axis=-1, keepdims=True), count, axis=-1)
    new[..., list(shared)] = old[..., list(shared.values())]
    return new


def load(task: Saveable, source: Source, *, may_be_fresh: bool) -> None:
    labels = task.labels
    skip: list[str] = []
    if not has_same_outputs(task, source.task):
        shared = shared_outputs(task, source)
        if shared and may_be_fresh and not labels:
            log.info("Keeping the output weights, for numbers in other units.")
        elif shared and may_be_fresh:
            log.info(f"Keeping the output weights of {len(shared):,} of the {len(labels):,} labels. The rest are new.")
            readers = {
                x: functools.partial(_for_other_labels, source.tensors[x], shared, len(labels)) for x in _OUTPUT_LAYER
            }
            source = dataclasses.replace(source, tensors=source.tensors | readers)
        else:
            skip += _OUTPUT_LAYER
    source.load_into(task.weights, may_be_fresh=may_be_fresh, skip=skip)
