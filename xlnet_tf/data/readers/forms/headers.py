"""From lines of cells to tables: finding the header, and setting aside titles, empty rows and totals."""

import itertools
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from xlnet_tf.data.readers.forms.file import File, in_parts
from xlnet_tf.data.readers.tables import Skipped, Table, is_number, key
from xlnet_tf.errors import counted, listing, require

log = logging.getLogger(__name__)

_FENCE = re.compile(r"\s*```\w*\s*")
_RULE = re.compile(r"[\s:]*---[-\s:]*")
_SAMPLE_ROWS = 2000
_SAMPLE_CHARACTERS = 2**21
_TOTALS = ("total", "totals", "sum", "grand_total", "合计", "总计")
Cells = list[str]


class Line(NamedTuple):
    number: int  # where the row starts
    cells: Cells


def is_blank(row: Sequence[str]) -> bool:
    return not "".join(row).strip()


def _size(line: Line) -> int:
    return sum(map(len, line.cells))


def _filled(row: Cells) -> int:
    return sum(map(bool, map(str.strip, row)))


def _where(table: Table, holds: Callable[[Cells], Any]) -> list[int]:
    return [n for n, row in enumerate(table.rows) if holds(row)]


def _is_markdown(row: Cells) -> bool:
    """A fence, or the rule under a table's header."""
    return bool(_FENCE.fullmatch("".join(row[:1])) or (len(row) > 1 and _RULE.fullmatch("".join(row))))


# The header


def _recurs(rows: list[Cells], at: int, column: int) -> bool:
    """Whether a cell's value stands below it too, other than in a repeat of its whole row."""
    below = (row[column : column + 1] for row in rows[at + 1 :] if row != rows[at])
    return key(rows[at][column]) in map(key, itertools.chain.from_iterable(below))


def _row_of_names(rows: list[Cells], names: set[str], first_full: int) -> int | None:
    """Finds a row with a usual name, such as `text`. It may have titles above it, which are narrower."""
    for at, row in enumerate(rows[: first_full + 6]):
        named = sum(key(cell) in names and not _recurs(rows, at, n) for n, cell in enumerate(row))
        is_widest = max(map(_filled, rows[:at]), default=0) < _filled(row)
        may_be_header = is_widest or named > 1 or (is_blank(row[1:]) and at < 3)
        if named and may_be_header and (_filled(row) > 1 or at >= first_full):
            return at
    return None


def _is_unlike_the_rest(top: Cells, body: list[Cells]) -> bool | None:
    """Whether a first row with no usual name is a header, or None where that is unclear. These are headers:

    `price` above numbers; `mood` above a column of `up` and `down`, beside `words` above sentences.
    """
    if len(top) == 1 or not body or max(map(len, top)) > 64 or any(map(is_number, top)):
        return False
    columns = list(zip(*body, strict=True))
    if any(name.strip() and all(map(is_number, column)) for name, column in zip(top, columns, strict=True)):
        return True
    return _is_new_label(top, [list(map(key, column)) for column in columns])


def _is_new_label(top: Cells, columns: list[Cells]) -> bool | None:
    count = len(columns[0])
    recurs = [key(name) in column for name, column in zip(top, columns, strict=True) if name.strip()]
    labels = [(name, set(x)) for name, x in zip(top, columns, strict=True) if 2 * len(set(x)) <= count and all(x)]
    is_new_label = any(key(name) not in values for name, values in labels)
    has_sentences = any(all(cell.count("_") >= 2 for cell in column) for column in columns)
    if count >= 5 and has_sentences and " " not in "".join(map(str.strip, top)):  # a word above sentences
        return is_new_label or None
    if any(recurs):
        return False
    return (is_new_label and 5 * min(map(len, map(set, columns))) <= count) or None


def _find_header(file: File, rows: list[Cells]) -> int | None:
    """Returns the header's index among the first rows, or None if there is none."""
    stated = file.options.header
    if stated is False:
        return None
    if all(is_blank(row[1:]) for row in rows):  # in a single column, nothing tells a title from a text
        return 0 if stated or key(rows[0][0]) in file.names else None
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    first = next(n for n, row in enumerate(rows) if _filled(row) >= min(usual, 2))
    if (at := _row_of_names(rows, file.names, first)) is not None:
        return at
    top = rows[first]
    is_header = stated or _is_unlike_the_rest(top, [row for row in rows[first + 1 :] if len(row) == len(top)])
    require(
        is_header is not None,
        f"{file.path}: is the first row ({listing(top, 4)}) a header? Pass `header=True` or `header=False`.",
    )
    return first if is_header else None


# The rows that are no data


def _notes_around(table: Table) -> list[int]:
    """Returns the rows at the two ends that have only their first cell, and are cut short or set apart."""
    wide = _where(table, lambda row: not is_blank(row[1:]))
    if not wide or (table.header and 2 * len(wide) < len(table.rows)):
        return []
    above = [] if table.header else range(wide[0])
    below = range(wide[-1] + 1, len(table.rows))
    is_apart = below and table.lines[below[0]] > table.lines[wide[-1]] + 1 + "".join(table.rows[wide[-1]]).count("\n")
    return [*above, *(n for n in below if is_apart or (len(table.rows[n]) == 1 and table.unit == "line"))]


