"""Two texts in each row: a prompt and its completion, or a pair that belongs together."""

import dataclasses
import itertools

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import records, tables
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.errors import require

_COMPLETION_NAMES = {
    "text": ("prompt", "source", "input", "text", "question"),
    "label": ("completion", "target", "output", "summary", "answer"),
}
_RETRIEVAL_NAMES = [("anchor", "positive"), ("query", "positive"), ("query", "document"), ("question", "answer")]
_NEGATIVE_NAMES = ("negative", "hard_negative")


def read_completions(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    table = read_table(source, options, wanted.labelled, wanted.columns.values())
    if not wanted.labelled:
        options = dataclasses.replace(options, label_column=None)
    # Even where no completion is wanted, one with a usual name tells which column is not the prompt.
    named = {role: records.pick_column(table, role, options, wanted, x) for role, x in _COMPLETION_NAMES.items()}
    spare = [n for n in range(len(table.names)) if n not in named.values()] if len(table.names) <= 2 else []
    found = {role: named[role] for role in (("text", "label") if wanted.labelled else ("text",))}
    found = {role: spare.pop(0) if column is None and spare else column for role, column in found.items()}
    records.require_columns(table, found)
    columns = {role: column or 0 for role, column in found.items()}
    require(len(set(columns.values())) == len(columns), f"{source}: one column is named for two purposes.")
    return records.from_columns(table, columns, labels_are_texts=True)


def _negative_column(table: tables.Table, options: TableOptions) -> int | None:
    if options.negative_column == "none":
        return None
    return records.pick_column(table, "negative", options, Wanted(False), _NEGATIVE_NAMES)


def read_pairs(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    """Pairs need no scores, and may have a hard negative each."""
    table = read_table(source, options, wanted.labelled, itertools.chain(*_RETRIEVAL_NAMES, _NEGATIVE_NAMES))
    negative = _negative_column(table, options) if wanted.labelled else None
    keys = [tables.key(name) for name in table.names]
    usual = next((names for names in _RETRIEVAL_NAMES if set(names) <= set(keys)), None)
    if usual and not (options.text_column or options.text_pair_column or wanted.columns):
        wanted = wanted._replace(columns=dict(zip(("text", "text_pair"), usual, strict=True)))
    texts = {records.pick_column(table, role, options, wanted) for role in ("text", "text_pair")} | {negative}
    others = {name for n, name in enumerate(keys) if n not in texts}
    has_label_name = others & (tables.LABEL_NAMES | tables.WEAKER_LABEL_NAMES)
    has_third_column = not table.header and len(keys) > (2 if negative is None else 3)
    has_scores = bool(options.label_column or has_label_name or has_third_column)
    wanted = wanted._replace(labelled=wanted.labelled and has_scores, pair=True)
    columns = records.choose_columns(table, options, wanted, reserved=[negative])
    if negative is not None:
        require(negative not in columns.values(), f"{table.path}: one column is named for two purposes.")
        columns["negative"] = negative
    return records.from_columns(table, columns)
