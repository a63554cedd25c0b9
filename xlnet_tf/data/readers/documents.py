"""The forms of a corpus in which one file holds many documents. Each gives the documents' texts."""

import dataclasses
import html
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.data.readers import decoding, nested, records
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import json_rows, parquet, read_in_parts, read_table
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.data.readers.resolver import resolve
from xlnet_tf.data.readers.roles import TEXT, Reading
from xlnet_tf.data.readers.tables import TEXT_NAMES, Table, distinct_names
from xlnet_tf.errors import XLNetError, require

MAX_RECORD = 2**27  # characters in one line of JSON Lines, which has to be parsed whole
JSON_SUFFIXES = ("jsonl", "ndjson", "json")
_SAMPLE_ROWS = 200
_DOCUMENT = dataclasses.replace(TEXT, usual_names=({"text"}, TEXT_NAMES), pair_names=())
Document = tuple[str, dict[str, Any]]  # a text, and the other values of its row


def _text_columns(table: Table, options: TableOptions) -> Reading:
    return resolve(table, [_DOCUMENT], options, Wanted(labelled=False))["text"]


def _text_paths(path: str, rows: list[Any], options: TableOptions) -> list[str]:
    """Returns the dotted names of the values that make the text, as the first rows of a large file show them."""
    table = read_table(as_input(path, rows), options, labelled=False)
    return [table.names[n] for n in _text_columns(table, options)]


def _document(where: str, row: dict[str, Any], paths: list[str]) -> Document:
    values = dict(nested.dotted(row))
    parts = []
    for path in paths:
        require(isinstance(values.get(path), str | None), f'{where}: "{path}" is not a text.')
        require(path in values, f'{where} has no "{path}", as the first rows do.')
        parts.append(values[path])
    return "\n\n".join(filter(None, parts)), {name: value for name, value in row.items() if name not in paths}


def _json_objects(path: str, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    with decoding.open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), 1):
            where = f"{path}, line {number}"
            require(len(line) < MAX_RECORD, f"{where}: the record is over {MAX_RECORD:,} characters. Split it.")
            if line.strip():
                try:
                    row = json.loads(line.lstrip("\ufeff"), strict=False)
                except (ValueError, RecursionError):
                    raise XLNetError(f"{where}: not valid JSON. JSON Lines has one whole object a line.") from None
                yield where, row if isinstance(row, dict) else {"text": row}


def _parquet_objects(path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    with parquet.opened(path) as file:
        rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}, row {number}", row


def _of_objects(path: str, rows: Iterator[tuple[str, dict[str, Any]]], options: TableOptions) -> Iterator[Document]:
    """Such files may be very large, so they are read a row at a time. Their values keep their types."""
    first = list(itertools.islice(rows, _SAMPLE_ROWS))
    paths = _text_paths(path, [row for _, row in first], options) if first else []
    for where, row in itertools.chain(first, rows):
        yield _document(where, row, paths)


def _of_table(path: str, options: TableOptions) -> Iterator[Document]:
    columns: Reading = []
    for table in read_in_parts(path, options):
        columns = columns or _text_columns(table, options)
        names = distinct_names(table.names[: table.saved_width])
        for text, row in zip(records.texts_of(table, columns), table.rows, strict=True):
            yield text, {name: row[n] for n, name in enumerate(names) if n not in columns}


def of_rows(path: str, form: str, options: TableOptions) -> Iterator[Document]:
    """Yields a document for each row of a table or of JSON Lines, even an empty one."""
    if form == "a table":
        return _of_table(path, options)
    rows = _parquet_objects(path) if form == "Parquet" else _json_objects(path, options.encoding)
    return _of_objects(path, rows, options)


def _wiki_extractor(path: str, options: TextOptions) -> Iterator[str]:
    lines: list[str] = []
    with decoding.open_text(path, options.encoding) as file:
        for line in file:
            if line.startswith(("<doc id=", "</doc>")):
                yield html.unescape("".join(lines))
                lines = []
            else:
                lines.append(line)
    yield html.unescape("".join(lines))


def texts(path: str, form: str, options: TextOptions) -> Iterator[str]:
    if form == "WikiExtractor":
        return _wiki_extractor(path, options)
    column = None if options.text_column == TextOptions.text_column else options.text_column  # the default is a guess
    return (text for text, _ in of_rows(path, form, TableOptions(encoding=options.encoding, text_column=column)))


def form_of(path: str, encoding: str | None) -> str | None:
    """Returns the form's name, or None for plain text."""
    suffix = decoding.suffix(path)
    # The marks are ASCII, so no encoding need be known. UTF-16 puts a zero beside each of their bytes.
    start = decoding.read_start(path, 1024).replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    if start.startswith(parquet.MAGIC.decode()):
        return "Parquet"
    if suffix in ("csv", "tsv", "xlsx") or (suffix == "json" and not json_rows.has_a_row_a_line(path, encoding)):
        return "a table"
    if suffix in JSON_SUFFIXES or re.match(r'\{\s*"[^"\n]*"\s*:', start):
        return "JSON Lines"
    return "WikiExtractor" if start.startswith("<doc id=") else None
