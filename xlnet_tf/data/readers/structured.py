"""Tables that need no splitting: JSON, JSON Lines, xlsx, and a folder for each class."""

import io
import json
import os
import warnings
import zipfile
from typing import Any

from xlnet_tf import files
from xlnet_tf.data.readers.decoding import read_text, split_lines
from xlnet_tf.data.readers.delimited import Grid, is_blank
from xlnet_tf.errors import XLNetError, listing, require

MAX_XLSX_BYTES = 2**29  # once unzipped
MAX_XLSX_COLUMNS = 1024


def parse_json(path: str, text: str, **options: Any) -> list[tuple[int, Any]]:
    """The values in a JSON or JSON Lines file, each with its line."""
    decoder = json.JSONDecoder(strict=False, **options)
    text = "\n".join(split_lines(text)) if "\r" in text else text
    values, at, line = list[tuple[int, Any]](), 0, 1
    while True:
        start = json.decoder.WHITESPACE.match(text, at).end()  # type: ignore[attr-defined]
        if start == len(text):
            return values
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise XLNetError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise XLNetError(f"{path}, line {line}: the JSON is nested too deeply.") from None
        values.append((line, value))
        line += text.count("\n", start, at)


def as_cell(value: Any) -> Any:
    if isinstance(value, list):
        return [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in value]
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def read_json_table(path: str, text: str) -> tuple[Grid, str]:
    """The grid, whose first row is the header, and what its `lines` count."""
    values = parse_json(path, text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    unit, form = "line", "JSON Lines"
    if len(values) == 1:
        whole = values[0][1]
        if isinstance(whole, dict):
            lists = [v for v in whole.values() if isinstance(v, list)]
            nested = [v for v in lists if v and isinstance(v[0], dict)]
            if len(nested) == 1:  # {"data": [...]}
                whole = nested[0]
            elif not path.lower().removesuffix(".gz").endswith("l"):
                whole = _from_columns(whole) or whole
        if isinstance(whole, list):
            values, unit, form = list(enumerate(whole, 1)), "item", "JSON"
    records = [(line, {"text": value} if isinstance(value, str) else value) for line, value in values]
    for line, record in records:
        require(isinstance(record, dict), f"{path}, {unit} {line}: each row must be a JSON object.")
    header = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [[as_cell(record.get(key)) for key in header] for _, record in records]
    return Grid([header, *rows], [0, *(line for line, _ in records)], form, explicit=True), unit


def _from_columns(table: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Rows from {"text": [...], ...}, or from pandas' {"text": {"0": ...}, ...}."""
    columns = [list(v.values()) if isinstance(v, dict) else v for v in table.values()]
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) != 1:
        return None
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _sheet_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).removesuffix(" 00:00:00")


def read_xlsx(path: str, data: bytes, sheet: str | None) -> Grid:
    import openpyxl  # slow to import, and seldom needed

    try:
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        require(size <= MAX_XLSX_BYTES, f"{path} unzips to {size / 2**20:,.0f} MB, over the limit of 512. Use CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            titles = [page.title for page in book.worksheets]
            require(sheet in (None, *titles), f"{path} has no sheet {sheet!r}. It has: {listing(titles)}.")
            grids = {}
            for title in [sheet] if sheet else titles:
                book[title].reset_dimensions()  # some writers state a wrong size
                rows = [list(map(_sheet_cell, row[:MAX_XLSX_COLUMNS])) for row in book[title].values]
                if not all(map(is_blank, rows)):
                    grids[title] = Grid(rows, list(range(1, len(rows) + 1)), f"xlsx, sheet {title!r}")
    except XLNetError:
        raise
    except Exception as error:  # openpyxl lets its parsers' many exceptions through
        raise XLNetError(f"{path} is not an xlsx workbook, or is damaged ({error}).") from None
    require(grids, f"{path} is empty.")
    require(len(grids) == 1, f"{path} has data on the sheets {listing(grids)}. Choose one, with `sheet=`.")
    return next(iter(grids.values()))


def visible_files(folder: str) -> list[str]:
    """All files under a folder, in order, but for hidden ones and what Windows leaves there."""
    found = []
    for name in files.list_folder(folder):
        if not name.startswith(".") and name.lower() not in ("thumbs.db", "desktop.ini", "__macosx"):
            path = os.path.join(folder, name)
            found += visible_files(path) if files.gfile.isdir(path) else [path]
    return found


def read_class_folders(path: str, encoding: str | None, classes: tuple[str, ...] = ()) -> Grid:
    """A text in each file. With no folders inside, the texts have no labels."""
    inside = [name for name in files.list_folder(path) if files.gfile.isdir(os.path.join(path, name))]
    names = classes or [name for name in inside if not name.startswith((".", "__"))]
    rows = [
        [os.path.relpath(file, path), read_text(file, encoding), name]
        for name in names or [""]
        for file in visible_files(os.path.join(path, name))
    ]
    rows = [row if names else row[:2] for row in [["file", "text", "label"], *rows]]
    return Grid(rows, list(range(len(rows))), "a folder for each class" if names else "a text in each file")
