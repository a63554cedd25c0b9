"""Splitting CSV and TSV text into rows, with the separator and the quoting found from the text."""

import collections
import csv
import io
import itertools
import re

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.headers import Grid, from_grid, is_blank
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, require

MAX_FIELD = 10_000_000  # characters
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_QUOTED = re.compile(r' *"[^"]*(?:""[^"]*)*"')


def _sample_rows(sample: str, separator: str) -> list[list[list[str]]]:
    """The first rows, read with bare quotes and with CSV quoting."""
    bare = [line.split(separator) for line in split_lines(sample)]
    quoted = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    return [list(itertools.islice((row for row in rows if not is_blank(row)), 200)) for rows in (bare, quoted)]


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


def _read_quoted(path: str, text: str, separator: str) -> Grid:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True, skipinitialspace=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(row)
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        require("limit" not in str(error), f"{path}, line {lines[-1]}: a field is over {MAX_FIELD:,} characters.")
        raise XLNetError(
            f"{path}, line {lines[-1]}: a field starts with a quote that is not closed at its end. "
            'Fix it, or pass `quoting="none"` if quotes are ordinary characters in this file.'
        ) from None
    return Grid(rows, lines[:-1], SEPARATORS.get(separator, repr(separator)), explicit=max(map(len, rows)) == 1)


def _read_bare(path: str, text: str, separator: str | None) -> Grid:
    lines = split_lines(text)
    if max(map(len, lines)) > MAX_FIELD:
        line = next(n for n, line in enumerate(lines, 1) if len(line) > MAX_FIELD)
        raise XLNetError(f"{path}, line {line}: a field is over {MAX_FIELD:,} characters.")
    rows = [line.split(separator) if separator else [line] for line in lines[: None if lines[-1] else -1]]
    form = SEPARATORS.get(separator, repr(separator)) if separator else "a text a line"
    if separator and '"' in text:
        form += ", bare quotes"
    return Grid(rows, list(range(1, len(rows) + 1)), form)


def _is_even(grid: Grid) -> bool:
    """Whether all rows, but for titles above them, have the same number of fields."""
    widths = itertools.dropwhile(lambda width: width == 1, (len(row) for row in grid.rows if not is_blank(row)))
    return len(set(widths)) == 1


def _split(path: str, text: str, suffix: str, separator: str | None, quoting: str, names: set[str]) -> Grid:
    """`names` are the lower-case words that mark a header."""
    csv.field_size_limit(MAX_FIELD)
    if declared := re.match(r'"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', text, re.IGNORECASE):
        separator, text = separator or declared[1], text[declared.end() :]
    separator = separator or _find_separator(text, suffix, names)
    if quoting == "none" or '"' not in text or (separator is None and suffix not in ("csv", "tsv")):
        return _read_bare(path, text, separator)
    if separator is None:
        try:
            return _read_quoted(path, text, "\x1f")._replace(form="one column")
        except XLNetError:
            return _read_bare(path, text, None)
    if quoting == "csv":
        return _read_quoted(path, text, separator)

    bare = _read_bare(path, text, separator)
    if not _is_even(bare):
        return _read_quoted(path, text, separator)
    # A CSV writer quotes every field that holds a quote, and doubles that quote. GLUE's files do neither.
    if separator == "\t" and not all(_QUOTED.fullmatch(cell) for row in bare.rows for cell in row if '"' in cell):
        return bare
    try:
        quoted = _read_quoted(path, text, separator)
    except XLNetError:
        return bare
    if suffix != "csv" and len(quoted.rows) < len(bare.rows) and _is_even(quoted):
        line = next(a for a, b in zip(quoted.lines, [*quoted.lines[1:], None], strict=True) if b != a + 1)
        raise XLNetError(
            f"{path}, line {line}: a quote either opens a field of several lines or is an ordinary character. "
            'Say which, with `quoting="csv"` or `quoting="none"`.'
        )
    return quoted if _is_even(quoted) else bare


def recognises(file: File) -> bool:
    return True


def read(file: File) -> Table:
    options = file.options
    grid = _split(file.path, file.text.rstrip("\x1a"), file.suffix, options.separator, options.quoting, file.names)
    return from_grid(file.path, grid._replace(form=f"{file.encoding}, {grid.form}"), "line", options.header, file.names)
