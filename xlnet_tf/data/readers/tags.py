"""Tagged text: a list of words with a list of tags, or raw text with spans."""

import dataclasses
import itertools
import logging
import re
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import cells, kinds, records, spans
from xlnet_tf.data.readers.columns import Wanted, names_of
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import named_columns, resolve
from xlnet_tf.data.readers.roles import LABEL, Reading, Role
from xlnet_tf.data.readers.tables import TEXT_NAMES, Table
from xlnet_tf.errors import require
from xlnet_tf.text.letters import UNSPACED

log = logging.getLogger(__name__)

ONE_WORD_NAMES = {"word", "words", "token", "tokens"}  # of a column that may have a word a row
_UNSPACED_PAIR = re.compile(f"[{UNSPACED}\uff00-\uffef]{{2}}")
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_SPACED_WORD = re.compile(r"\S+")


def _span_columns(table: Table) -> list[Reading]:
    return [[n] for n in range(len(table.names)) if spans.holds_spans(table, n)]


WORDS = Role(
    name="text",
    noun="text",
    settings=("text_column",),
    usual_names=(ONE_WORD_NAMES, {"text"}, TEXT_NAMES),
    fits=kinds.is_data,
)
TAGS = dataclasses.replace(
    LABEL,
    noun="tags",
    usual_names=({"tags", "ner_tags"}, {"labels", "label", "ner", "ner_tag", "tag"}, {"upos", "pos_tags"}),
    fits=kinds.is_data,
)
ROLES = (WORDS, TAGS)
_SPANS = dataclasses.replace(LABEL, noun="spans", usual_names=(), find=_span_columns)
_ROLES_WITH_SPANS = (dataclasses.replace(WORDS, usual_names=(TEXT_NAMES, {"data"}), fits=kinds.is_text), _SPANS)


def join_words(words: list[str]) -> tuple[str, np.ndarray]:
    """The sentence as it would be written, and where each word starts. Chinese gets no spaces."""
    text, starts = "", []
    for word in words:
        if text and not _UNSPACED_PAIR.match(text[-1] + word):
            text += " "
        starts.append(len(text))
        text += word
    return text, np.array(starts, int)


def has_spans(table: Table, options: TableOptions, wanted: Wanted) -> bool:
    named = named_columns(table, _SPANS, options, wanted)
    return spans.holds_spans(table, *named) if named else bool(_span_columns(table))


def _is_a_word_a_row(table: Table, column: int, share_with_spaces: float) -> bool:
    values = table.column(column)
    if set(map(type, values)) & {list, dict}:
        return False
    return sum(len(x.split()) > 1 or x[:2] in ("['", '["') for x in values) <= share_with_spaces * len(values)


def _starts_by_id(table: Table, column: int) -> list[int]:
    """The id may stand on each word, or on a sentence's first."""
    ids = list(map(str.strip, map(str, table.column(column))))
    starts = [0]
    for n, name in enumerate(ids):
        if name not in ("", ids[starts[-1]]):
            starts.append(n)
    are_ids = "sent" in table.keys[column] or 1 < len(starts) == len({ids[0], *filter(None, ids)})
    return starts if are_ids and len(starts) < len(ids) else []


def sentence_starts(table: Table, columns: list[int]) -> list[int]:
    """In a table with a word a row, returns where each sentence starts. `columns` are the words', and the tags'."""
    # A word may hold a space, as in Vietnamese, and a tag may not.
    if not all(_is_a_word_a_row(table, column, share) for column, share in zip(columns, (0.5, 0.01), strict=False)):
        return []
    others = [n for n in range(len(table.names)) if n not in columns]
    for column in sorted(others, key=lambda n: "sent" not in table.keys[n]):
        if starts := _starts_by_id(table, column):
            return starts
    if table.unit not in ("line", "row") or set(map(type, table.lines)) != {int}:
        return []
    starts = [0, *(n for n in range(1, len(table.lines)) if table.lines[n] > table.lines[n - 1] + 1)]
    return starts if 1 < len(starts) < len(table.rows) else []


