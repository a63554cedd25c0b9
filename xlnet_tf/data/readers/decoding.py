"""From a file's bytes to text: gzip, and the encodings that people really save."""

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from xlnet_tf import files
from xlnet_tf.errors import XLNetError, require

MAX_BYTES = 2**31  # of a file that is read whole, after decompression
_SAMPLE = 2**20
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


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


def read_unzipped(path: str) -> bytes:
    with _open_unzipped(path) as file:
        chunks = []
        while chunk := file.read(2**24):
            chunks.append(chunk)
            require(len(chunks) * 2**24 <= MAX_BYTES, f"{path} holds more than 2 GB, which is the limit. Split it.")
    return b"".join(chunks)


def _decoded(data: bytes, encoding: str, whole: bool) -> str | None:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError:
        return None


def _detect(path: str, data: bytes, whole: bool) -> str:
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return encoding
    head = data[:4096]
    for encoding, zeros, others in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if zeros.count(0) > len(head) / 8 and others.count(0) < len(head) / 40:
            return encoding
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x1a]", head))
    require(controls <= max(1, len(head) / 100), f"{path} holds bytes that are not text.")
    if _decoded(data, "utf-8", whole) is not None:
        return "utf-8"
    # UTF-8 with a few broken bytes would decode as either of the others, into nonsense.
    lenient = data[:_SAMPLE].decode(errors="replace")
    if len(re.findall(r"[^\x00-\x7f]", lenient)) >= 4 * lenient.count("\ufffd"):
        return "utf-8"
    # Chinese is runs of high bytes, in pairs. Western text has them one at a time, among ASCII letters.
    runs = re.findall(rb"[\x80-\xff]+", data)
    chinese = sum(len(run) for run in runs if len(run) >= 4) > sum(map(len, runs)) / 2
    likelier = ["gb18030", "cp1252"] if chinese else ["cp1252", "gb18030"]
    return next((name for name in likelier if _decoded(data, name, whole) is not None), likelier[0])


def _choose(path: str, data: bytes, encoding: str | None, whole: bool) -> str:
    if not encoding:
        return _detect(path, data, whole)
    try:
        b"x".decode(encoding, "ignore")
    except LookupError:
        raise XLNetError(f'`encoding="{encoding}"` is not a known encoding. Try utf-8, cp1252 or gb18030.') from None
    return encoding


def encoding_name(encoding: str) -> str:
    return "Windows-1252" if encoding == "cp1252" else encoding.upper()


def _not_valid(where: str, encoding: str) -> XLNetError:
    return XLNetError(
        f"{where}: some bytes are not valid {encoding_name(encoding)}. Fix the file, or name its `encoding=`."
    )


def decode(path: str, data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    encoding = _choose(path, data, encoding, whole=True)
    try:
        return data.decode(encoding).lstrip("\ufeff"), encoding_name(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise _not_valid(f"{path}, line {line}", encoding) from None


def read_text(path: str, encoding: str | None = None) -> str:
    return decode(path, read_unzipped(path), encoding)[0]


@contextlib.contextmanager
def open_text(path: str, encoding: str | None = None) -> Iterator[TextIO]:
    """For files of any size. The encoding is judged from the first megabyte."""
    with _open_unzipped(path) as file:
        sample = file.read(_SAMPLE)
        encoding = _choose(path, sample, encoding, whole=len(sample) < _SAMPLE)
        file.seek(len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0)
        try:
            yield io.TextIOWrapper(file, encoding)
        except UnicodeError:
            raise _not_valid(path, encoding) from None


def split_lines(text: str) -> list[str]:
    """At CR, LF or both. `str.splitlines` also breaks at characters that real texts hold, such as U+0085."""
    return re.split(r"\r\n|\r|\n", text)
