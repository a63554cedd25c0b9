"""Reading a large file a part at a time. Each part is read as the first was."""

import csv
import dataclasses
import io
import itertools
import json
from collections.abc import Iterator

from xlnet_tf.data.readers import decoding, headers
from xlnet_tf.data.readers.forms import delimited, json_rows
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError

CHARACTERS = 2**21  # in a part


def is_large(path: str) -> bool:
    return len(decoding.read_start(path, CHARACTERS + 1)) > CHARACTERS


def are_json_lines(sample: File) -> bool:
    first, _, rest = sample.text.lstrip().partition("\n")
    try:
        return isinstance(json.loads(first, strict=False), dict | str) and bool(rest.strip())
    except ValueError:
        return False


def _parts(file: File, separator: str | None = None) -> Iterator[File]:
    """Each ends with a row that is not empty. With a `separator`, none ends inside a quoted field."""
    lines: list[str] = []

    def kept(stream: io.TextIOBase) -> Iterator[str]:
        for before, line in itertools.pairwise(itertools.chain([""], stream)):
            if not (line == "\r\n" and before.endswith("\r")):  # one line end, as Python's csv leaves it on Windows
                lines.append(line)
            yield line

    first_line = 1
    size = 0
    with decoding.open_text(file.path, file.options.encoding, newline="") as stream:
        rows = csv.reader(kept(stream), delimiter=separator, skipinitialspace=True) if separator else zip(kept(stream))  # type: ignore[arg-type]
        try:
            for row in rows:
                size += sum(map(len, row)) + 32
                if size >= CHARACTERS and not headers.is_blank(row):
                    yield dataclasses.replace(file, part="".join(lines), first_line=first_line)
                    first_line += len(lines)
                    size = 0
                    lines.clear()
        except csv.Error:
            raise XLNetError(
                f"{file.path}, after line {first_line}: a field is too long, or has an open quote."
            ) from None
    if (text := "".join(lines)).strip(f" \r\n\x1a{separator or ''}"):
        yield dataclasses.replace(file, part=text, first_line=first_line)


def of_json_lines(sample: File) -> Iterator[Table]:
    header: list[str] = []
    for part in _parts(sample):
        table = json_rows.read(part)
        names = table.names
        new = [name for name in names if name not in header]
        if header and new:
            raise XLNetError(f"{table.where(0)} or later: a new key, {new[0]}. Put every key in the first line.")
        table.is_later_part = bool(header)
        table.header = header = header or names
        table.rows = [[row[names.index(name)] if name in names else "" for name in header] for row in table.rows]
        yield table


def of_delimited(sample: File) -> Iterator[Table]:
    separator = delimited.separator_of(sample)
    first = None
    is_quoted = sample.options.quoting != "none" and (separator or sample.suffix in ("csv", "tsv"))
    for part in _parts(sample, (separator or "\x1f") if is_quoted else None):
        if first is None:
            first = delimited.read(part, separator)
            width = first.saved_width
            yield dataclasses.replace(first)
            continue
        grid = delimited.split(part, separator, "none" if "bare quotes" in first.notes[0] else part.options.quoting)
        table = dataclasses.replace(first, rows=grid.rows, lines=grid.lines, is_later_part=True, parents=[])
        while headers.is_blank(table.rows[-1]):
            del table.rows[-1], table.lines[-1]
        headers.make_even(table, width)
        yield table
