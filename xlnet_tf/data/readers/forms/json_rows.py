"""JSON and JSON Lines, and all other rows that are objects."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from xlnet_tf.data.readers import nested
from xlnet_tf.data.readers.cells import as_cell
from xlnet_tf.data.readers.decoding import split_lines
from xlnet_tf.data.readers.forms import label_studio, prodigy
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, listing, require

# The annotation tools whose rows need flattening.
TOOLS = (label_studio, prodigy)
_FENCE = re.compile(r"^```\w*[ \t]*(?=\r?$)", re.MULTILINE)  # Markdown's, around what a chat program wrote


def without_fences(text: str) -> str:
    return _FENCE.sub("", text)


def parse_json(path: str, text: str, first_line: int = 1, **options: Any) -> list[tuple[int, Any]]:
    """The values in a JSON or JSON Lines file, each with its line."""
    decoder = json.JSONDecoder(strict=False, **options)
    text = "\n".join(split_lines(text)) if "\r" in text else text
    values, at, line = list[tuple[int, Any]](), 0, first_line
    while True:
        start = json.decoder.WHITESPACE.match(text, at).end()  # type: ignore[attr-defined]
        if start == len(text):
            return values
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise XLNetError(f"{path}, line {first_line - 1 + error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise XLNetError(f"{path}, line {line}: the JSON is nested too deeply.") from None
        values.append((line, value))
        line += text.count("\n", start, at)


def recognises(file: File) -> bool:
    return file.suffix in ("json", "jsonl", "ndjson") or bool(re.match(r'\s*(```\w*\s*)?(\[\s*)?\{\s*"', file.text))


def _as_row(value: Any) -> Any:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict):
        return {"text": value[0], **value[1]}  # spaCy's pairs of a text and its annotations
    return {"messages": value} if nested.turns(value) else value


def _row_lists(value: Any, names: set[str], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each list of rows that lies some keys down, with its dotted path. `names` are those that columns often have."""
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        yield path, value
    if not (isinstance(value, dict) and value):
        return
    columns = [list(x.values()) if isinstance(x, dict) else x for x in value.values()]
    is_even = all(isinstance(column, list) for column in columns) and len(set(map(len, columns))) == 1
    has_names = any(key(name) in names for name in value)
    is_flat = is_even and not any(isinstance(cell, list | dict) for column in columns for cell in column[:1])
    if {"columns", "data"} <= value.keys():  # pandas' "split"
        yield path, [dict(zip(value["columns"], row, strict=False)) for row in value["data"]]
    elif is_flat and not has_names and any(key(str(name)) in names for name in next(iter(value.values()))):
        yield path, list(value.values())  # a row for each id
    elif is_even and (has_names or is_flat):  # a list, or pandas' object, for each column
        yield path, [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    else:
        for name, inner in value.items():
            yield from _row_lists(inner, names, f"{path}.{name}".lstrip("."))


def _rows_inside(whole: dict[str, Any], file: File) -> tuple[str, list[Any]]:
    """Where the rows lie in one object, and the rows. It may be one row itself."""
    has_text = any(key(name) in file.names and isinstance(x, str) and " " in x for name, x in whole.items())
    is_row = has_text or isinstance(whole.get("text"), str) or label_studio.recognises(whole)
    found = {} if is_row or any(map(nested.turns, whole.values())) else dict(_row_lists(whole, file.names))
    if "" in found and file.suffix.endswith("l"):  # a line whose values are all lists
        return "", [whole]
    if (sheet := file.options.sheet) and found.keys() - {""}:
        chosen = [path for path in found if sheet in (path, *path.split("."))]
        require(chosen, f"{file.path} has no split {sheet!r}. It has: {listing(found)}.", "sheet")
    else:
        chosen = [path for path, rows in found.items() if rows and file.names & set(map(key, map(str, rows[0])))]
        chosen = chosen or list(found)
    require(
        len(chosen) < 2,
        f'{file.path} holds the splits {listing(chosen, 20)}. Pick one, as in `sheet="{"".join(chosen[:1])}"`.',
    )
    return (chosen[0], found[chosen[0]]) if chosen else ("", [whole])


def read(file: File) -> Table:
    text = without_fences(file.text)
    values = parse_json(file.path, text, file.first_line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    unit = "line"
    form = "JSON Lines"
    if len(values) == 1 and not file.is_part:
        [(_, whole)] = values
        path, items = _rows_inside(whole, file) if isinstance(whole, dict) else ("", whole)
        if isinstance(items, list) and items != [whole]:
            values = list(enumerate(items, 1))
            unit = "item"
            form = f"JSON, under {path}" if path else "JSON"
    rows = [_as_row(value) for _, value in values]
    lines = [line for line, _ in values]
    require(rows, f"{file.path} is empty.")
    header = None
    if all(isinstance(row, list) for row in rows):
        has_header = file.options.header is not False and file.names & {key(str(cell)) for cell in rows[0]}
        if (file.options.header or has_header) and len(rows) > 1:
            header = list(map(str, rows.pop(0)))
            del lines[0]
        rows = [dict(enumerate(row)) for row in rows]
    for line, row in zip(lines, rows, strict=True):
        require(isinstance(row, dict), f"{file.path}, {unit} {line}: each row must be a JSON object, or each a list.")
    table = _from_rows(file.path, rows, lines, unit, f"{file.encoding}, {form}", file.labelled)
    if 0 in rows[0]:
        table.header = header and (header + [""] * len(table.names))[: len(table.names)]
    return table


def _from_rows(path: str, rows: list[Any], lines: Sequence[Any], unit: str, form: str, labelled: bool) -> Table:
    table: Any = Table(path, None, rows, list(lines), unit, [form])  # whose rows are objects, until the end
    if len(rows) > 1 and rows[0].keys().isdisjoint(rows[-1]) and rows[0].keys().isdisjoint(rows[1]) and unit != "row":
        table = table.without([0], "of notes on the file")
    if tool := next((tool for tool in TOOLS if tool.recognises(rows[-1])), None):
        table.notes.append(tool.NAME)
        unannotated = [n for n, row in enumerate(table.rows) if labelled and not tool.is_annotated(row)]
        table = table.without(unannotated, "with no accepted annotation")
        table.rows = tool.flatten(table.rows, table.notes)
    names = list(dict.fromkeys(name for row in table.rows for name in row))
    table.header = [str(name).replace("\ufeff", "").strip() for name in names]
    table.rows = [[as_cell(row.get(name)) for name in names] for row in table.rows]
    return table


def from_columns(columns: Columns, labelled: bool, form: str = "in memory") -> Table:
    table = _from_rows(columns.title, columns.rows(), columns.index, "row", form, labelled)
    table.label_names = columns.label_names
    for name, values in columns.values.items():
        if len(types := set(map(type, values)) - {type(None)}) == 1 and types <= {int, float, bool}:
            table.types[name.strip()] = types.pop().__name__
    return table
