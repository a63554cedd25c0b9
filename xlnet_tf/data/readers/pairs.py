"""Two texts that belong together, such as a query and its passage. They may have a score, or hard negatives."""

import dataclasses
import re

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import kinds, records
from xlnet_tf.data.readers.cells import is_flat_list, parsed
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve
from xlnet_tf.data.readers.roles import LABEL, Reading, Role, Unnamed
from xlnet_tf.data.readers.tables import LABEL_NAMES, PAIR_NAMES, WEAKER_LABEL_NAMES, Table, is_number
from xlnet_tf.errors import require

MAX_NEGATIVES = 8  # of a row. Each costs as much to train on as a passage
_NEGATIVE_NAME = re.compile(r"(hard_)?neg(ative)?s?(_?\d+)?")
_NO_SCORE_NAMES = {"category", "topic", "intent", "domain", "source", "split", "lang", "language", "类别", "分类"}
_QUERY_NAMES = {"anchor", "query", "queries", "question"}


def _negative_columns(table: Table) -> list[Reading]:
    columns = [n for n, name in enumerate(table.keys) if _NEGATIVE_NAME.fullmatch(name)]
    return [sorted(columns, key=table.keys.__getitem__)] if columns else []


def _may_be_a_score(table: Table, column: int) -> bool:
    """A few recurring words may say which pairs match, unless their column's name says what else they are."""
    kind = kinds.kind_of(table, column)
    has_few_values = kind is kinds.Kind.CLASS and len({label_key(str(cell)) for cell in table.column(column)}) <= 4
    fits = kind is kinds.Kind.NUMBER or (has_few_values and table.keys[column] not in _NO_SCORE_NAMES)
    return fits and kinds.is_mostly_filled(table, column)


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
    dataclasses.replace(
        LABEL,
        noun="score",
        usual_names=(LABEL_NAMES | {"score", "similarity"}, WEAKER_LABEL_NAMES),
        fits=_may_be_a_score,
        is_needed=False,
    ),
)


def _with_a_passage_a_row(table: Table, passage: int, scores: Reading) -> Table:
    """A row that lists several passages is a pair with each of them. It may list a score for each too."""
    origins = []
    rows = []
    for n, passages in enumerate(records.lists_of(table, [passage])):
        for at, text in enumerate(passages or [""]):
            row = list(table.rows[n])
            row[passage] = text
            for column in scores:
                listed = parsed(row[column])
                row[column] = listed[at] if is_flat_list(listed) and len(listed) == len(passages) else listed
            origins.append(n)
            rows.append(row)
    return dataclasses.replace(table.select(origins), rows=rows)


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
        table = _with_a_passage_a_row(table, columns["text_pair"][0], columns.get("label", []))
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
