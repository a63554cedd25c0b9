"""Splitting CSV and TSV text into rows, with the separator and the quoting found from the text."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.headers import Grid, from_grid, is_blank
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, require

MAX_FIELD = 10_000_000  # characters
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_DECLARED = re.compile(r'\A"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', re.IGNORECASE)  # Excel's
_QUOTED = re.compile(r' *"[^"]*(?:""[^"]*)*"')


def _sample_rows(sample: str, separator: str) -> list[list[list[str]]]:
    """The first rows, read with bare quotes, with double ones and with single ones."""
    bare = [line.split(separator) for line in split_lines(sample)]
    quoted = (
        csv.reader(io.StringIO(sample, newline=""), delimiter=separator, quotechar=quote, skipinitialspace=True)
        for quote in "\"'"
    )
    readings: list[Iterable[list[str]]] = [bare, *quoted]
    return [list(itertools.islice((row for row in rows if not is_blank(row)), 200)) for rows in readings]


def _evenness(rows: list[list[str]]) -> float:
    """The share of rows that have the commonest number of fields above one."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / max(len(rows), 1)


def _find_separator(text: str, suffix: str, names: set[str]) -> str | None:
    """None where each line is one text."""
    sample = text[: 2**18]
    usual = "," if suffix == "csv" else "\t"
    first = next((line for line in split_lines(sample) if line.strip()), "")
    if first.strip(' "').casefold() in names:
        return None
    scores = {}
    for separator in SEPARATORS:
        readings = _sample_rows(sample, separator)
        named = any(cell.strip().casefold() in names for row in readings[1][:10] if len(row) > 1 for cell in row)
        # Prose is full of commas, so a text file is split at them only under a header.
        if named or separator == "\t" or suffix != "txt":
            evenness = max(map(_evenness, readings if separator == "\t" else readings[1:]))
            # Where two fit equally, the comma is the likelier to be a decimal point or part of a text.
            scores[separator] = (named and evenness > 0, evenness, separator == "\t", separator != ",")
    best = max(scores, key=scores.__getitem__)
    if scores[best][0] or scores[best][1] >= (0.5 if best == usual else 0.75):
        return best
    return usual if _evenness(_sample_rows(sample, usual)[1]) or suffix == "csv" else None


def _read_quoted(file: File, text: str, separator: str, quote: str = '"') -> Grid:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True)
    rows = []
    lines = [file.first_line]
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num + file.first_line)
    except csv.Error as error:
        where = f"{file.path}, line {lines[-1]}"
        require("limit" not in str(error), f"{where}: a field is over {MAX_FIELD:,} characters.")
        raise XLNetError(
            f"{where}: a field starts with a quote that is not closed at its end. "
            'Fix it, or pass `quoting="none"` if quotes are ordinary characters in this file.'
        ) from None
    form = SEPARATORS.get(separator, repr(separator)) + (", single quotes" if quote == "'" else "")
    return Grid(rows, lines[:-1], form)


def _label_side(lines: list[str], separator: str) -> Callable[[str, str], tuple[str, str, str]] | None:
    """How to part each line just once, if its start or its end is one of a few labels."""
    lines = [line.strip() for line in lines if line.strip()][:2000]
    if len(lines) < 4 or not all(separator in line for line in lines):
        return None
    for part, side in ((str.partition, 0), (str.rpartition, 2)):
        labels = {part(line, separator)[side] for line in lines}
        if 1 < len(labels) <= len(lines) / 2 and all(0 < len(label) <= 40 for label in labels):
            return part
    return None


def _read_bare(file: File, text: str, separator: str | None) -> Grid:
    lines = split_lines(text)
    lines = lines[: None if lines[-1] else -1]
    if max(map(len, lines)) > MAX_FIELD:
        line = next(n for n, line in enumerate(lines, file.first_line) if len(line) > MAX_FIELD)
        raise XLNetError(f"{file.path}, line {line}: a field is over {MAX_FIELD:,} characters.")
    rows = [line.split(separator) if separator else [line] for line in lines]
    if separator == " " or (separator and separator not in SEPARATORS and len(set(map(len, rows))) > 1):
        part = _label_side(lines, separator)
        rows = [list(part(line.strip(), separator)[::2]) for line in lines] if part else rows
    form = SEPARATORS.get(separator, repr(separator)) if separator else "a text a line"
    if separator and '"' in text:
        form += ", bare quotes"
    return Grid(rows, list(range(file.first_line, file.first_line + len(rows))), form)


