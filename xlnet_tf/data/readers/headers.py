"""From a grid of cells to a table: finding the header, and setting aside titles, empty rows and totals."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xlnet_tf.data.readers.tables import Table, is_number, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)

_FENCE = re.compile(r"\s*```\w*\s*")
_RULE = re.compile(r"[\s:]*---[-\s:]*")


class Grid(NamedTuple):
    rows: list[list]
    lines: list[int]  # where each row starts
    form: str  # in words


def is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def _where(table: Table, holds: Callable[[list[str]], Any]) -> list[int]:
    return [n for n, row in enumerate(table.rows) if holds(row)]


def _is_markdown(row: list[str]) -> bool:
    """A fence, or the rule under a table's header."""
    return bool(row) and bool(_FENCE.fullmatch(row[0]) or (len(row) > 1 and _RULE.fullmatch("".join(row))))


def make_even(table: Table, width: int) -> None:
    for n, row in enumerate(table.rows):
        if len(row) != width:
            require(
                is_blank(row[width:]) or table.unit == "row",
                f"{table.where(n)}: {len(row)} fields, where the first row has {width}. A text that holds "
                "the separator must be in quotes. If the separator was misjudged, name it with `separator=`.",
            )
            row[:] = row[:width] + [""] * (width - len(row))


def _notes_around(table: Table) -> list[int]:
    """The rows at the two ends that have only their first cell, and are cut short or set apart by an empty row."""
    wide = _where(table, lambda row: not is_blank(row[1:]))
    if not wide or (table.header and 2 * len(wide) < len(table.rows)):
        return []
    above = [] if table.header else range(wide[0])
    below = range(wide[-1] + 1, len(table.rows))
    is_apart = below and table.lines[below[0]] > table.lines[wide[-1]] + 1 + "".join(table.rows[wide[-1]]).count("\n")
    return [*above, *(n for n in below if is_apart or (len(table.rows[n]) == 1 and table.unit == "line"))]


def from_grid(path: str, grid: Grid, unit: str, header: bool | None, names: set[str], labelled: bool) -> Table:
    """`names` are the lower-case words that mark a header.

    Below the header, rows that are not `labelled` all stay, so that their predictions line up with them.
    """
    whole = Table(path, None, grid.rows, grid.lines, unit, [grid.form])
    filled = _where(whole, lambda row: not is_blank(row))
    require(filled, f"{path} is empty.")
    # A bare line end at the end is no row. One that a CSV writer wrote as "" is.
    is_written = (lambda row: len(row) > 1) if labelled else (lambda row: row == [""] and "one column" in grid.form)
    last = max([filled[-1], *_where(whole, is_written)])
    whole = whole.select(range(last + 1))
    filled = [n for n in filled if not _is_markdown(whole.rows[n])] or filled
    rows = [whole.rows[n] for n in filled]

    # In a single column, nothing tells a title or a repeated header from a text.
    is_one_column = all(is_blank(row[1:]) for row in rows[:2000])
    if header is False:
        at = None
    elif is_one_column:
        at = 0 if header or key(rows[0][0]) in names else None
    else:
        at = _find_header(path, rows, names, header)
    table = whole
    table.notes.append("no header" if at is None else "a header")
    if at is not None:
        require(at + 1 < len(rows), f"{path} has a header and no rows.")
        above = [n for n in range(filled[at]) if not is_blank(whole.rows[n])]
        table = whole.select(range(filled[at] + 1, last + 1))
        table.skipped = whole.without(above, "above the header").skipped
        table.header = [cell.replace("\ufeff", "").strip() for cell in rows[at]]
        if is_one_column and not header and grid.form.endswith("a text a line"):
            log.warning(
                f"{path}: the first line, {rows[0][0]!r}, is taken for a header. If it is a text, pass `header=False`."
            )
    table = table.without(_where(table, _is_markdown), "of Markdown")
    if labelled:
        table = table.without(_where(table, is_blank), "with nothing in it")
        if at is not None and not is_one_column:
            table = table.without(_where(table, lambda row: row == rows[at]), "like the header")
        table = table.without(_notes_around(table), "of a title or a closing note")
    width = len(table.header or next(row for row in table.rows if not is_blank(row)))
    if short := sum(0 < len(row) < width and unit != "row" for row in table.rows):
        table.notes.append(f"{counted(short, 'short row')} filled with empty cells")
    make_even(table, width)
    if labelled and len(table.rows) > 2 and _is_total(table.rows):
        table = table.without([len(table.rows) - 1], "of totals")
    _warn_of_stray_cells(table)
    return table


