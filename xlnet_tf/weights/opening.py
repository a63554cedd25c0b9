"""Opening a model wherever and however it is stored."""

import contextlib
import dataclasses
import os
import re
import shutil
import zipfile
import zlib

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.text.tokenizer import read_vocabulary
from xlnet_tf.weights import folder, hub, huggingface, model_dir, tf1
from xlnet_tf.weights.bert import reading as bert
from xlnet_tf.weights.bert.reading import BertEncoder
from xlnet_tf.weights.source import Source

_MOST_UNZIPPED = 2**34


def open_model(
    location: str, *, config_path: str | None = None, vocabulary_path: str | None = None, head: str | None = None
) -> Source | BertEncoder:
    """An XLNet, or an encoder that has yet to be converted. `head` picks one of a 2019 checkpoint's heads."""
    source = _open(os.path.expanduser(location), config_path, head)
    if isinstance(source, BertEncoder):
        require(
            not (config_path or vocabulary_path),
            f"{location} has its own config and vocabulary. Leave out `model_config_path=` and `spiece_model_file=`.",
        )
        return source
    if vocabulary_path:
        source.vocabulary = read_vocabulary(vocabulary_path)
    require(
        vocabulary_path or not source.added_tokens,
        f"{source.origin} was trained with added tokens, which our tokenizer would split into pieces: "
        f"{listing(source.added_tokens)}. If your texts hold none, name its spiece.model with `spiece_model_file=`.",
    )
    return source


def checkpoints_in(run: str) -> list[str]:
    """Our whole ones, or else the 2019 code's, oldest first."""
    return list(model_dir.whole_checkpoints(run))[::-1] or tf1.find_prefixes(run)


def model_in(run: str) -> str | None:
    """What a model_dir has to offer: its model, or else its newest checkpoint, ours or the 2019 code's."""
    finished = os.path.join(run, model_dir.MODEL)
    if folder.is_folder(finished):
        return finished
    return model_dir.newest_checkpoint(run) or next(reversed(tf1.find_prefixes(run)), None)


def _open_ours(location: str) -> Source:
    """A checkpoint is written before it is judged. So if it became its run's model, it has that model's judgement."""
    source = folder.open_folder(location)
    home = model_dir.holding(location)
    if home and folder.is_checkpoint(location):
        with contextlib.suppress(XLNetError):  # the run has no model yet
            model = folder.open_folder(os.path.join(home, model_dir.MODEL))
            if model.judgement.refusals and model.checksum() == source.checksum():
                source.judgement = model.judgement
    return source


def _open_directory(location: str, config_path: str | None, head: str | None) -> Source | BertEncoder:
    if folder.is_folder(location):
        return _open_ours(location)
    if bert.is_encoder(location, location):
        return BertEncoder(location, origin=location, name=_folder_name(location))
    if huggingface.weights_path(location):
        return huggingface.open_folder(location, config_path)
    inside = [name for name in files.list_folder(location) if not re.match(r"\.|__|.*\.replaced-\d+$", name)]
    only = os.path.join(location, inside[0]) if len(inside) == 1 else None
    found = model_in(location) or (only if only and files.gfile.isdir(only) else None)
    require(
        found,
        f"{location} holds no model. Expected config.json with model.safetensors or pytorch_model.bin, "
        "a 2019 checkpoint (*.index), or a model_dir.",
    )
    return _open(str(found), config_path, head)


def _open(location: str, config_path: str | None, head: str | None) -> Source | BertEncoder:
    prefix = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", location)
    if files.gfile.exists(f"{prefix}.index"):
        return _open_2019(prefix, config_path, head)
    if files.gfile.isdir(location):
        return _open_directory(location, config_path, head)
    if files.gfile.exists(location):
        if os.path.basename(location) in (folder.CONFIG, *hub.WEIGHT_FILES):
            return _open(os.path.dirname(location) or ".", config_path, head)
        source = _open(_unzip(location), config_path, head)
        source.origin = location
        if isinstance(source, BertEncoder):
            source.config = dataclasses.replace(source.config, converted_from=os.path.basename(location))
        return source
    require(hub.is_name(location), f"{location}: no such file, folder or checkpoint.")
    repository = hub.Repository(location)
    if bert.is_encoder(repository.folder, location):
        return bert.download(repository)
    huggingface.download(repository)
    source = huggingface.open_folder(repository.folder, config_path)
    source.origin = location
    return source


def _folder_name(path: str) -> str:
    """A folder of the hub's cache goes by its model's name."""
    path = os.path.abspath(path)
    cached = re.search(r"/models--([^/]+)/snapshots/[^/]+$", path)
    return cached[1].replace("--", "/") if cached else os.path.basename(path)


def _open_2019(prefix: str, config_path: str | None, head: str | None) -> Source:
    home = os.path.dirname(prefix)
    beside = [os.path.join(home, name) for name in ("xlnet_config.json", "config.json")]
    config_path = config_path or next(filter(files.gfile.exists, beside), None)
    require(config_path, f"{prefix} has no xlnet_config.json beside it. Name its config, with `model_config_path=`.")
    source = tf1.open_checkpoint(prefix, tf1.read_config(str(config_path)), head)
    if files.gfile.exists(vocabulary := os.path.join(home, folder.VOCABULARY)):
        source.vocabulary = read_vocabulary(vocabulary)
    return source


def _unzip(path: str) -> str:
    files.refuse_lfs_pointer(path)
    target = files.scratch_folder()
    try:
        with files.open_binary(path) as file, zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                leaves = re.match(r"[/\\]|[A-Za-z]:", name) or ".." in re.split(r"[/\\]", name)
                require(
                    not leaves,
                    f"{path} has an entry that leaves its folder, {name!r}. Get it again from a source you trust.",
                )
            size = sum(member.file_size for member in archive.infolist())
            require(
                size <= min(_MOST_UNZIPPED, shutil.disk_usage(target).free),
                f"{path} unzips to {size / 2**30:.1f} GB, too much for {target}. Unzip it, and name the folder.",
            )
            archive.extractall(target)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise XLNetError(
            f"{path} is not a model, or is a zip that is cut short. Name a folder, a checkpoint prefix or a whole zip."
        ) from None
    return target
