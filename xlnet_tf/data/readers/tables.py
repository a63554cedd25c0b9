"""The one reader for tables. Every cell stays the text that was typed."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import decoding, delimited, structured
from xlnet_tf.data.readers.delimited import Grid, is_blank
from xlnet_tf.data.readers.memory import Columns, Input
from xlnet_tf.errors import XLNetError, counted, listing, require

# The header names that say what a column is for.
TEXT_NAMES = {"text", "texts", "sentence", "review", "content", "comment", "message", "body", "tweet", "document"}
TEXT_NAMES |= {"passage", "article", "context", "文本", "内容", "评论", "句子", "正文"}
PAIR_NAMES = [
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("passage", "question"),
    ("context", "question"),
    ("query", "passage"),
    ("prompt", "completion"),
]
LABEL_NAMES = {"label", "labels", "gold_label", "标签"}
WEAKER_LABEL_NAMES = {
    "class",
    "category",
    "target",
    "sentiment",
    "score",
    "rating",
    "similarity",
    "answer",
    "类别",
    "分类",
    "情感",
}
_KNOWN = TEXT_NAMES | LABEL_NAMES | WEAKER_LABEL_NAMES | {*itertools.chain(*PAIR_NAMES), "index", "id"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class Table:
    path: str
    header: list[str] | None
    rows: list[list[Any]]  # of equal length. A cell is a string, or from JSON a list of them
    lines: list[Any]
    unit: str  # what `lines` count
    notes: list[str]  # what was found, in words

    @property
    def names(self) -> list[str]:
        given = self.header or [""] * len(self.rows[0])
        return [name or f"column {n}" for n, name in enumerate(given, 1)]

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def column(self, index: int) -> list[Any]:
        return [row[index] for row in self.rows]


def key(name: str) -> str:
    return "_".join(name.replace("\ufeff", "").casefold().split())


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_NUMBER.fullmatch(cell.strip()))


def read_table(source: Input, options: TableOptions, expected: Iterable[str] = ()) -> Table:
    """`expected` are more names that mark a header."""
    if isinstance(source, Columns):
        rows = [list(map(structured.as_cell, row)) for row in zip(*source.values.values(), strict=True)]
        return Table(source.title, list(source.values), rows, list(source.index), "row", ["in memory"])
    named = (options.text_column, options.text_pair_column, options.label_column)
    path, given = source, {key(name) for name in (*named, *expected) if name and not name.isdecimal()}
    if files.gfile.isdir(path):
        return from_grid(path, structured.read_class_folders(path, options.encoding), "file", True)
    data, suffix = decoding.read_unzipped(path), decoding.suffix(path)
    require(not data.startswith(b"\xd0\xcf\x11\xe0"), f"{path} is an old or locked Excel file. Save it as xlsx or CSV.")
    if data.startswith(b"PK\x03\x04"):
        grid = structured.read_xlsx(path, data, options.sheet)
        return from_grid(path, grid, "row", options.header, given)
    text, encoding = decoding.decode(path, data, options.encoding)
    del data
    require(text.strip(), f"{path} is empty.")
    if suffix in ("json", "jsonl", "ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
        grid, unit = structured.read_json_table(path, text)
        return from_grid(path, grid._replace(form=f"{encoding}, {grid.form}"), unit, True)
    names = _KNOWN | given
    grid = delimited.split(path, text.rstrip("\x1a"), suffix, options.separator, options.quoting, names)
    return from_grid(path, grid._replace(form=f"{encoding}, {grid.form}"), "line", options.header, given)


def from_grid(path: str, grid: Grid, unit: str, header: bool | None, names: set[str] | None = None) -> Table:
    """Finds the header, and sets aside titles and empty rows, saying so."""
    kept = [n for n, row in enumerate(grid.rows) if (row if grid.explicit else not is_blank(row))]
    require(kept, f"{path} is empty.")
    notes = [grid.form]
    closing = sum(len(row) > 1 for row in grid.rows[kept[-1] + 1 :])  # a bare line end is no row
    if empty := kept[-1] - kept[0] + 1 - len(kept) + closing:
        notes.append(f"{counted(empty, 'empty row')} skipped")
    rows, lines = [grid.rows[n] for n in kept], [grid.lines[n] for n in kept]

    at = None
    if header is not False:
        at = 0 if names is None else _find_header(path, rows, _KNOWN | names, header)
    titles = None
    if at is not None:
        titles = [cell.replace("\ufeff", "").strip() for cell in rows[at]]
        body = [n for n in range(at + 1, len(rows)) if names is None or rows[n] != rows[at]]
        notes.append(f"a header under {counted(at, 'title row')}" if at else "a header")
        if repeats := len(rows) - at - 1 - len(body):
            notes.append(f"{counted(repeats, 'repeat')} of the header skipped")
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
        notes.append(f"a total on {unit} {lines[-1]} skipped")
        rows, lines = rows[:-1], lines[:-1]
    return Table(path, titles, rows, lines, unit, notes)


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
    raise XLNetError(f"{path}: is the first row ({listing(top, 4)}) a header? Pass `header=True` or `header=False`.")
