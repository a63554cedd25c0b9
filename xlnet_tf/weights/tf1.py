"""Checkpoints of the 2019 code."""

import functools
import os
import re
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.weights import past
from xlnet_tf.weights.names import Name, backbone_names, head_names
from xlnet_tf.weights.source import Source

_NOT_A_WEIGHT = re.compile(r"/(Adam(_1)?|adam_[mv])$|^(global_step|beta[12]_power)$")
_SCOPE = re.compile(r"model/((?:classification|regression)_.*)/logit/kernel")


def find_prefixes(folder: str) -> list[str]:
    """The checkpoints in a folder, by step. Its `checkpoint` file is not read: that may name another machine's."""
    names = [name.removesuffix(".index") for name in files.list_folder(folder) if name.endswith(".index")]
    names.sort(key=lambda name: int(step[0]) if (step := re.search(r"\d+$", name)) else -1)
    return [os.path.join(folder, name) for name in names]


def read_config(path: str) -> XLNetConfig:
    values = files.read_json(path)
    require("d_model" in values, f"{path} is not an XLNet config: it has no d_model.")
    try:
        return from_mapping(XLNetConfig, values)
    except XLNetError as error:
        raise XLNetError(f"{path}: {error}") from None


def heads(shapes: dict[str, list[int]]) -> dict[str, dict[str, Any]]:
    """The fine-tuned heads in a checkpoint, by scope, each with the task that it serves."""
    found: dict[str, dict[str, Any]] = {}
    summary = {"use_summ_proj": "model/sequnece_summary/summary/kernel" in shapes}
    for name, shape in shapes.items():
        if scope := _SCOPE.fullmatch(name):
            if scope[1].startswith("regression"):
                found[scope[1]] = {"name": "regression", **summary}
            else:
                found[scope[1]] = {"name": "classification", "label_count": shape[1], **summary}
            found[scope[1]]["scope"] = scope[1].partition("_")[2]
    if "logits/dense/kernel" in shapes:
        found["race"] = {"name": "multiple_choice", "max_seq_length": 512, **summary}
    if "start_logits/dense/kernel" in shapes:
        found["squad"] = {"name": "question_answering"}
    if len(found) == 1 and "model/sequnece_summary/summary_bias" in shapes:
        next(iter(found.values()))["summary_type"] = "attn"
    return found


def _chosen_head(found: dict[str, dict[str, Any]], asked: str | None) -> str | None:
    """Returns the full name of the head that was asked for by its scope, or of the only one if none was."""
    if asked is None and len(found) == 1:
        return next(iter(found))
    for name, task in found.items():
        if asked and task.get("scope") == asked:
            return name
    return asked


def open_checkpoint(prefix: str, config: XLNetConfig, head: str | None = None) -> Source:
    """`head` picks a fine-tuned head, by its scope or its task's name. With None, a checkpoint's only one is taken."""
    data = files.gfile.glob(f"{prefix}.data-*")
    require(data, f"{prefix}.index has no {os.path.basename(prefix)}.data-* beside it. Copy those files too.")
    for path in (f"{prefix}.index", *data):
        files.refuse_lfs_pointer(path)
    try:
        reader = tf.train.load_checkpoint(prefix)
        shapes = {k: v for k, v in reader.get_variable_to_shape_map().items() if not _NOT_A_WEIGHT.search(k)}
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError):
        raise XLNetError(f"{prefix}.index is cut short or damaged. Copy or download it again.") from None

    def read(name: Name) -> np.ndarray:
        try:
            value = reader.get_tensor(name.tf1)
        except (tf.errors.OpError, IndexError, RuntimeError):
            raise XLNetError(f"{data[0]} is cut short or damaged. Copy or download it again.") from None
        if name.layer is not None:
            require(
                len(value) == config.n_layer,
                f"{prefix}: {name.tf1} has shape {value.shape}, which does not fit a config of {config.n_layer} "
                f"layers with untie_r={config.untie_r}. Give its own config, by `model_config_path=`.",
            )
            return value[name.layer]
        return value.reshape(-1) if name.ours.endswith("mask_emb") else value

    found = heads(shapes)
    head = _chosen_head(found, head)
    task = found.get(head or "", {"name": "pretraining" if "model/lm_loss/bias" in shapes else "encoder"})
    logits = "logits/dense" if head == "race" else f"model/{head}/logit"
    names = [name for name in (*backbone_names(config), *head_names(logits)) if name.tf1 in shapes]
    require(names, f"{prefix} holds no weight of an XLNet. It has {listing(sorted(shapes), 3)}.")
    return Source(
        origin=prefix,
        config=config,
        tensors={name.ours: functools.partial(read, name) for name in names},
        task=task,
        lineage=past.unrecorded_lineage(task["name"]),
        left=sorted(set(shapes) - {name.tf1 for name in names}),
        other_heads=[name for name in found if name != head],
    )
