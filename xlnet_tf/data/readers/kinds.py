"""What a column seems to hold, by its name and its cells."""

import enum
import re

from xlnet_tf.data.readers.cells import is_flat_list
from xlnet_tf.data.readers.labels import as_label
from xlnet_tf.data.readers.tables import KNOWN_NAMES, Table, is_number, key

_SAMPLE_ROWS = 2000
_ABOUT_THE_ROW = re.compile(r"(?!label)(.*_)?(id|idx|index|uuid|date|time|timestamp|year|at|start)")
_ASIDE = re.compile(r"title|notes?|explanation|rationale|solution|source|subject|topic|author|url")
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(\w{3,9},? )?(\d\d? \w{3,9}|\w{3,9} \d\d?),? \d{4})([ T,]+\d\d?:[\d:.]+.{0,8})?"
)
_TWO_WORDS = re.compile(r"\S\s+\S|[\u2e80-\u9fff]{4}")
_THREE_WORDS = re.compile(r"\S\s+\S+\s+\S|[\u2e80-\u9fff]{6}")


class Kind(enum.Enum):
    TEXT = "Most cells have several words."
    CLASS = "Short values that recur."
    NUMBER = "Numbers."
    OTHER = "Short values or whole numbers that never recur, or a structure."
    BOOKKEEPING = "Ids, dates, or next to nothing."


def _values(table: Table, column: int) -> list[str]:
    """Returns a sample of the values that are not blank. A list gives its items, and any other structure nothing."""
    values = []
    for row in table.rows[:: max(1, len(table.rows) // _SAMPLE_ROWS)]:
        cell = as_label(row[column])
        items = cell if is_flat_list(cell) else [cell]
        values += [item.strip() for item in items if isinstance(item, str)]
    return list(filter(None, values))


def _mostly(pattern: re.Pattern, values: list[str]) -> bool:
    return 2 * len(list(filter(pattern.search, values))) > len(values)


def is_mostly_filled(table: Table, column: int) -> bool:
    return 2 * sum(map(bool, table.column(column))) >= len(table.rows)


def kind_of(table: Table, column: int) -> Kind:
    name = table.keys[column]
    values = _values(table, column)
    if not values:
        return Kind.OTHER if any(table.column(column)) else Kind.BOOKKEEPING
    is_stray = "" in (table.header or ())[column : column + 1] and not is_mostly_filled(table, column)
    if is_stray or _ABOUT_THE_ROW.fullmatch(name) or all(map(_DATE.fullmatch, values)):
        return Kind.BOOKKEEPING
    return _kind_of_values(values, name)


def _kind_of_values(values: list[str], name: str) -> Kind:
    distinct = len(set(map(key, values)))
    if all(map(is_number, values)):
        may_be_ids = distinct == len(values) > 2 and "".join(values).isdecimal() and name not in KNOWN_NAMES
        return Kind.OTHER if may_be_ids else Kind.NUMBER
    if _mostly(_TWO_WORDS, values) and (2 * distinct > len(values) or sum(map(len, values)) > 25 * len(values)):
        return Kind.TEXT
    return Kind.CLASS if distinct < len(values) or len(values) < 5 else Kind.OTHER


def varies(table: Table, column: int) -> bool:
    """Whether it has several values: in different rows, or in one list. Two rows may be alike by chance."""
    cells = table.column(column)
    differs = cells.count(cells[0]) < len(cells) or table.names[column] in table.varying
    return differs or len(cells) < 3 or len(set(_values(table.select([0]), column))) > 1


def is_text(table: Table, column: int) -> bool:
    return kind_of(table, column) is Kind.TEXT


def is_label(table: Table, column: int) -> bool:
    """Ids that recur may be classes too, as in a column named `intent_id`."""
    if table.keys[column].endswith(("_id", "year")):
        return _kind_of_values(_values(table, column), "") in (Kind.CLASS, Kind.NUMBER)
    return kind_of(table, column) in (Kind.CLASS, Kind.NUMBER)


def is_data(table: Table, column: int) -> bool:
    return kind_of(table, column) is not Kind.BOOKKEEPING


def is_prose(table: Table, column: int) -> bool:
    """Whether most rows have a sentence there, and it is not just a remark about the row, such as its title."""
    has_sentences = is_mostly_filled(table, column) and _mostly(_THREE_WORDS, _values(table, column))
    return has_sentences and is_data(table, column) and not _ASIDE.fullmatch(table.keys[column])
