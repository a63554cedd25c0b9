"""SQuAD's JSON and its kin, CMRC 2018 and MRQA, in which a paragraph lists its questions. Each question is a row."""

from collections.abc import Iterator
from typing import Any

from xlnet_tf.data.readers.tables import Row, key

_LEVELS = ("data", "paragraphs", "qas")


def _level_below(row: Row) -> tuple[str, list[Any]]:
    for name, value in row.items():
        if key(str(name)) in _LEVELS and isinstance(value, list | dict):
            return name, value if isinstance(value, list) else [value]
    return "", []


def recognises(row: Any) -> bool:
    name, below = _level_below(row) if isinstance(row, dict) else ("", [])
    return key(name) == "qas" or any(map(recognises, below))


def _with_offsets(row: Row) -> Row:
    """MRQA keeps the offsets apart from the answers."""
    found = row.get("detected_answers")
    if not found:
        return row
    starts = {answer["text"]: answer["char_spans"][0][0] for answer in found}
    texts = dict.fromkeys([*starts, *row.get("answers", ())])
    return row | {"answers": [{"text": text, "answer_start": starts.get(text)} for text in texts]}


def questions(row: Row) -> Iterator[Row]:
    """Yields each question, with the texts of the levels above it, such as its context."""
    name, below = _level_below(row)
    if not name:
        yield _with_offsets(row)
    above = {title: value for title, value in row.items() if isinstance(value, str) and title != "id"}
    for item in below:
        yield from questions(above | (item if isinstance(item, dict) else {"question": item}))
