"""CSV and TSV. The dialect is found from the whole file, and one parser then reads it, at once or a part at a time."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms import headers
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.forms.headers import Line, is_blank
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, require

MAX_FIELD = 10_000_000  # characters
SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_NO_SEPARATOR = "\x1f"  # Python's parser needs one, even for a single column
_DECLARED = re.compile(r'\A"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', re.IGNORECASE)  # Excel's
_QUOTED = re.compile(r' *"[^"]*(?:""[^"]*)*"')
Partition = Callable[[str, str], tuple[str, str, str]]


class Dialect(NamedTuple):
    separator: str | None  # None where each line is one text
    quote: str | None = None  # None where quotes are ordinary characters
    is_spaced: bool = False  # whether spaces follow the separator, and so are no part of a field
    partition: Partition | None = None  # for a label and a text, where the text may hold the separator too

    def __str__(self) -> str:
        if not self.separator:
            return "one column" if self.quote else "a text a line"
        return SEPARATORS.get(self.separator, repr(self.separator)) + (", single quotes" if self.quote == "'" else "")


def _quoted_rows(path: str, lines: Iterator[str], dialect: Dialect) -> Iterator[Line]:
    separator = dialect.separator or _NO_SEPARATOR
    reader = csv.reader(
        lines, delimiter=separator, quotechar=dialect.quote, strict=True, skipinitialspace=dialect.is_spaced
    )
    number = 1
    try:
        for cells in reader:
            yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        require("limit" not in str(error), f"{path}, line {number}: a field is over {MAX_FIELD:,} characters.")
        raise XLNetError(
            f"{path}, line {number}: a field starts with a quote that is not closed at its end. "
            'Fix it, or pass `quoting="none"` if quotes are ordinary characters in this file.'
        ) from None


def _bare_rows(path: str, lines: Iterator[str], dialect: Dialect) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_FIELD:
            raise XLNetError(f"{path}, line {number}: a field is over {MAX_FIELD:,} characters.")
        line = line.rstrip("\r\n")
        if not dialect.separator:
            yield Line(number, [line])
        elif dialect.partition:
            yield Line(number, list(dialect.partition(line.strip(), dialect.separator)[::2]))
        elif dialect.is_spaced:
            yield Line(number, re.split(f"{re.escape(dialect.separator)} ?", line))
        else:
            yield Line(number, line.split(dialect.separator))


def _rows(file: File, dialect: Dialect) -> Iterator[Line]:
    lines = file.lines()
    lines = itertools.chain([_DECLARED.sub("", next(lines))], lines)
    return (_quoted_rows if dialect.quote else _bare_rows)(file.path, lines, dialect)


def _sample_rows(sample: str, separator: str, quote: str | None) -> list[list[str]]:
    rows: Iterable[list[str]] = (line.split(separator) for line in split_lines(sample))
    if quote:
        rows = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, quotechar=quote, skipinitialspace=True)
    return list(itertools.islice(itertools.filterfalse(is_blank, rows), 200))


def _evenness(rows: list[list[str]]) -> float:
    """Returns the share of rows that have the commonest number of fields above one."""
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0) / max(len(rows), 1)


class _Fit(NamedTuple):
    """How well a separator fits. A comma loses a tie, as it may be a decimal point or part of a text."""

    has_header: bool
    evenness: float
    is_tab: bool
    is_no_comma: bool


def _fit(file: File, sample: str, separator: str) -> _Fit:
    readings = {quote: _sample_rows(sample, separator, quote) for quote in ('"', "'", None)}
    names = {cell.strip().casefold() for row in readings['"'][:10] if len(row) > 1 for cell in row}
    has_header = not names.isdisjoint(file.names)
    if separator != "\t":
        del readings[None]
    # Prose is full of commas, so a text file is split at them only under a header.
    is_possible = has_header or separator == "\t" or file.suffix != "txt"
    return _Fit(has_header, max(map(_evenness, readings.values())) * is_possible, separator == "\t", separator != ",")


def _find_separator(file: File) -> str | None:
    if declared := _DECLARED.match(file.sample):
        return declared[1]
    if file.first_lines[0].strip(' "').casefold() in file.names:
        return None
    sample = file.sample[: 2**18]
    usual = "," if file.suffix == "csv" else "\t"
    fit, best = max((_fit(file, sample, separator), separator) for separator in SEPARATORS)
    if fit.has_header or fit.evenness >= (0.5 if best == usual else 0.75):
        return best
    return usual if file.suffix == "csv" or _evenness(_sample_rows(sample, usual, '"')) else None


def _label_side(lines: list[str], separator: str) -> Partition | None:
    """Returns how to part each line just once, if its start or its end is one of a few labels."""
    lines = list(filter(None, map(str.strip, lines)))
    if len(lines) < 4 or not all(separator in line for line in lines):
        return None
    for part, side in ((str.partition, 0), (str.rpartition, 2)):
        labels = {part(line, separator)[side] for line in lines}
        if 1 < len(labels) <= len(lines) / 2 and all(0 < len(label) <= 40 for label in labels):
            return part
    return None


def _is_even(file: File, dialect: Dialect) -> bool:
    """Whether the file can be read so, and all its rows have one width, but for titles above them and notes below."""
    with contextlib.suppress(XLNetError):
        widths = (len(line.cells) for line in _rows(file, dialect) if not is_blank(line.cells))
        runs = [width for width, _ in itertools.islice(itertools.groupby(widths), 4)]
        return len(runs) - runs.count(1) == bool(dialect.separator)
    return False


def _has_single_quotes(file: File, separator: str, is_even_without: bool) -> bool:
    """Whether they alone make the rows even, or enclose a field of every row."""
    enclosed = re.compile(f"(^|{re.escape(separator)}) *'.*' *({re.escape(separator)}|\\r?$)")
    count = len(list(filter(enclosed.search, file.first_lines)))
    if is_even_without:
        may_have = count >= max(len(file.first_lines) - 1, 1)
    else:
        may_have = count > 0 and not _is_even(file, Dialect(separator, '"', is_spaced=True))
    return may_have and _is_even(file, Dialect(separator, "'", is_spaced=True))


def _is_spaced(file: File, separator: str) -> bool:
    """Whether a space follows the first separator of every line, and so belongs to that."""
    return all(line.partition(separator)[2][:1] == " " for line in file.first_lines if separator in line)


def _with_quotes(file: File, separator: str, quote: str = '"') -> Dialect:
    """A space after a separator belongs to the text, unless every row has one, or it stands before a quote."""
    dialect = Dialect(separator, quote)
    return dialect._replace(is_spaced=_is_spaced(file, separator) or not _is_even(file, dialect))


def _has_bare_quotes(file: File, bare: Dialect) -> bool:
    """A CSV writer quotes every field that holds a quote, and doubles that quote. GLUE's files do neither."""
    return not all(_QUOTED.fullmatch(cell) for line in _rows(file, bare) for cell in line.cells if '"' in cell)


