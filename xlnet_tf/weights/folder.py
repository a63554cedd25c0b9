"""Our model folder: `config.json`, `model.safetensors` and `spiece.model`."""

import dataclasses
import errno
import functools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some files hold)
import numpy as np
import safetensors
import safetensors.numpy

from xlnet_tf import files, templating
from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.config.model import provenance
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.model import lora
from xlnet_tf.text.tokenizer import Tokenizer, read_vocabulary
from xlnet_tf.weights import model_dir, past
from xlnet_tf.weights.judgement import Judgement
from xlnet_tf.weights.source import Reader, Source, vocabulary_checksum

FORMAT_VERSION = 2
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "spiece.model"
CARD = "README.md"  # which only a converted model has, or one for transformers
_OWN_CARDS = (b"# A converted XLNet, ", b"---\nlibrary_name: transformers\ntags: [xlnet, xlnet-tf]\n")


class Contents(NamedTuple):
    """All that a model folder holds."""

    config: XLNetConfig
    tokenizer: Tokenizer | None
    task: dict[str, Any]  # its name and its settings
    lineage: Lineage
    judgement: Judgement
    weights: Mapping[str, Any]


def write_tensors(path: str, tensors: Mapping[str, Any], metadata: dict[str, str] | None = None) -> None:
    arrays = {name: np.require(np.asarray(value), requirements="C") for name, value in tensors.items()}
    try:
        safetensors.numpy.save_file(arrays, path, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(errno.EIO, str(error), path) from None
    os.chmod(path, os.stat(os.path.dirname(path)).st_mode & 0o666)  # the library leaves it private


def read_tensors(path: str) -> dict[str, Reader]:
    files.refuse_lfs_pointer(path)
    local = files.local_copy(path)

    def read(name: str) -> np.ndarray:
        # Opened anew each time, so that the mapped pages of earlier weights are let go.
        with safetensors.safe_open(local, "np") as file:
            return file.get_tensor(name)

    try:
        with safetensors.safe_open(local, "np") as file:
            return {name: functools.partial(read, name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise XLNetError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None


def _about_the_task(task: dict[str, Any], lineage: Lineage, judgement: Judgement, in_place: bool) -> dict[str, Any]:
    return {
        "task": task,
        "judgement": past.judgement_as_json(judgement),
        "lineage": past.lineage_as_json(lineage, in_place),
    }


def write_folder(folder: str, model: Contents) -> None:
    """Fills a new local folder. Callers make it appear atomically, through `files.publishing`."""
    os.makedirs(folder)
    write_tensors(os.path.join(folder, WEIGHTS), model.weights)
    text: dict[str, Any] = {}
    if model.tokenizer is not None:
        files.write_bytes(os.path.join(folder, VOCABULARY), model.tokenizer.proto)
        text = {**model.tokenizer.settings, "vocabulary_checksum": vocabulary_checksum(model.tokenizer)}
    description = {"format_version": FORMAT_VERSION, "model": dataclasses.asdict(model.config), "tokenizer": text}
    description |= _about_the_task(model.task, model.lineage, model.judgement, in_place=False)
    files.write_json(os.path.join(folder, CONFIG), description)


def update(folder: str, task: dict[str, Any], lineage: Lineage, judgement: Judgement) -> None:
    """Replaces what is known of a stored model, in one atomic write. Its weights stay."""
    path = os.path.join(folder, CONFIG)
    description = files.read_json(path) | {"format_version": FORMAT_VERSION}
    files.write_json(path, description | _about_the_task(task, lineage, judgement, in_place=True))


def write_card(folder: str, config: XLNetConfig, task: str) -> None:
    if config.converted_from:
        files.write_text(
            os.path.join(folder, CARD), templating.render("model_card.md", task=task, **provenance(config))
        )


def is_folder(folder: str) -> bool:
    path = os.path.join(folder, CONFIG)
    return files.gfile.exists(path) and "format_version" in files.read_json(path)


def check_replaceable(folder: str) -> None:
    """Writing replaces a folder whole, so it must hold nothing but a model."""
    ours = {CONFIG, WEIGHTS, VOCABULARY, "tokenizer.json", "tokenizer_config.json"}
    card = os.path.join(folder, CARD)
    if files.gfile.exists(card) and files.read_bytes(card).startswith(_OWN_CARDS):
        ours.add(CARD)
    require(files.gfile.isdir(folder) or not files.gfile.exists(folder), f"{folder} is a file, not a folder.")
    others = sorted(set(files.list_folder(folder)) - ours)
    require(not others, f"{folder} holds other files, such as {listing(others[:1])}. Choose a new or empty folder.")
    if files.gfile.exists(path := os.path.join(folder, CONFIG)):
        found = files.read_json(path)
        ours_or_hubs = "format_version" in found or found.get("model_type") == "xlnet"
        require(ours_or_hubs, f"{folder} holds a model that is no XLNet. Choose a new or empty folder.")


def _with_lora_merged(tensors: dict[str, Reader]) -> dict[str, Reader]:
    """A checkpoint of a LoRA run holds the updates apart from the frozen kernels."""

    def read(layer: str) -> np.ndarray:
        return lora.merged(*(tensors[f"{layer}/{name}"]() for name in ("kernel", *lora.FACTORS)))

    layers = [name.rpartition("/")[0] for name in tensors if name.endswith(lora.FACTORS[0])]
    plain = {name: reader for name, reader in tensors.items() if not name.endswith(lora.FACTORS)}
    return plain | {f"{layer}/kernel": functools.partial(read, layer) for layer in layers}


def _read_past(folder: str, description: dict[str, Any]) -> tuple[Lineage, Judgement]:
    try:
        if description["format_version"] > 1:
            return past.lineage_from_json(description["lineage"]), past.judgement_from_json(description["judgement"])
        lineage = past.lineage_of_folder_1(description["task"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise XLNetError(
            f"{os.path.join(folder, CONFIG)} is damaged: its record of the model's past fails at {error}."
        ) from None
    home = model_dir.holding(folder)
    has_scores = home and not is_checkpoint(folder)
    return lineage, past.judgement_of_folder_1(model_dir.stored_results(str(home)) if has_scores else {})


def is_checkpoint(folder: str) -> bool:
    return files.gfile.exists(os.path.join(folder, model_dir.PROGRESS))


def open_folder(folder: str, merge_lora: bool = True) -> Source:
    path = os.path.join(folder, CONFIG)
    description = files.read_versioned(path, FORMAT_VERSION)
    for key in ("model", "tokenizer", "task"):
        require(isinstance(description.get(key), dict), f'{path} has no "{key}" object.')
    if is_checkpoint(folder):
        damage = model_dir.damage(folder, [WEIGHTS])
        require(not damage, f"The checkpoint {folder} is damaged ({damage}).")
    text, tensors = description["tokenizer"], read_tensors(os.path.join(folder, WEIGHTS))
    lineage, judgement = _read_past(folder, description)
    return Source(
        origin=folder,
        config=from_mapping(XLNetConfig, description["model"]),
        tensors=_with_lora_merged(tensors) if merge_lora else tensors,
        task={name: value for name, value in description["task"].items() if name != "trained_on"},
        lineage=lineage,
        judgement=judgement,
        vocabulary=read_vocabulary(os.path.join(folder, VOCABULARY)) if text else None,
        text={key: bool(text.get(key)) for key in ("uncased", "keep_accents")},
        vocabulary_checksum=text.get("vocabulary_checksum"),
    )