def has_a_word_a_row(table: Table) -> bool:
    """With no tags to go by, only the column's name tells such a table from one of very short texts."""
    return any(sentence_starts(table, [column]) for column in table.named(ONE_WORD_NAMES))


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


def _from_spans(table: Table, options: TableOptions, wanted: Wanted) -> Records:
    """An empty list means that a text has no entities. An empty cell means that no one has looked yet."""
    columns = resolve(table, _ROLES_WITH_SPANS, options, wanted)
    [column] = columns["label"]
    unmarked = [n for n, cell in enumerate(table.column(column)) if isinstance(cell, str) and not cell.strip()]
    table = table.without(unmarked, f"with nothing in {table.names[column]} (for no entities, write [])")
    found = records.from_columns(table, columns, reads_labels=False)
    marked = spans.read_spans(table, column, found.inputs["text"])
    starts, found.labels = map(list, zip(*map(spans.as_tags, found.inputs["text"], marked), strict=True))
    found.extras = {"starts": starts, "spans": marked}
    return found


def _as_list(table: Table, row: int, cell: Any, pattern: re.Pattern) -> list[str]:
    cell = cells.parsed(cell)
    if isinstance(cell, str):
        return pattern.findall(cell)
    require(cells.is_flat_list(cell), f"{table.where(row)}: {cells.described(cell)}, where words or tags are needed.")
    return cell


def _add_tags(found: Records, column: int, options: TableOptions, wanted: Wanted) -> None:
    table = found.table
    found.labels = [_as_list(table, n, cell, _SPACED_WORD) for n, cell in enumerate(table.column(column))]
    for n, (sentence, tags) in enumerate(zip(found.inputs["words"], found.labels, strict=True)):
        require(len(sentence) == len(tags), f"{table.where(n)}: {len(sentence)} words, but {len(tags)} tags.")
        require(all(tags), f"{table.where(n)}: a word of this sentence has no tag. O marks one outside any entity.")
    records.name_labels(found, options, wanted)
    if all(map(str.isdecimal, itertools.chain(*found.labels))):
        log.warning(
            f"{table.path}: the tags are numbers, so they mark no entities. Words are scored one by one, apart from "
            'those with the commonest tag. Give the names in order, as in `label_names="O,B-PER,I-PER"`.'
        )


def _from_words(table: Table, columns: list[int], options: TableOptions, wanted: Wanted) -> Records:
    """`columns` are the words', and the tags' if those are wanted."""
    extras = {}
    starts = sentence_starts(table, columns) if wanted.labelled or has_a_word_a_row(table) else []
    if starts:
        if not wanted.labelled:
            extras["word_rows"] = [table.rows[a:b] for a, b in itertools.pairwise([*starts, len(table.rows)])]
        table = _as_sentences(table, starts, columns)
    if wanted.labelled:
        table = records.filled_rows(table, columns[1:])
    given = table.column(columns[0])
    pattern = _SPACED_WORD if wanted.labelled else _WORD
    words = [_as_list(table, n, cell, pattern) for n, cell in enumerate(given)]
    texts = [x if isinstance(cells.parsed(x), str) else join_words(y)[0] for x, y in zip(given, words, strict=True)]
    found = Records(table, {"words": words}, None, extras=extras | {"text": texts})
    if wanted.labelled:
        _add_tags(found, columns[1], options, wanted)
    return found


def read_tagged(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """Unlabelled text is split at spaces, and Chinese into characters."""
    table = records.table_for(ROLES, source, options, wanted, tagged=True)
    if table.has_own_columns:
        options = dataclasses.replace(options, text_column=None, label_column=None)
    if wanted.labelled and has_spans(table, options, wanted):
        return _from_spans(table, options, wanted).announce()
    columns = resolve(table, ROLES, options, wanted)
    names = {role: names_of(table, reading) for role, reading in columns.items()}
    if len(columns["text"]) > 1:
        table.add(names["text"], table.joined_texts(columns["text"]))
        columns["text"] = [len(table.names) - 1]
    found = _from_words(table, list(itertools.chain(*columns.values())), options, wanted)
    found.columns = names
    return found.announce()