def _warn_of_stray_cells(table: Table) -> None:
    """A separator inside a text that has no quotes pushes the rest of the text into columns with no name."""
    unnamed = [n for n, title in enumerate(table.header or ()) if n and not title]
    stray = [n for n, row in enumerate(table.rows) if any(row[column].strip() for column in unnamed)] if unnamed else []
    if 0 < 2 * len(stray) < len(table.rows):
        cells = [table.rows[stray[0]][column].strip() for column in unnamed]
        log.warning(
            f"{table.path}: {counted(len(stray), 'row')} with stray cells, in columns that have no name and are not "
            f"read. The first is {table.unit} {table.lines[stray[0]]}: {listing(filter(None, cells))}. "
            "If they belong to the text, put it in quotes."
        )


def _is_total(rows: list[list[Any]]) -> bool:
    """Whether the last row is a spreadsheet's: the word for it, and then only its columns' sums."""
    word, *rest = [(n, cell) for n, cell in enumerate(rows[-1]) if cell] or [(0, "")]
    if not (rest and key(str(word[1])).rstrip(":") in ("total", "totals", "sum", "grand_total", "合计", "总计")):
        return False

    def value(cell: Any) -> float:
        return float(cell.replace(",", ".")) if is_number(cell) else math.nan

    return all(math.isclose(value(cell), sum(value(row[n]) for row in rows[:-1]), rel_tol=1e-3) for n, cell in rest)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _find_header(path: str, rows: list[list[str]], names: set[str], stated: bool | None) -> int | None:
    """The header's index among the rows, or None if there is none."""
    sample = rows[:2000]
    usual = sorted(map(_filled, sample))[len(sample) // 2]

    def recurs(at: int, column: int) -> bool:
        others = (row for row in sample[at + 1 :] if row != sample[at] and len(row) > column)
        return any(key(row[column]) == key(sample[at][column]) for row in others)

    # Titles are rows that are narrower than the table. Only a header makes them safe to leave out.
    first = next(n for n, row in enumerate(sample) if _filled(row) >= min(usual, 2))
    for at, row in enumerate(sample[: first + 6]):
        named = sum(key(cell) in names and not recurs(at, n) for n, cell in enumerate(row))
        narrower = all(_filled(above) < _filled(row) for above in sample[:at])
        if named and (_filled(row) > 1 or at >= first) and (narrower or named > 1 or (is_blank(row[1:]) and at < 3)):
            return at
    if stated:
        return first
    top, body = sample[first], [row for row in sample[first + 1 :] if len(row) == len(sample[first])]
    if len(top) == 1 or not body or any(len(cell) > 64 or is_number(cell) for cell in top):
        return None
    for n, cell in enumerate(top):
        if cell.strip() and all(is_number(row[n]) for row in body):
            return first
    columns = [[key(cell) for cell in column] for column in zip(*body, strict=True)]
    are_labels = [2 * len(set(column)) <= len(body) and all(column) for column in columns]
    is_new_label = any(are_labels[n] and key(top[n]) not in column for n, column in enumerate(columns))
    is_word_above_texts = len(body) >= 5 and not any(" " in cell.strip() for cell in top)
    is_word_above_texts &= any(all(cell.count("_") >= 2 for cell in column) for column in columns)
    if is_word_above_texts and is_new_label:
        return first
    if not is_word_above_texts and any(cell.strip() and recurs(first, n) for n, cell in enumerate(top)):
        return None
    if is_new_label and any(5 * len(set(column)) <= len(body) for column in columns):
        return first
    raise XLNetError(f"{path}: is the first row ({listing(top, 4)}) a header? Pass `header=True` or `header=False`.")