def _second_header(table: Table) -> list[int]:
    """A survey's export has one. It has no number where all the rest do, and a label that none of them has."""
    top, *body = table.rows[:_SAMPLE_ROWS]
    columns = list(zip(top, zip(*body, strict=True), strict=False))
    telling = columns[:1] + [(cell, column) for cell, column in columns if cell]  # only an id is never left empty
    lacks_a_number = any(not is_number(cell) and all(map(is_number, column)) for cell, column in telling)
    labels = [(cell, column) for cell, column in columns if 3 * len(set(column)) <= len(column)]
    has_own_label = any(cell not in ("", *column) for cell, column in labels)
    return [0] if lacks_a_number and has_own_label else []


def _totals(table: Table) -> list[int]:
    """Returns the last row if it is a spreadsheet's: the word for it, and then only its columns' sums."""
    *rows, last = table.rows
    filled = [n for n, cell in enumerate(last) if cell]
    if len(rows) < 2 or len(filled) < 2 or key(last[filled[0]]).rstrip(":") not in _TOTALS:
        return []

    def value(cell: Any) -> float:
        return float(cell.replace(",", ".")) if is_number(cell) else math.nan

    are_sums = (math.isclose(value(last[n]), sum(value(row[n]) for row in rows), rel_tol=1e-3) for n in filled[1:])
    return [len(rows)] if all(are_sums) else []


def _without_what_is_no_data(table: Table, header: Cells) -> Table:
    table = table.without(_where(table, _is_markdown), "of Markdown")
    table = table.without(_where(table, is_blank), "with nothing in it")
    if not is_blank(header[1:]):
        table = table.without(_where(table, lambda row: row == header), "like the header")
    table = table.without(_notes_around(table), "of a title or a closing note")
    _make_even(table, len(header or table.rows[0]))
    if header:
        table = table.without(_second_header(table), "of a second header")
    return table.without(_totals(table), "of totals")


def _make_even(table: Table, width: int) -> None:
    if table.unit == "line" and (short := sum(0 < len(row) < width for row in table.rows)):
        table.notes.append(f"{counted(short, 'short row')} filled with empty cells")
    for n, row in enumerate(table.rows):
        if len(row) != width:
            require(
                is_blank(row[width:]) or table.unit == "row",
                f"{table.where(n)}: {len(row)} fields, where the first row has {width}. A text that holds "
                "the separator must be in quotes. If the separator was misjudged, name it with `separator=`.",
            )
            row[:] = row[:width] + [""] * (width - len(row))


def _warn_of_stray_cells(table: Table) -> None:
    """A separator inside a text that has no quotes pushes the rest of the text into columns with no name."""
    unnamed = [n for n, title in enumerate(table.header or ()) if n and not title]
    stray = _where(table, lambda row: not is_blank([row[n] for n in unnamed]))
    if 0 < 2 * len(stray) < len(table.rows):
        cells = [table.rows[stray[0]][column].strip() for column in unnamed]
        log.warning(
            f"{table.path}: {counted(len(stray), 'row')} with stray cells, in columns that have no name and are not "
            f"read. The first is {table.unit} {table.lines[stray[0]]}: {listing(filter(None, cells))}. "
            "If they belong to the text, put it in quotes."
        )


def _without_blank_end(lines: Iterable[Line], is_written: Callable[[Cells], bool]) -> Iterator[Line]:
    """A bare line end after the last row is no row."""
    blank = []
    for line in lines:
        blank.append(line)
        if not is_blank(line.cells) or is_written(line.cells):
            yield from blank
            blank.clear()


class _Layout(NamedTuple):
    header: Line  # with no cells, if there is none
    skipped: list[Skipped]  # the rows above it
    width: int


def _layout(file: File, lines: Iterable[Line], form: str, unit: str) -> _Layout:
    filled = itertools.islice((line for line in lines if not is_blank(line.cells)), _SAMPLE_ROWS)
    start = next(in_parts(filled, _size, _SAMPLE_CHARACTERS), [])
    require(start, f"{file.path} is empty.")
    sample = [line for line in start if not _is_markdown(line.cells)] or start
    at = _find_header(file, [line.cells for line in sample])
    if at is None:
        return _Layout(Line(0, []), [], len(sample[0].cells))
    header = sample[at]
    require(at + 1 < len(sample), f"{file.path} has a header and no rows.")
    if form.endswith("a text a line") and not file.options.header:
        log.warning(
            f"{file.path}: the first line, {header.cells[0]!r}, is taken for a header. If it is a text, pass "
            "`header=False`."
        )
    above = Skipped(start.index(header), f"above the header, first at {unit} {start[0].number}")
    return _Layout(header, [above] if above.rows else [], len(header.cells))


def tables(file: File, read_lines: Callable[[], Iterable[Line]], form: str, unit: str) -> Iterator[Table]:
    """Yields the file's rows, a part at a time if it asks for that.

    Below the header, rows that are not labelled all stay, so that their predictions line up with them.
    """
    layout = _layout(file, read_lines(), form, unit)
    last_above, header = layout.header

    def is_written(row: Cells) -> bool:
        return len(row) > 1 if file.labelled else row == [""] and form.endswith("one column")

    body = _without_blank_end(itertools.dropwhile(lambda line: line.number <= last_above, read_lines()), is_written)
    for n, part in enumerate(in_parts(body, _size, file.part_size)):
        numbers, rows = map(list, zip(*part, strict=True))
        notes = [form, "a header" if header else "no header"]
        names = [cell.replace("\ufeff", "").strip() for cell in header] or None
        table = Table(file.path, names, rows, numbers, unit, notes, layout.skipped, is_later_part=n > 0)
        if file.labelled:
            table = _without_what_is_no_data(table, header)
        else:
            _make_even(table, layout.width)
        _warn_of_stray_cells(table)
        yield table
