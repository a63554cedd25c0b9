"""The forms of a corpus in which one file holds many documents. Each gives the documents' texts."""

import html
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.data.readers import decoding, records
from xlnet_tf.data.readers.columns import Wanted, choose_columns, pick_column
from xlnet_tf.data.readers.forms import parquet, read_table
from xlnet_tf.data.readers.tables import TEXT_NAMES, key
from xlnet_tf.errors import XLNetError, listing, require

MAX_RECORD = 2**27  # characters in one line of JSON Lines, which has to be parsed whole
JSON_SUFFIXES = ("jsonl", "ndjson", "json")


def _dotted(record: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield (path := above + name.strip().casefold()), value
        if isinstance(value, dict):
            yield from _dotted(value, f"{path}.")


def json_texts(path: str, file: TextIO, column: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's text, and its other values."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), 1):
        where = f"{path}, line {number}"
        require(len(line) < MAX_RECORD, f"{where}: the record is over {MAX_RECORD:,} characters. Split it.")
        if not line.strip():
            continue
        try:
            record = json.loads(line.lstrip("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            raise XLNetError(f"{where}: not valid JSON. JSON Lines has one whole object on each line.") from None
        others = {}
        if isinstance(record, dict):
            values = dict(_dotted(record))
            require(
                column.casefold() in values,
                f'{where}: no "{column}" among {listing(record)}. Name the key with `text_column=`.',
            )
            others = {name: x for name, x in record.items() if name.strip().casefold() != column.casefold()}
            record = values[column.casefold()]
        require(isinstance(record, str), f'{where}: "{column}" is not a text.')
        yield record, others


def _json_lines(path: str, options: TextOptions) -> Iterator[str]:
    with decoding.open_text(path, options.encoding) as file:
        yield from (text for text, _ in json_texts(path, file, options.text_column))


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


def _named_column(options: TextOptions) -> str | None:
    """The default only stands for the usual names."""
    return None if options.text_column == TextOptions.text_column else options.text_column


def _table(path: str, options: TextOptions) -> Iterator[str]:
    reading = TableOptions(encoding=options.encoding, text_column=_named_column(options))
    table = read_table(path, reading, labelled=False)
    column = pick_column(table, "text", reading, Wanted(False), ("text",))
    if column is None:
        column = choose_columns(table, reading, Wanted(False, pair=False))["text"]
    yield from records.texts_of(table, column)


def _parquet(path: str, options: TextOptions) -> Iterator[str]:
    """A batch at a time, since such corpora are large."""
    with parquet.opened(path) as file:
        names = {key(name): name for name in file.schema_arrow.names}
        wanted = [key(options.text_column)] if _named_column(options) else ["text", *sorted(TEXT_NAMES)]
        column = next((names[name] for name in wanted if name in names), None)
        require(column, f"{path}: name the texts' column, with `text_column=`. It has: {listing(names.values(), 20)}.")
        for batch in file.iter_batches(1024, columns=[column]):
            for text in batch.column(0).to_pylist():
                require(isinstance(text, str | None), f"{path}: {column} does not hold texts.")
                yield text or ""


READERS: dict[str, Callable[[str, TextOptions], Iterator[str]]] = {
    "JSON Lines": _json_lines,
    "WikiExtractor": _wiki_extractor,
    "a table": _table,
    "Parquet": _parquet,
}


def form_of(path: str) -> str | None:
    """A key of READERS. None for plain text."""
    suffix = decoding.suffix(path)
    # The marks are ASCII, so no encoding need be known. UTF-16 puts a zero beside each of their bytes.
    start = decoding.read_start(path, 1024).replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    if start.startswith(parquet.MAGIC.decode()):
        return "Parquet"
    if suffix in ("csv", "tsv", "xlsx"):
        return "a table"
    if suffix == "json" and start.startswith("["):
        return "a table"
    if suffix in JSON_SUFFIXES or re.match(r'\{\s*"[^"\n]*"\s*:', start):
        return "JSON Lines"
    return "WikiExtractor" if start.startswith("<doc id=") else None
