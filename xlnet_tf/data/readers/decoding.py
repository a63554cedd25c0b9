"""From a file's bytes to text: gzip, and the encodings that people really save."""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TextIO

import chardet

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require

MAX_BYTES = 2**31  # of a file that is read whole, after decompression
_SAMPLE = 2**20
_BLOCK = 2**16
_LEAST_CONFIDENCE = 0.01  # chardet names some code page for any bytes at all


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


def _blocks(path: str) -> Iterator[bytes]:
    with _open_unzipped(path) as file:
        while block := file.read(_BLOCK) + file.readline(_BLOCK):
            yield block


def require_within_limit(path: str) -> None:
    for size in itertools.accumulate(map(len, _blocks(path))):
        require(size <= MAX_BYTES, f"{path} holds more than 2 GB, which is the limit. Split it.")


def read_unzipped(path: str) -> bytes:
    require_within_limit(path)
    return b"".join(_blocks(path))


def _is_telling(data: bytes) -> bool:
    """Plain ASCII says nothing about an encoding. UTF-16 has zeros, and ISO-2022 its own escape."""
    return not data.isascii() or b"\0" in data or b"\x1b$" in data


def _telling_sample(path: str) -> bytes:
    """Returns the first lines that are not plain ASCII, wherever they stand, and some words that show the language."""
    sample = b""
    for block in filter(_is_telling, _blocks(path)):
        if b"\0" in block:  # UTF-16 cannot be split into lines yet
            return block
        sample += b"".join(line for line in block.splitlines(keepends=True) if _is_telling(line))
        if len(sample) >= _SAMPLE:
            break
    return sample and sample + b" ".join(re.findall(rb"[!-~]+", read_start(path, 200)))


def encoding_of(path: str) -> str:
    sample = _telling_sample(path)
    found = chardet.detect(sample, max_bytes=_SAMPLE)
    # A few broken bytes must not turn a UTF-8 file into some code page, which would garble all its other letters.
    letters = re.findall("[^\0-\x7f]", sample.decode("utf-8", "replace"))
    is_broken = 0 < 3 * letters.count("\ufffd") <= len(letters) and "utf" not in str(found["encoding"]).lower()
    require(
        found["encoding"] and found["confidence"] >= _LEAST_CONFIDENCE and not is_broken,
        f"{path} holds bytes that are not text, or fits no encoding well. If you know its `encoding=`, name it. "
        'With `encoding="utf-8"`, the first line with broken bytes is named.',
    )
    return str(found["encoding"])


def encoding_name(encoding: str) -> str:
    return encoding.upper().replace("WINDOWS", "Windows").removesuffix("-SIG")


def _first_broken_line(path: str, encoding: str) -> int:
    with _open_unzipped(path) as file:
        lines = io.TextIOWrapper(file, encoding, errors="replace")
        return next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)


@contextlib.contextmanager
def open_text(path: str, encoding: str | None = None, newline: str | None = None) -> Iterator[TextIO]:
    """Opens a file of any size. All text is read through here."""
    encoding = encoding or encoding_of(path)
    with _open_unzipped(path) as file:
        file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
        try:
            text = io.TextIOWrapper(file, encoding, newline=newline)
        except LookupError:
            raise XLNetError(
                f'`encoding="{encoding}"` is not a known encoding. Try utf-8, cp1252 or gb18030.'
            ) from None
        try:
            yield text
        except UnicodeError:
            where = f"{path}, line {_first_broken_line(path, encoding)}"
            problem = f"some bytes are not valid {encoding_name(encoding)}"
            raise XLNetError(f"{where}: {problem}. Fix the file, or name its `encoding=`.") from None


def read_text(path: str, encoding: str | None = None) -> str:
    require_within_limit(path)
    with open_text(path, encoding, newline="") as file:
        return file.read().lstrip("\ufeff")


def split_lines(text: str) -> list[str]:
    """At CR, LF or both. `str.splitlines` also breaks at characters that real texts hold, such as U+0085."""
    return re.split(r"\r\n|\r|\n", text)