def _is_even(grid: Grid) -> bool:
    """Whether all rows, but for titles above them and notes below, have the same number of fields."""
    widths = [len(row) for row in grid.rows if not is_blank(row)]
    wide = [n for n, width in enumerate(widths) if width > 1]
    return bool(wide) and len(set(widths[wide[0] : wide[-1] + 1])) == 1


def _with_single_quotes(file: File, text: str, separator: str, bare: Grid) -> Grid | None:
    """If they alone make the rows even, or enclose a field of every row."""
    enclosed = re.compile(f"(^|{re.escape(separator)}) *'.*' *({re.escape(separator)}|\\r?$)", re.MULTILINE)
    count = len(enclosed.findall(text))
    if not count or (_is_even(bare) and count < len(bare.rows) - 1):
        return None
    for quote in "'" if _is_even(bare) else "\"'":
        with contextlib.suppress(XLNetError):
            if _is_even(grid := _read_quoted(file, text, separator, quote)):
                return grid if quote == "'" else None
    return None


def split(file: File, separator: str | None, quoting: str) -> Grid:
    csv.field_size_limit(MAX_FIELD)
    text = _DECLARED.sub("", file.text.rstrip("\x1a").replace("\r\r\n", "\r\n"), count=1)
    if quoting == "csv" and separator:
        return _read_quoted(file, text, separator)
    if quoting == "none" or separator == " " or (separator is None and file.suffix not in ("csv", "tsv")):
        return _read_bare(file, text, separator)
    if separator is None:
        try:
            return _read_quoted(file, text, "\x1f")._replace(form="one column")
        except XLNetError:
            return _read_bare(file, text, None)

    bare = _read_bare(file, text, separator)
    if separator != "\t" and (single := _with_single_quotes(file, text, separator, bare)):
        return single
    if '"' not in text:
        return bare
    if not _is_even(bare):
        return _read_quoted(file, text, separator)
    # A CSV writer quotes every field that holds a quote, and doubles that quote. GLUE's files do neither.
    if separator == "\t" and not all(_QUOTED.fullmatch(cell) for row in bare.rows for cell in row if '"' in cell):
        return bare
    try:
        quoted = _read_quoted(file, text, separator)
    except XLNetError:
        return bare
    if file.suffix != "csv" and len(quoted.rows) < len(bare.rows) and _is_even(quoted):
        line = next(a for a, b in zip(quoted.lines, [*quoted.lines[1:], None], strict=True) if b != a + 1)
        raise XLNetError(
            f"{file.path}, line {line}: a quote either opens a field of several lines or is an ordinary character. "
            'Say which, with `quoting="csv"` or `quoting="none"`.'
        )
    return quoted if _is_even(quoted) else bare


def separator_of(file: File) -> str | None:
    csv.field_size_limit(MAX_FIELD)
    declared = _DECLARED.match(file.text)
    return file.options.separator or (declared[1] if declared else _find_separator(file.text, file.suffix, file.names))


def recognises(file: File) -> bool:
    return True


def read(file: File, separator: str | None = None) -> Table:
    separator = separator or separator_of(file)
    grid = split(file, separator, file.options.quoting)
    has_one_column = sum(len(row) > 1 for row in grid.rows) < 0.75 * len(grid.rows)
    if file.labelled and not file.options.separator and has_one_column:
        for mark in (x for x in "@#~ :=" if _label_side(file.first_lines, x)):
            raise XLNetError(
                f"{file.path} seems to have a label and a text on each line, with {mark!r} between them. "
                f'If so, pass `separator="{"space" if mark == " " else mark}"`.'
            )
    grid = grid._replace(form=f"{file.encoding}, {grid.form}")
    return from_grid(file.path, grid, "line", file.options.header, file.names, file.labelled)
