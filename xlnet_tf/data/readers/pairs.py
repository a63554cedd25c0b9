"""Two texts that belong together, such as a query and its passage. They may have a score, or hard negatives."""

import dataclasses
import re

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import kinds, records
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve
from xlnet_tf.data.readers.roles import LABEL, Reading, Role, Unnamed
from xlnet_tf.data.readers.tables import PAIR_NAMES, WEAKER_LABEL_NAMES, Table, is_number
from xlnet_tf.errors import require

MAX_NEGATIVES = 8  # of a row. Each costs as much to train on as a passage
_NEGATIVE_NAME = re.compile(r"(hard_)?neg(ative)?s?(_?\d+)?")
_QUERY_NAMES = {"anchor", "query", "queries", "question"}


def _negative_columns(table: Table) -> list[Reading]:
    columns = [n for n, name in enumerate(table.keys) if _NEGATIVE_NAME.fullmatch(name)]
    return [sorted(columns, key=table.keys.__getitem__)] if columns else []


def _may_be_a_score(table: Table, column: int) -> bool:
    """A column of two values may say which pairs match, unless its name says that it is about something else."""
    kind = kinds.kind_of(table, column)
    has_two_values = kind is kinds.Kind.CLASS and len(set(map(str, table.column(column))) - {""}) == 2
    return kind is kinds.Kind.NUMBER or (has_two_values and table.keys[column] not in WEAKER_LABEL_NAMES)


ROLES = (
    Role(
        name="text",
        noun="query",
        settings=("text_column",),
        usual_names=(_QUERY_NAMES,),
        pair_names=[pair for pair in PAIR_NAMES if _QUERY_NAMES.isdisjoint(pair)],
    ),
    Role(
        name="text_pair",
        noun="passage",
        settings=("text_pair_column",),
        usual_names=(
            {"positive", "positives", "pos"},
            {"passage", "passages", "document", "context", "paragraph", "answer", "sentence", "text"},
        ),
    ),
    Role(
        name="negative",
        noun="hard negative",
        settings=("negative_column",),
        find=_negative_columns,
        fits=kinds.is_prose,
        unnamed=Unnamed.IS_ASKED_ABOUT,
        is_needed=False,
        is_gold=True,
    ),
    dataclasses.replace(LABEL, noun="score", fits=_may_be_a_score, is_needed=False),
)


def _with_a_passage_a_row(table: Table, column: int) -> Table:
    """A row that lists several passages is a pair with each of them."""
    listed = records.lists_of(table, [column])
    pairs = table.select(n for n, passages in enumerate(listed) for _ in passages or [""])
    passages = (passage for passages in listed for passage in passages or [""])
    pairs.rows = [[*row[:column], x, *row[column + 1 :]] for row, x in zip(pairs.rows, passages, strict=True)]
    if len(pairs.rows) > len(table.rows):
        pairs.notes = [*table.notes, f"a pair for each passage of {len(table.rows):,} queries"]
    return pairs


def _scores(found: Records, labels: list[str]) -> list[str]:
    scores = []
    for n, label in enumerate(labels):
        mark = MARKS.get(label_key(str(label)))
        require(
            mark is not None or is_number(label),
            f"{found.table.where(n)}: {found.columns['label']} is {label!r}, and a pair's score must be a number. Keep "
            'only the pairs that belong together, or give each a score. If all of them do, pass `label_column="none"`.',
        )
        scores.append(label if mark is None else str(int(mark)))
    return scores


def read_pairs(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = records.table_for(ROLES, source, options, wanted)
    columns = resolve(table, ROLES, options, wanted)
    if len(columns["text_pair"]) == 1:
        table = _with_a_passage_a_row(table, *columns["text_pair"])
    if wanted.labelled:
        table = records.filled_rows(records.filled_rows(table, columns["text"]), columns["text_pair"])
    found = records.from_columns(table, columns)
    if found.labels:
        found.labels = _scores(found, found.labels)
    if "negative" in columns:
        negatives = records.lists_of(found.table, columns["negative"])
        if max(map(len, negatives)) > MAX_NEGATIVES:
            found.table.notes.append(f"only the first {MAX_NEGATIVES} negatives of a row")
        found.inputs["negative"] = [listed[:MAX_NEGATIVES] for listed in negatives]
    return found.announce()
