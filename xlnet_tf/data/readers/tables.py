"""A table, whatever form it was kept in, and the names that say what its columns are for."""

import collections
import itertools
import re
from dataclasses import dataclass, field
from typing import Any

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
    "answer",
    "类别",
    "分类",
    "情感",
}
WORD_NAMES = ("tokens", "words", "text")
TAG_NAMES = ("tags", "ner_tags", "labels", "label", "ner", "upos", "pos_tags")
KNOWN_NAMES = (
    TEXT_NAMES | LABEL_NAMES | WEAKER_LABEL_NAMES | {*itertools.chain(*PAIR_NAMES), *WORD_NAMES, "index", "id"}
)
Row = dict[str, Any]
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class Table:
    path: str
    header: list[str] | None
    rows: list[list[Any]]  # of equal length. A cell is a string, or a list or dict of cells
    lines: list[Any]
    unit: str  # what `lines` count
    notes: list[str]  # what was found, in words
    skipped: list[str] = field(default_factory=list)  # the rows that were left out, in words
    label_names: dict[str, list[str]] = field(default_factory=dict)  # by column, where the form names its integers
    has_own_columns: bool = False  # whether the form has put the words and the tags first already

    @property
    def names(self) -> list[str]:
        given = self.header or [""] * len(self.rows[0])
        return [name or f"column {n}" for n, name in enumerate(given, 1)]

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def column(self, index: int) -> list[Any]:
        return [row[index] for row in self.rows]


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
