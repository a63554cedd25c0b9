"""Structure inside a table's cells: objects, which become dotted columns, and chats."""

from collections.abc import Iterator
from typing import Any

from xlnet_tf.data.readers import spans
from xlnet_tf.data.readers.cells import MISSING, parsed
from xlnet_tf.data.readers.labels import as_label
from xlnet_tf.data.readers.tables import Table, key

_MOST_COLUMNS = 256
_REPLIERS = {"assistant", "gpt", "bot", "model", "ai", "agent", "chatbot"}
_SPEAKERS = {"user", "human", "system", "developer", "customer", "prompter", "tool", "function", *_REPLIERS}


def _is_object(cell: Any) -> bool:
    """Some tools write one label, or spans, as an object."""
    return isinstance(as_label(cell), dict) and spans.parse(cell) is None


def dotted(row: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of an object, at any depth, with the name of the column that it would stand in."""
    for name, value in row.items():
        yield above + name.strip(), value
        if isinstance(value, dict):
            yield from dotted(value, f"{above}{name.strip()}.")


def with_dotted_columns(table: Table) -> Table:
    column = 0
    while column < len(table.names) < _MOST_COLUMNS:
        filled = [row[column] for row in table.rows[:200] if row[column]]
        if all(isinstance(cell, dict) for cell in filled) and any(map(_is_object, filled)):
            table.parents.append(column)
            objects = [cell if isinstance(cell, dict) else {} for cell in table.column(column)]
            for name in list(dict.fromkeys(name for cell in objects for name in cell))[:_MOST_COLUMNS]:
                table.add(f"{table.names[column]}.{name}", [cell.get(name, MISSING) for cell in objects])
        column += 1
    return table


def _turn(item: Any) -> tuple[str, str] | None:
    """Who speaks and what is said, under whatever keys."""
    texts = [x for x in item.values() if isinstance(x, str)] if isinstance(item, dict) else []
    speaker = next((text for text in texts if key(text) in _SPEAKERS), None)
    if speaker is None or len(texts) < 2:
        return None
    texts.remove(speaker)
    return key(speaker), item.get("content") if isinstance(item.get("content"), str) else max(texts, key=len)


def turns(cell: Any) -> list[tuple[bool, str]] | None:
    """Whether each is a reply, and its text. None for a cell that holds no chat."""
    cell = parsed(cell)
    found = [turn for turn in map(_turn, cell) if turn] if isinstance(cell, list) else []
    return [(speaker in _REPLIERS, text) for speaker, text in found] if found and len(found) == len(cell) else None


def chat_columns(table: Table) -> list[int]:
    def has_a_turn(cell: Any) -> bool:
        return isinstance(cell := parsed(cell), list) and any(map(_turn, cell))

    columns = zip(*table.rows[:5], strict=True)
    return [n for n, cells in enumerate(columns) if any(map(has_a_turn, cells))]
