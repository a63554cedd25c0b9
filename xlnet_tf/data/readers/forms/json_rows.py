"""JSON and JSON Lines, and all other rows that are objects."""

import json
import re
from collections.abc import Sequence
from typing import Any

from xlnet_tf.data.readers.cells import as_cell
from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms import label_studio, prodigy
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns
from xlnet_tf.data.readers.tables import Row, Table
from xlnet_tf.errors import XLNetError, counted, require

# The annotation tools whose rows need flattening.
TOOLS = (label_studio, prodigy)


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


def recognises(file: File) -> bool:
    return file.suffix in ("json", "jsonl", "ndjson") or bool(re.match(r'\s*(\[\s*)?\{\s*"', file.text))


def _rows_of_columns(table: dict[str, Any]) -> list[Row] | None:
    """From {"text": [...], ...}, or from pandas' {"text": {"0": ...}, ...}."""
    columns = [list(v.values()) if isinstance(v, dict) else v for v in table.values()]
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) != 1:
        return None
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _as_row(value: Any) -> Any:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict):
        return {"text": value[0], **value[1]}  # spaCy's pairs of a text and its annotations
    return value


def _unwrapped(whole: dict[str, Any], suffix: str) -> Any:
    """The rows inside one object; or the object itself, if it is one row."""
    nested = [
        value
        for value in whole.values()
        if isinstance(value, list) and value and isinstance(_as_row(value[0]), dict) and not isinstance(value[0], str)
    ]
    if len(nested) == 1 and not isinstance(whole.get("text"), str) and not label_studio.recognises(whole):
        return nested[0]  # {"data": [...]}
    return whole if suffix.endswith("l") else _rows_of_columns(whole) or whole


def read(file: File) -> Table:
    values = parse_json(file.path, file.text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    unit, form = "line", "JSON Lines"
    if len(values) == 1:
        [(_, whole)] = values
        whole = _unwrapped(whole, file.suffix) if isinstance(whole, dict) else whole
        if isinstance(whole, list):
            values, unit, form = list(enumerate(whole, 1)), "item", "JSON"
    rows, lines = [_as_row(value) for _, value in values], [line for line, _ in values]
    require(rows, f"{file.path} is empty.")
    for line, row in zip(lines, rows, strict=True):
        require(isinstance(row, dict), f"{file.path}, {unit} {line}: each row must be a JSON object.")
    return _from_rows(file.path, rows, lines, unit, f"{file.encoding}, {form}", file.labelled)


def _from_rows(path: str, rows: list[Row], lines: Sequence[Any], unit: str, form: str, labelled: bool) -> Table:
    notes, skipped = [form], []
    if tool := next((tool for tool in TOOLS if tool.recognises(rows[0])), None):
        notes.append(tool.NAME)
        kept = [n for n, row in enumerate(rows) if tool.is_annotated(row) or not labelled]
        require(kept, f"{path} has no accepted annotation in any row.")
        if len(kept) < len(rows):
            skipped.append(f"{counted(len(rows) - len(kept), 'row')} with no accepted annotation")
        rows, lines = tool.flatten([rows[n] for n in kept], notes), [lines[n] for n in kept]
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[as_cell(row.get(name)) for name in names] for row in rows]
    return Table(path, [name.replace("\ufeff", "").strip() for name in names], cells, list(lines), unit, notes, skipped)


def from_columns(columns: Columns, labelled: bool, form: str = "in memory") -> Table:
    table = _from_rows(columns.title, columns.rows(), columns.index, "row", form, labelled)
    table.label_names = columns.label_names
    return table