def _require_a_row_a_line(file: File, quoted: Dialect) -> None:
    """For a file that is even both with quotes and without them."""
    for line in _rows(file, quoted):
        require(
            not re.search("[\r\n]", "".join(line.cells)),
            f"{file.path}, line {line.number}: a quote either opens a field of several lines or is an ordinary "
            'character. Say which, with `quoting="csv"` or `quoting="none"`.',
        )


def _find_quoting(file: File, bare: Dialect, separator: str) -> Dialect:
    is_even_without = _is_even(file, bare)
    if separator != "\t" and _has_single_quotes(file, separator, is_even_without):
        return _with_quotes(file, separator, "'")
    if not any('"' in block for block in file.blocks()):
        return bare._replace(is_spaced=separator != "\t" and _is_spaced(file, separator))
    quoted = _with_quotes(file, separator)
    if not is_even_without:
        return quoted
    if (separator == "\t" and _has_bare_quotes(file, bare)) or not _is_even(file, quoted):
        return bare
    if file.suffix != "csv":
        _require_a_row_a_line(file, quoted)
    return quoted


def _dialect(file: File) -> Dialect:
    separator = file.options.separator or _find_separator(file)
    quoting = file.options.quoting
    bare = Dialect(separator)
    if not separator:
        quoted = Dialect(None, '"')
        return quoted if quoting != "none" and file.suffix in ("csv", "tsv") and _is_even(file, quoted) else bare
    if quoting == "csv":
        return _with_quotes(file, separator)
    if separator == " " or (separator not in SEPARATORS and not _is_even(file, bare)):
        bare = bare._replace(partition=_label_side(file.first_lines, separator))
    return bare if quoting == "none" or separator == " " else _find_quoting(file, bare, separator)


def _require_no_other_separator(file: File, dialect: Dialect) -> None:
    rows = [line.cells for line in itertools.islice(_rows(file, dialect), 1000)]
    if sum(len(row) > 1 for row in rows) < 0.75 * len(rows):
        for mark in "@#~ :=":
            require(
                not _label_side(file.first_lines, mark),
                f"{file.path} seems to have a label and a text on each line, with {mark!r} between them. "
                f'If so, pass `separator="{mark.replace(" ", "space")}"`.',
            )


def recognises(file: File) -> bool:
    return True


def read(file: File) -> Iterator[Table]:
    csv.field_size_limit(MAX_FIELD)
    dialect = _dialect(file)
    if file.labelled and not file.options.separator:
        _require_no_other_separator(file, dialect)
    return headers.tables(file, lambda: _rows(file, dialect), f"{file.encoding}, {dialect}", "line")
