"""JSON and JSON Lines, and all other rows that are objects."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from xlnet_tf.data.readers import nested
from xlnet_tf.data.readers.cells import MISSING, as_cell
from xlnet_tf.data.readers.decoding import open_text, split_lines
from xlnet_tf.data.readers.forms import label_studio, prodigy, squad
from xlnet_tf.data.readers.forms.file import File, in_parts
from xlnet_tf.data.readers.memory import Columns
from xlnet_tf.data.readers.tables import PLAIN_TABLES, Row, Table, key
from xlnet_tf.errors import XLNetError, listing, require

# The annotation tools whose rows need flattening.
TOOLS = (label_studio, prodigy)
_FENCE = re.compile(r"^```\w*[ \t]*(?=\r?$)", re.MULTILINE)  # Markdown's, around what a chat program wrote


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
    return file.suffix in ("json", "jsonl", "ndjson") or bool(re.match(r'\s*(```\w*\s*)?(\[\s*)?\{\s*"', file.sample))


def _as_row(value: Any) -> Any:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict):
        return {"text": value[0], **value[1]}  # spaCy's pairs of a text and its annotations
    return {"messages": value} if nested.turns(value) else value


def _as_rows(value: dict[str, Any], names: set[str]) -> list[Any] | None:
    """Returns the rows of an object that is a whole table, as pandas writes one. `names` are usual for columns."""
    if {"columns", "data"} <= value.keys():
        return [dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"]]
    columns = [list(x.values()) if isinstance(x, dict) else x for x in value.values()]
    if set(map(type, columns)) != {list} or len(set(map(len, columns))) > 1:
        return None
    has_names = not names.isdisjoint(map(key, value))
    is_flat = not any(isinstance(cell, list | dict) for column in columns for cell in column[:1])
    if is_flat and not has_names and not names.isdisjoint(map(key, map(str, next(iter(value.values()))))):
        return list(value.values())  # a row for each id
    return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)] if has_names or is_flat else None


def _row_lists(value: Any, names: set[str], path: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yields each list of rows that lies some keys down, with its dotted path."""
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        yield path, value
    elif isinstance(value, dict) and (rows := _as_rows(value, names)) is not None:
        yield path, rows
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _row_lists(inner, names, f"{path}.{name}".lstrip("."))


def _is_one_row(whole: Row, file: File) -> bool:
    has_text = any(key(name) in file.names and isinstance(x, str) and " " in x for name, x in whole.items())
    has_chat = any(map(nested.turns, whole.values()))
    return has_text or has_chat or isinstance(whole.get("text"), str) or label_studio.recognises(whole, file.named)


def _rows_inside(whole: Row, file: File) -> tuple[str, list[Any]] | None:
    """Returns where the rows lie in one object, and the rows. None if it is a row itself."""
    found = {} if _is_one_row(whole, file) else dict(_row_lists(whole, file.names))
    if not found or ("" in found and file.suffix.endswith("l")):  # that is a line whose values are all lists
        return None
    if (sheet := file.options.sheet) and found.keys() - {""}:
        chosen = [path for path in found if sheet in (path, *path.split("."))]
        require(chosen, f"{file.path} has no split {sheet!r}. It has: {listing(found)}.", "sheet")
    else:
        chosen = [path for path, rows in found.items() if rows and file.names & set(map(key, map(str, rows[0])))]
    first, *others = chosen or found
    require(
        not others, f'{file.path} holds the splits {listing([first, *others], 20)}. Pick one, as in `sheet="{first}"`.'
    )
    return first, found[first]


