"""Checking, before any work, that what a job will write harms nothing that it reads, and that it can be written."""

import os
import pathlib
import tempfile
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import tensorflow as tf

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require


class Output(NamedTuple):
    setting: str  # the one that decides the path
    path: str
    kind: Literal["file", "replaced folder", "folder"]  # the last is added to, and what it holds stays


def _real(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.realpath(path)


def is_same(path: str, other: str) -> bool:
    """Through symbolic and hard links too."""
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return _real(path) == _real(other)


def _and_parents(path: str) -> list[str]:
    """The nearest first."""
    scheme, separator, rest = _real(path).rpartition("://")
    location = pathlib.PurePosixPath(rest)
    return [f"{scheme}{separator}{x}" for x in (location, *location.parents) if str(x) != "."]


def is_inside(path: str, folder: str) -> bool:
    """A folder counts as inside itself."""
    return _real(folder) in _and_parents(path)


def outside(paths: Iterable[str], others: Iterable[str]) -> list[str]:
    """The paths that are none of the others, and lie in none of them."""
    excluded = set(map(_real, others))
    return [path for path in paths if not excluded or excluded.isdisjoint(_and_parents(path))]


def _finished_product(folder: str) -> str | None:
    if any(files.gfile.exists(os.path.join(folder, name)) for name in ("saved_model.pb", "assets.extra/model.json")):
        return "an exported model"
    config, weights = (os.path.join(folder, name) for name in ("config.json", "model.safetensors"))
    if files.gfile.exists(config) and files.gfile.exists(weights) and b'"format_version"' in files.read_bytes(config):
        return "a model folder"
    return None


def _folders_around(output: Output) -> list[str]:
    """Those that it adds something to, the nearest first."""
    itself, *above = _and_parents(output.path)
    return [itself, *above] if output.kind == "folder" else above


def _check_writable(output: Output) -> None:
    if files.is_remote(output.path):
        probe = os.path.join(_folders_around(output)[0], f"{files.PARTIAL}probe")
        try:
            files.write_bytes(probe, b"")
            files.remove(probe)
        except tf.errors.OpError as error:
            raise XLNetError(f"`{output.setting}=`: cannot write {output.path}: {error.message[:300]}") from None
        return
    nearest = next(filter(os.path.exists, _folders_around(output)))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise XLNetError(f"`{output.setting}=`: cannot write in {nearest}: {error.strerror}.") from None


def _check_spares(output: Output, path: str) -> None:
    remedy = f"Choose another `{output.setting}=`."
    if output.kind == "file":
        require(not is_same(output.path, path), f"Writing {output.path} would replace the input {path}. {remedy}")
    if output.kind == "replaced folder":
        require(not is_inside(path, output.path), f"Writing {output.path} would remove the input {path}. {remedy}")


def check(outputs: Collection[Output], inputs: Iterable[str], optional: Collection[Output] = ()) -> None:
    """`optional` outputs are left out where they cannot be written."""
    inputs, everything = list(inputs), [*outputs, *optional]
    for output in everything:
        if output.kind == "file" and files.is_stream(output.path):
            continue
        remedy = f"Choose another `{output.setting}=`."
        require(output.kind != "file" or not files.gfile.isdir(output.path), f"{output.path} is a folder. {remedy}")
        for path in inputs:
            _check_spares(output, path)
        for folder in _folders_around(output):
            product = _finished_product(folder)
            require(not product, f"`{output.setting}=` would write into {folder}, which is {product}. {remedy}")
        for other in everything:
            if other is not output and other.kind != "folder":
                require(
                    not is_inside(output.path, other.path),
                    f"`{output.setting}=` would write into {other.path}, which this run replaces. {remedy}",
                )
        if output in outputs:
            _check_writable(output)
