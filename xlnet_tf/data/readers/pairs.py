"""Two texts in each row: a prompt and its completion, or a pair that belongs together."""

import dataclasses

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


def read_pairs(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    """Pairs to train on need no scores."""
    table = read_table(source, options, wanted.labelled)
    has_label_name = {*map(tables.key, table.names)} & (tables.LABEL_NAMES | tables.WEAKER_LABEL_NAMES)
    has_scores = bool(options.label_column or has_label_name or (not table.header and len(table.names) > 2))
    wanted = wanted._replace(labelled=wanted.labelled and has_scores, pair=True)
    return records.from_columns(table, records.choose_columns(table, options, wanted))