def has_a_row_a_line(path: str, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        lines = filter(str.strip, iter(lambda: file.readline(2**27), ""))
        try:
            return isinstance(json.loads(next(lines, ""), strict=False), dict | str) and next(lines, None) is not None
        except (ValueError, RecursionError):
            return False


def _values(file: File, text: str, first_line: int = 1) -> list[tuple[int, Any]]:
    """Numbers stay as they were typed."""
    text = _FENCE.sub("", text)
    return parse_json(file.path, text, first_line, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _table(file: File, values: list[tuple[int, Any]], unit: str, form: str, is_first: bool = True) -> Table:
    """Rows that are lists have no header, unless the first of them is one."""
    require(values, f"{file.path} is empty.")
    lines = [line for line, _ in values]
    rows = [_as_row(value) for _, value in values]
    are_lists = set(map(type, rows)) == {list}
    header = None
    if are_lists:
        has_names = file.options.header is not False and file.names & set(map(key, map(str, rows[0])))
        if (file.options.header or has_names) and len(rows) > 1:
            header = list(map(str, rows.pop(0)))
            del lines[0]
        rows = list(map(dict, map(enumerate, rows)))
    for line, row in zip(lines, rows, strict=True):
        if not isinstance(row, dict):
            raise XLNetError(f"{file.path}, {unit} {line}: each row must be an object, or each a list. {PLAIN_TABLES}")
    objects = Table(file.path, None, rows, lines, unit, [f"{file.encoding}, {form}"], is_later_part=not is_first)
    table = _from_objects(objects, file.labelled, file.named)
    if are_lists:
        table.header = header and (header + [""] * len(table.names))[: len(table.names)]
    return table


def _parts(file: File) -> Iterator[Table]:
    first_line = 1
    for part in in_parts(file.lines(), len, file.part_size):
        if values := _values(file, "".join(part), first_line):
            yield _table(file, values, "line", "JSON Lines", is_first=first_line == 1)
        first_line += len(part)


def _with_the_same_columns(file: File) -> Iterator[Table]:
    """A key may first appear in any part, so the file is read twice."""
    header = list(dict.fromkeys(name for table in _parts(file) for name in table.names))
    for table in _parts(file):
        rows = (dict(zip(table.names, row, strict=True)) for row in table.rows)
        table.rows = [[row.get(name, MISSING) for name in header] for row in rows]
        table.header = header
        yield table


def read(file: File) -> Iterable[Table]:
    if math.isfinite(file.part_size) and has_a_row_a_line(file.path, file.options.encoding):
        return _with_the_same_columns(file)
    values = _values(file, file.text())
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, list):
        return [_table(file, list(enumerate(whole, 1)), "item", "JSON")]
    if isinstance(whole, dict) and (inside := _rows_inside(whole, file)):
        path, rows = inside
        return [_table(file, list(enumerate(rows, 1)), "item", f"JSON, under {path}" if path else "JSON")]
    return [_table(file, values, "line", "JSON Lines")]


def _from_objects(table: Any, labelled: bool, named: set[str]) -> Table:
    """Takes a table whose rows are objects, and makes them lists of cells."""
    first, *next_ones = table.rows[:3]
    may_have_notes = next_ones and table.unit != "row" and not table.is_later_part
    if may_have_notes and all(map(first.keys().isdisjoint, next_ones)):
        table = table.without([0], "of notes on the file")
    if any(map(squad.recognises, table.rows[:3])):
        questions = list(map(list, map(squad.questions, table.rows)))
        table = table.select(n for n, rows in enumerate(questions) for _ in rows)
        table.rows = list(itertools.chain(*questions))
        require(table.rows, f"{table.path} holds no questions.")
    if tool := next((tool for tool in TOOLS if tool.recognises(table.rows[-1], named)), None):
        table.notes.append(tool.NAME)
        unannotated = [n for n, row in enumerate(table.rows) if labelled and not tool.is_annotated(row)]
        table = table.without(unannotated, "with no accepted annotation")
        table.rows = tool.flatten(table.rows, named, table.notes)
    names = list(dict.fromkeys(itertools.chain.from_iterable(table.rows)))
    table.header = [str(name).replace("\ufeff", "").strip() for name in names]
    table.rows = [list(map(as_cell, map(row.get, names))) for row in table.rows]
    return table


def from_columns(columns: Columns, labelled: bool, named: set[str], form: str = "in memory") -> Table:
    objects: Any = columns.rows()
    table = _from_objects(Table(columns.title, None, objects, list(columns.index), "row", [form]), labelled, named)
    table.label_names = columns.label_names
    for name, values in columns.values.items():
        if len(types := set(map(type, values)) - {type(None)}) == 1 and types <= {int, float, bool}:
            table.types[name.strip()] = types.pop().__name__
    return table
