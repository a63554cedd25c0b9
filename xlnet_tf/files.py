"""Reading and atomic writing, for local paths and for any URL that `tf.io.gfile` knows, such as gs://."""

import atexit
import contextlib
import glob
import io
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import tensorflow as tf

from xlnet_tf.errors import XLNetError, require

gfile = tf.io.gfile
PARTIAL = ".partial-"


def is_remote(path: str) -> bool:
    return "://" in path


def is_stream(path: str) -> bool:
    """A pipe, a device or an open descriptor, which is written to and never replaced."""
    if re.fullmatch(r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+", path):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


class _RemoteFile(io.RawIOBase):
    """A GFile with the interface that `io`, `gzip` and `zipfile` expect."""

    def __init__(self, path: str) -> None:
        self._file = gfile.GFile(path, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_binary(path: str) -> BinaryIO:
    require(gfile.exists(path), f"{path}: no such file.")
    require(not gfile.isdir(path), f"{path} is a folder, where a file is needed.")
    return io.BufferedReader(_RemoteFile(path)) if is_remote(path) else open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_binary(path) as file:
        return file.read()


def checksum(path: str) -> int:
    total = 0
    with open_binary(path) as file:
        while chunk := file.read(2**22):
            total = zlib.crc32(chunk, total)
    return total


def refuse_lfs_pointer(path: str) -> None:
    with open_binary(path) as file:
        pointer = file.read(23) == b"version https://git-lfs"
    require(not pointer, f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` there.")


def read_json(path: str) -> dict[str, Any]:
    refuse_lfs_pointer(path)
    try:
        value = json.loads(read_bytes(path))
    except ValueError as error:
        raise XLNetError(f"{path} is not valid JSON: {error}.") from None
    require(isinstance(value, dict), f"{path} should hold a JSON object.")
    return value


def read_json_if_any(path: str) -> dict[str, Any]:
    return read_json(path) if gfile.exists(path) else {}


def read_versioned(path: str, version: int) -> dict[str, Any]:
    """One of our own JSON files, refused if a later release wrote it."""
    value = read_json(path)
    found = value.get("format_version")
    require(
        found in range(1, version + 1),
        f"{path} has format version {found}, and this release reads up to {version}. Upgrade xlnet-tf.",
    )
    return value


def list_folder(folder: str) -> list[str]:
    return sorted(name.rstrip("/") for name in gfile.listdir(folder)) if gfile.isdir(folder) else []


def matching(pattern: str) -> list[str]:
    """Returns the paths that match a glob, in order. A path that exists is taken as it is, whatever signs it holds."""
    if gfile.exists(pattern):
        return [pattern]
    return sorted(gfile.glob(pattern) if is_remote(pattern) else glob.glob(pattern, recursive=True))


def scratch_folder() -> str:
    """A local folder that lasts until the process ends."""
    folder = tempfile.mkdtemp(prefix="xlnet-tf-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def local_copy(path: str) -> str:
    """The path itself, or a downloaded copy, for libraries that open local files only."""
    if not is_remote(path):
        return path
    copy = os.path.join(scratch_folder(), os.path.basename(path))
    gfile.copy(path, copy)
    return copy


def cached_copy(path: str) -> str:
    """As `local_copy`, but kept for later runs. Only for a file whose name changes whenever its content does."""
    if not is_remote(path):
        return path
    copy = os.path.join(cache_folder(), os.path.basename(path))
    if not (os.path.exists(copy) and os.path.getsize(copy) == gfile.stat(path).length):
        with publishing(copy) as staged:
            gfile.copy(path, staged)
    return copy


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "xlnet-tf")


def remove(path: str) -> None:
    if gfile.isdir(path):
        gfile.rmtree(path)
    elif gfile.exists(path):
        gfile.remove(path)


def remove_partial(folder: str, name: str = "") -> None:
    """Removes what a killed writer left. Only for a caller that knows that no other is at work."""
    for entry in list_folder(folder):
        if entry.startswith(PARTIAL + name):
            remove(os.path.join(folder, entry))


@contextlib.contextmanager
def publishing(path: str, *, last: str = "", replace: bool = True) -> Iterator[str]:
    """Yields a local path at which to make a file or a folder, which then appears at `path` whole.

    Object stores cannot rename a folder. There each file is uploaded atomically, and the one named `last`
    goes last, as the mark of a complete folder.
    """
    if os.path.isdir(path):
        path = os.path.realpath(path)  # a link to a folder stays one
    parent, name = os.path.split(path.rstrip("/"))
    if not is_stream(path):
        gfile.makedirs(parent or ".")
    home = tempfile.gettempdir() if is_remote(path) or is_stream(path) else parent
    staged = os.path.join(home, f"{PARTIAL}{name}-{uuid.uuid4().hex[:8]}")
    try:
        yield staged
        if is_remote(path):
            _upload(staged, path, last)
        elif is_stream(path):
            with open(staged, "rb") as file, open(path, "ab") as stream:
                shutil.copyfileobj(file, stream)
        else:
            _move_into_place(staged, os.path.join(parent, name), replace)
    finally:
        remove(staged)


def _files_under(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]


def _move_into_place(staged: str, path: str, replace: bool) -> None:
    for name in _files_under(staged):
        with open(name, "rb") as file:
            os.fsync(file.fileno())
    if replace and os.path.isdir(staged) and os.path.isdir(path):
        os.rename(path, staged + "-old")
        os.rename(staged, path)
        shutil.rmtree(staged + "-old")
    else:
        os.replace(staged, path)


def _upload(staged: str, path: str, last: str) -> None:
    if last:
        remove(os.path.join(path, last))
    for name in sorted(_files_under(staged), key=lambda name: os.path.basename(name) == last):
        target = path.rstrip("/") + name.removeprefix(staged)
        gfile.makedirs(os.path.dirname(target))
        gfile.copy(name, target, overwrite=True)


def write_bytes(path: str, data: bytes) -> None:
    with publishing(path) as staged, open(staged, "wb") as file:
        file.write(data)


def write_text(path: str, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")
