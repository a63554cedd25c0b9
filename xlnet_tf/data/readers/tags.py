"""Tagged text: a list of words with a list of tags, or raw text with spans."""

import itertools
import logging
import re
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import cells, records, spans
from xlnet_tf.data.readers.columns import Wanted, find_column, pick_column, require_columns
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import TAG_NAMES, TEXT_NAMES, WORD_NAMES, Table
from xlnet_tf.errors import require
from xlnet_tf.text.letters import UNSPACED

log = logging.getLogger(__name__)

ONE_WORD_NAMES = {"word", "words", "token", "tokens"}  # of a column that may have a word a row
_UNSPACED_PAIR = re.compile(f"[{UNSPACED}\uff00-\uffef]{{2}}")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def join_words(words: list[str]) -> tuple[str, np.ndarray]:
    """The sentence as it would be written, and where each word starts. Chinese gets no spaces."""
    text, starts = "", []
    for word in words:
        if text and not _UNSPACED_PAIR.match(text[-1] + word):
            text += " "
        starts.append(len(text))
        text += word
    return text, np.array(starts, int)


def span_column(table: Table, options: TableOptions) -> int | None:
    if table.has_own_columns:
        return None
    named = options.label_column
    candidates = [find_column(table, named, "label_column")] if named else range(len(table.names))
    return next((n for n in candidates if spans.holds_spans(table, n)), None)


def word_and_tag_columns(table: Table, options: TableOptions, wanted: Wanted) -> tuple[int | None, int | None]:
    if table.has_own_columns:
        return 0, 1
    words = pick_column(table, "text", options, wanted, (*WORD_NAMES, *sorted(TEXT_NAMES)))
    tags = pick_column(table, "label", options, wanted, TAG_NAMES) if wanted.labelled else None
    return 0 if len(table.names) == 1 and tags is None else words, tags


def sentence_starts(table: Table, words: int, tags: int | None) -> list[int] | None:
    """In a table with a word a row, where each sentence starts: by an id on each or on its first word, or by gaps."""
    of_both = (row[column] for row in table.rows for column in (words, tags) if column is not None)
    if table.has_own_columns or not all(isinstance(cell, str) for cell in of_both):
        return None
    # A word may hold a space, as in Vietnamese, and a tag may not.
    for column, share in ((words, 0.5), (tags, 0.01)):
        values = [] if column is None else table.column(column)
        if sum(len(cell.split()) > 1 or cell[:2] in ("['", '["') for cell in values) > share * len(values):
            return None
    others = [n for n in range(len(table.names)) if n not in (words, tags)]
    for column in sorted(others, key=lambda n: "sent" not in table.keys[n]):
        ids = [str(cell).strip() for cell in table.column(column)]
        for n in range(1, len(ids)):
            ids[n] = ids[n] or ids[n - 1]
        starts = [n for n in range(len(ids)) if not n or ids[n] != ids[n - 1]]
        if len(starts) < len(ids) and ("sent" in table.keys[column] or 1 < len(starts) == len(set(ids))):
            return starts
    if table.unit not in ("line", "row") or not all(isinstance(line, int) for line in table.lines):
        return None
    starts = [n for n, line in enumerate(table.lines) if not n or line > table.lines[n - 1] + 1]
    return starts if 1 < len(starts) < len(table.rows) else None


def has_a_word_a_row(table: Table) -> bool:
    """With no tags to go by, only the column's name tells such a table from one of very short texts."""
    return any(sentence_starts(table, column, None) for column in table.named(ONE_WORD_NAMES))


def _as_sentences(table: Table, starts: list[int], columns: list[int]) -> Table:
    sentences = table.select(starts)
    sentences.rows = [
        [
            [row[n].strip() for row in table.rows[start:stop]] if n in columns else x
            for n, x in enumerate(table.rows[start])
        ]
        for start, stop in itertools.pairwise([*starts, len(table.rows)])
    ]
    sentences.notes = [*table.notes, f"merged from {len(table.rows):,} rows of a word each"]
    return sentences


def _from_spans(table: Table, column: int, options: TableOptions, wanted: Wanted) -> Records:
    others = [n for n in range(len(table.names)) if n != column]
    text = pick_column(table, "text", options, wanted, ("text", *sorted(TEXT_NAMES), "data"))
    text = others[0] if text is None and len(others) == 1 else text
    require_columns(table, {"text": text})
    texts = records.texts_of(table, text or 0)
    marked = spans.read_spans(table, column, texts)
    starts, tags = (list(x) for x in zip(*map(spans.as_tags, texts, marked), strict=True))
    columns = {"text": table.names[text or 0], "label": table.names[column]}
    return Records(table, {"text": texts}, tags, columns, extras={"starts": starts, "spans": marked}).announce()


def _as_list(table: Table, row: int, cell: Any, pattern: re.Pattern) -> list[str]:
    cell = cells.parsed(cell)
    if isinstance(cell, str):
        return pattern.findall(cell)
    require(cells.is_flat_list(cell), f"{table.where(row)}: {cells.described(cell)}, where words or tags are needed.")
    return cell


def read_tagged(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """Unlabelled text is split at spaces, and Chinese into characters."""
    table = read_table(source, options, wanted.labelled, (*TAG_NAMES, *wanted.columns.values()), tagged=True)
    if wanted.labelled and (column := span_column(table, options)) is not None:
        return _from_spans(table, column, options, wanted)
    word_column, tag_column = word_and_tag_columns(table, options, wanted)
    require_columns(table, {"text": word_column, "label": tag_column} if wanted.labelled else {"text": word_column})
    extras = {}
    may_merge = wanted.labelled or has_a_word_a_row(table)
    if may_merge and (starts := sentence_starts(table, word_column or 0, tag_column)):
        if not wanted.labelled:
            extras["word_rows"] = [table.rows[a:b] for a, b in itertools.pairwise([*starts, len(table.rows)])]
        table = _as_sentences(table, starts, [n for n in (word_column, tag_column) if n is not None])
    given, spaced = table.column(word_column or 0), re.compile(r"\S+")
    words = [_as_list(table, n, cell, spaced if wanted.labelled else _WORD) for n, cell in enumerate(given)]
    found = Records(table, {"words": words}, None, extras=extras)
    found.extras["text"] = [
        x if isinstance(cells.parsed(x), str) else join_words(y)[0] for x, y in zip(given, words, strict=True)
    ]
    found.columns["text"] = table.names[word_column or 0]
    if wanted.labelled and tag_column is not None:
        found.columns["label"] = table.names[tag_column]
        found.labels = [_as_list(table, n, cell, spaced) for n, cell in enumerate(table.column(tag_column))]
        for n, (sentence, tags) in enumerate(zip(words, found.labels, strict=True)):
            require(len(sentence) == len(tags), f"{table.where(n)}: {len(sentence)} words, but {len(tags)} tags.")
            require(all(tags), f"{table.where(n)}: a word of this sentence has no tag. O marks one outside any entity.")
        records.name_labels(found, options, wanted)
        if all(tag.isdecimal() for tags in found.labels for tag in tags):
            log.warning(
                f"{table.path}: the tags are numbers, so they mark no entities, and 0 counts as a tag like any other. "
                'Give their names in order, as in `label_names="O,B-PER,I-PER"`.'
            )
    if table.has_own_columns:
        found.columns = {}
    return found.announce()
