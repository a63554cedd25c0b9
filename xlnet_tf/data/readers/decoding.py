"""From a file's bytes to text: gzip, and the encodings that people really save."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TextIO

import chardet

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require

MAX_BYTES = 2**31  # of a file that is read whole, after decompression
_SAMPLE = 2**20
_LEAST_CONFIDENCE = 0.01  # chardet names some code page for any bytes at all
# Logs and pasted texts hold these control characters, which chardet takes for a sign of binary data.
_ESCAPES_AS_SPACES = bytes.maketrans(b"\x1b\x1c\x1d\x1e\x1f", b"     ")


def suffix(path: str) -> str:
    """The file's type by its name: "csv" for "Reviews.CSV.gz"."""
    return path.lower().removesuffix(".gz").rpartition(".")[2]


@contextlib.contextmanager
def _open_unzipped(path: str) -> Iterator[BinaryIO]:
    with files.open_binary(path) as file:
        zipped = file.peek(2)[:2] == b"\x1f\x8b"  # type: ignore[attr-defined]
        try:
            yield gzip.GzipFile(fileobj=file) if zipped else file  # type: ignore[misc]
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise XLNetError(f"{path} is a gzip file that is cut short or damaged.") from None


def read_start(path: str, count: int) -> bytes:
    with _open_unzipped(path) as file:
        return file.read(count)


def read_unzipped(path: str) -> bytes:
    with _open_unzipped(path) as file:
        chunks = []
        while chunk := file.read(2**24):
            chunks.append(chunk)
            require(len(chunks) * 2**24 <= MAX_BYTES, f"{path} holds more than 2 GB, which is the limit. Split it.")
    return b"".join(chunks)


def _choose(path: str, data: bytes, encoding: str | None) -> str:
    if not encoding:
        found = chardet.detect(data.translate(_ESCAPES_AS_SPACES), max_bytes=max(len(data), 1))
        encoding = found["encoding"]
        require(encoding, f"{path} holds bytes that are not text.")
        require(
            found["confidence"] >= _LEAST_CONFIDENCE,
            f'{path} fits no encoding well. It may have broken bytes: `encoding="utf-8"` names the first such line.',
        )
        return "utf-8" if encoding == "ascii" else str(encoding)  # which the rest of a streamed file is likeliest to be
    try:
        b"x".decode(encoding, "ignore")
    except LookupError:
        raise XLNetError(f'`encoding="{encoding}"` is not a known encoding. Try utf-8, cp1252 or gb18030.') from None
    return encoding


def encoding_name(encoding: str) -> str:
    return encoding.upper().replace("WINDOWS", "Windows").removesuffix("-SIG")


def _not_valid(where: str, encoding: str) -> XLNetError:
    return XLNetError(
        f"{where}: some bytes are not valid {encoding_name(encoding)}. Fix the file, or name its `encoding=`."
    )


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    encoding = _choose(path, data, encoding)
    try:
        return data.decode(encoding).lstrip("\ufeff"), encoding_name(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise _not_valid(f"{path}, line {line}", encoding) from None


def read_text(path: str, encoding: str | None = None) -> str:
    return decode(path, read_unzipped(path), encoding)[0]


@contextlib.contextmanager
def open_text(path: str, encoding: str | None = None, newline: str | None = None) -> Iterator[TextIO]:
    """For files of any size. The encoding is judged from the first megabyte."""
    with _open_unzipped(path) as file:
        sample = file.read(_SAMPLE)
        encoding = _choose(path, sample, encoding)
        file.seek(len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0)
        try:
            yield io.TextIOWrapper(file, encoding, newline=newline)
        except UnicodeError:
            raise _not_valid(path, encoding) from None


def split_lines(text: str) -> list[str]:
    """At CR, LF or both. `str.splitlines` also breaks at characters that real texts hold, such as U+0085."""
    return re.split(r"\r\n|\r|\n", text)
