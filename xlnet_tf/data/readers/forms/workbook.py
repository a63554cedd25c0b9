"""Excel's xlsx."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from xlnet_tf.data.readers.decoding import read_unzipped
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.forms.headers import Line, is_blank, tables
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, listing, require

MAX_BYTES = 2**29  # once unzipped
MAX_COLUMNS = 1024
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def recognises(file: File) -> bool:
    return file.start in (_ZIP, _OLD_EXCEL)


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, datetime.datetime):  # which is how Excel keeps a date too
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _sheets(path: str, sheet: str | None) -> dict[str, list[list[str]]]:
    """Those that hold anything."""
    import openpyxl  # slow to import, and seldom needed

    data = io.BytesIO(read_unzipped(path))
    size = sum(member.file_size for member in zipfile.ZipFile(data).infolist())
    require(size <= MAX_BYTES, f"{path} unzips to {size / 2**20:,.0f} MB, over the limit of 512. Use CSV.")
    with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
        titles = [page.title for page in book.worksheets]
        require(sheet in (None, *titles), f"{path} has no sheet {sheet!r}. It has: {listing(titles)}.")
        sheets = {}
        for title in [sheet] if sheet else titles:
            book[title].reset_dimensions()  # some writers state a wrong size
            sheets[title] = [list(map(_cell, row[:MAX_COLUMNS])) for row in book[title].values]
    return {title: rows for title, rows in sheets.items() if not all(map(is_blank, rows))}


def _has_the_columns(rows: list[list[str]], file: File) -> bool:
    """Whether one of its first rows could be the header. A "Read me" may list the names too, but one to a row."""
    least = 2 if file.labelled else 1
    return any(sum(key(cell) in file.names for cell in row) >= least for row in rows[:10])


def read(file: File) -> Iterator[Table]:
    path = file.path
    require(file.start != _OLD_EXCEL, f"{path} is an old or locked Excel file. Save it as xlsx or CSV.")
    try:
        sheets = _sheets(path, file.options.sheet)
    except XLNetError:
        raise
    except Exception as error:  # openpyxl lets its parsers' many exceptions through
        raise XLNetError(f"{path} is not an xlsx workbook, or is damaged ({error}).") from None
    require(sheets, f"{path} is empty.")
    wide = [title for title, rows in sheets.items() if any(sum(map(bool, row)) > 1 for row in rows)]
    titles = [title for title, rows in sheets.items() if _has_the_columns(rows, file)] or wide or list(sheets)
    require(len(titles) == 1, f"{path} has data on the sheets {listing(sheets)}. Choose one, with `sheet=`.")
    lines = [Line(number, cells) for number, cells in enumerate(sheets[titles[0]], 1)]
    return tables(file, lambda: lines, f"xlsx, sheet {titles[0]!r}", "row")
