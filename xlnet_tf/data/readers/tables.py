"""A table, whatever form it was kept in, and the names that say what its columns are for."""

import collections
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from xlnet_tf.data.readers.cells import described
from xlnet_tf.errors import XLNetError, require

# The header names that say what a column is for.
TEXT_NAMES = {"text", "texts", "sentence", "review", "content", "comment", "message", "body", "tweet", "document"}
TEXT_NAMES |= {"passage", "article", "context", "文本", "内容", "评论", "句子", "正文"}
PAIR_NAMES = [
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("passage", "question"),
    ("context", "question"),
    ("query", "passage"),
    ("prompt", "completion"),
]
LABEL_NAMES = {"label", "labels", "gold_label", "标签"}
WEAKER_LABEL_NAMES = {
    "class",
    "category",
    "target",
    "sentiment",
    "score",
    "rating",
    "similarity",
    "intent",
    "answer",
    "类别",
    "分类",
    "情感",
}
WORD_NAMES = ("tokens", "words", "token", "word", "text")
TAG_NAMES = ("tags", "ner_tags", "labels", "label", "ner", "ner_tag", "tag", "upos", "pos_tags")
KNOWN_NAMES = (
    TEXT_NAMES | LABEL_NAMES | WEAKER_LABEL_NAMES | {*itertools.chain(*PAIR_NAMES), *WORD_NAMES, "index", "id"}
)
PLAIN_TABLES = "docs/data.md shows the plain table that each task takes."
Row = dict[str, Any]
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


class Skipped(NamedTuple):
    rows: int
    reason: str  # with the first line


@dataclass
class Table:
    path: str
    header: list[str] | None
    rows: list[list[Any]]  # of equal length. A cell is a string, or a list or dict of cells
    lines: list[Any]
    unit: str  # what `lines` count
    notes: list[str]  # what was found, in words
    skipped: list[Skipped] = field(default_factory=list)
    label_names: dict[str, list[str]] = field(default_factory=dict)  # by column, where the form names its integers
    types: dict[str, str] = field(default_factory=dict)  # int, float or bool, for such a column of a typed table
    has_own_columns: bool = False  # whether the form has put the words and the tags first already
    added: list[str] = field(default_factory=list)  # the names of the last columns, which were made from the others
    parents: list[int] = field(default_factory=list)  # the columns of objects, whose parts are among those added
    is_later_part: bool = False  # of a file that is read a part at a time
    varying: Collection[str] = ()  # the names of the columns that have several values in such a file as a whole

    @property
    def saved_width(self) -> int:
        return len(self.rows[0]) - len(self.added)

    @property
    def names(self) -> list[str]:
        given = self.header or [""] * self.saved_width
        return [name or f"column {n}" for n, name in enumerate(given, 1)] + self.added

    @property
    def keys(self) -> list[str]:
        """What each column is known by: of a dotted one, its last name."""
        keys = [*map(key, self.names[: self.saved_width]), *(key(name).split(".")[-1] for name in self.added)]
        for parent in self.parents:
            keys[parent] = ""
        return keys

    def named(self, keys: Collection[str]) -> list[int]:
        """The columns with any of these keys. Dotted ones count only if there is no other."""
        found = [n for n, name in enumerate(self.keys) if name in keys]
        return [n for n in found if n < self.saved_width] or found

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def column(self, index: int) -> list[Any]:
        return [row[index] for row in self.rows]

    def texts(self, index: int) -> list[str]:
        """A list or an object is never taken for a text."""
        for n, row in enumerate(self.rows):
            if not isinstance(cell := row[index], str):
                raise XLNetError(f"{self.where(n)}: {self.names[index]} is {described(cell)}, where a text is needed.")
        return self.column(index)

    def joined_texts(self, columns: Sequence[int]) -> list[str]:
        """Makes one text of each row's cells in these columns, with an empty line between its parts."""
        parts = list(map(self.texts, columns))
        return parts[0] if len(parts) == 1 else ["\n\n".join(filter(str.strip, x)) for x in zip(*parts, strict=True)]

    def with_parts(self, columns: Collection[int]) -> list[int]:
        """Returns these columns, and the dotted ones that were made from them."""
        prefixes = tuple(f"{self.names[n]}." for n in set(columns).intersection(self.parents))
        return [n for n, name in enumerate(self.names) if n in columns or name.startswith(prefixes)]

    def add(self, name: str, cells: list[Any]) -> None:
        self.rows = [[*row, cell] for row, cell in zip(self.rows, cells, strict=True)]
        self.added = [*self.added, name]

    def select(self, rows: Iterable[int]) -> "Table":
        rows = list(rows)
        return replace(self, rows=[self.rows[n] for n in rows], lines=[self.lines[n] for n in rows])

    def without(self, rows: Sequence[int], reason: str) -> "Table":
        """The one way to leave rows out, so that all are counted. `reason` follows "3 rows"."""
        if not rows:
            return self
        require(len(rows) < len(self.rows), f"{self.path} has only rows {reason}.")
        skipped = Skipped(len(rows), f"{reason}, first at {self.unit} {self.lines[rows[0]]}")
        gone = set(rows)
        return replace(self.select(n for n in range(len(self.rows)) if n not in gone), skipped=[*self.skipped, skipped])


def key(name: str) -> str:
    return "_".join(name.replace("\ufeff", "").casefold().split())


def is_number(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_NUMBER.fullmatch(cell.strip()))


def distinct_names(names: list[str]) -> list[str]:
    """A name that stands twice gets a number, so that no column is lost."""
    seen, found = collections.Counter[str](), []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found
