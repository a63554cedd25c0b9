"""From a grid of cells to a table: finding the header, and setting aside titles, empty rows and totals."""

import logging
import math
from typing import Any, NamedTuple

from xlnet_tf.data.readers.tables import Table, is_number, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)


class Grid(NamedTuple):
    rows: list[list]
    lines: list[int]  # where each row starts
    form: str  # in words
    explicit: bool = False  # whether a row of empty cells was written on purpose, and so counts


def is_blank(row: list) -> bool:
    return not any(cell.strip() for cell in row)


def from_grid(path: str, grid: Grid, unit: str, header: bool | None, names: set[str]) -> Table:
    """`names` are the lower-case words that mark a header."""
    kept = [n for n, row in enumerate(grid.rows) if (row if grid.explicit else not is_blank(row))]
    require(kept, f"{path} is empty.")
    notes, skipped = [grid.form], []
    closing = sum(len(row) > 1 for row in grid.rows[kept[-1] + 1 :])  # a bare line end is no row
    if empty := kept[-1] - kept[0] + 1 - len(kept) + closing:
        skipped.append(counted(empty, "empty row"))
    rows, lines = [grid.rows[n] for n in kept], [grid.lines[n] for n in kept]

    # In a single column, nothing tells a title or a repeated header from a text.
    is_one_column = all(is_blank(row[1:]) for row in rows[:2000])
    if header is False:
        at = None
    elif is_one_column:
        at = 0 if header or key(rows[0][0]) in names else None
    else:
        at = _find_header(path, rows, names, header)
    titles = None
    if at is not None:
        titles = [cell.replace("\ufeff", "").strip() for cell in rows[at]]
        body = [n for n in range(at + 1, len(rows)) if is_one_column or rows[n] != rows[at]]
        notes.append("a header")
        if at:
            skipped.append(counted(at, "title row"))
        if repeats := len(rows) - at - 1 - len(body):
            skipped.append(f"{counted(repeats, 'repeat')} of the header")
        if is_one_column and not header and grid.form.endswith("a text a line"):
            log.warning(
                f"{path}: the first line, {titles[0]!r}, is taken for a header. If it is a text, pass `header=False`."
            )
        rows, lines = [rows[n] for n in body], [lines[n] for n in body]
        require(rows, f"{path} has a header and no rows.")
    else:
        notes.append("no header")

    width = len(titles if titles is not None else rows[0])
    short = 0
    for row, line in zip(rows, lines, strict=True):
        if len(row) != width:
            require(
                is_blank(row[width:]) or unit == "row",
                f"{path}, {unit} {line}: {len(row)} fields, where the first row has {width}. A text that holds "
                "the separator must be in quotes. If the separator was misjudged, name it with `separator=`.",
            )
            short += len(row) < width and unit != "row"
            row[:] = row[:width] + [""] * (width - len(row))
    if short:
        notes.append(f"{counted(short, 'short row')} filled with empty cells")
    if len(rows) > 2 and _is_total(rows):
        skipped.append(f"a total on {unit} {lines[-1]}")
        rows, lines = rows[:-1], lines[:-1]
    table = Table(path, titles, rows, lines, unit, notes, skipped)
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
    if any(cell.strip() and recurs(first, n) for n, cell in enumerate(top)):
        return None
    for n in range(len(top)):
        if 5 * len({key(row[n]) for row in body}) <= len(body):  # labels, and the top cell is none of them
            return first
    if len(body) >= 5 and not any(" " in cell.strip() for cell in top):  # single words, above texts and their labels
        columns = [[key(cell) for cell in column] for column in zip(*body, strict=True) if all(map(str.strip, column))]
        has_texts = any(all(cell.count("_") >= 2 for cell in column) for column in columns)
        if has_texts and any(2 * len(set(column)) <= len(column) for column in columns):
            return first
    raise XLNetError(f"{path}: is the first row ({listing(top, 4)}) a header? Pass `header=True` or `header=False`.")
