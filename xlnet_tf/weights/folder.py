"""Our model folder: `config.json`, `model.safetensors` and `spiece.model`."""

import dataclasses
import errno
import functools
import os
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some files hold)
import numpy as np
import safetensors
import safetensors.numpy

from xlnet_tf import files, templating
from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.config.model import provenance
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.model import lora
from xlnet_tf.text.tokenizer import Tokenizer, read_vocabulary
from xlnet_tf.weights import model_dir
from xlnet_tf.weights.source import Reader, Source, vocabulary_checksum

FORMAT_VERSION = 1
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "spiece.model"
CARD = "README.md"  # which only a converted model has, or one for transformers
_OWN_CARDS = (b"# A converted XLNet, ", b"---\nlibrary_name: transformers\ntags: [xlnet, xlnet-tf]\n")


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


def write_folder(
    folder: str, config: XLNetConfig, tokenizer: Tokenizer | None, task: dict[str, Any], weights: Mapping[str, Any]
) -> None:
    """Fills a new local folder. Callers make it appear atomically, through `files.publishing`."""
    os.makedirs(folder)
    write_tensors(os.path.join(folder, WEIGHTS), weights)
    text: dict[str, Any] = {}
    if tokenizer is not None:
        files.write_bytes(os.path.join(folder, VOCABULARY), tokenizer.proto)
        text = {**tokenizer.settings, "vocabulary_checksum": vocabulary_checksum(tokenizer)}
    description = {"format_version": FORMAT_VERSION, "model": dataclasses.asdict(config), "tokenizer": text}
    files.write_json(os.path.join(folder, CONFIG), description | {"task": task})


def write_card(folder: str, config: XLNetConfig, task: str) -> None:
    if config.converted_from:
        files.write_text(
            os.path.join(folder, CARD), templating.render("model_card.md", task=task, **provenance(config))
        )


def replace_task(folder: str, task: dict[str, Any]) -> None:
    description = files.read_json(path := os.path.join(folder, CONFIG))
    files.write_json(path, description | {"task": task})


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


def open_folder(folder: str, merge_lora: bool = True) -> Source:
    path = os.path.join(folder, CONFIG)
    description = files.read_versioned(path, FORMAT_VERSION)
    for key in ("model", "tokenizer", "task"):
        require(isinstance(description.get(key), dict), f'{path} has no "{key}" object.')
    if files.gfile.exists(os.path.join(folder, model_dir.PROGRESS)):
        damage = model_dir.damage(folder, [WEIGHTS])
        require(not damage, f"The checkpoint {folder} is damaged ({damage}).")
    text, tensors = description["tokenizer"], read_tensors(os.path.join(folder, WEIGHTS))
    return Source(
        origin=folder,
        config=from_mapping(XLNetConfig, description["model"]),
        tensors=_with_lora_merged(tensors) if merge_lora else tensors,
        task=description["task"],
        vocabulary=read_vocabulary(os.path.join(folder, VOCABULARY)) if text else None,
        text={key: bool(text.get(key)) for key in ("uncased", "keep_accents")},
        vocabulary_checksum=text.get("vocabulary_checksum"),
    )
