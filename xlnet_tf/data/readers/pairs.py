"""Two texts in each row: a prompt and its completion, or a pair that belongs together."""

import dataclasses

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import records, tables
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.errors import require

_COMPLETION_NAMES = {
    "text": ("prompt", "source", "input", "text", "question"),
    "label": ("completion", "target", "output", "summary", "answer"),
}


def read_completions(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    table = tables.read_table(source, options, wanted.columns.values())
    if not wanted.labelled:
        options = dataclasses.replace(options, label_column=None)
    # Even where no completion is wanted, one with a usual name tells which column is not the prompt.
    named = {role: records.pick_column(table, role, options, wanted, x) for role, x in _COMPLETION_NAMES.items()}
    spare = [n for n in range(len(table.names)) if n not in named.values()] if len(table.names) <= 2 else []
    columns = {}
    for role in ("text", "label") if wanted.labelled else ("text",):
        column = named[role]
        require(
            column is not None or spare, f"{source}: name the {_COMPLETION_NAMES[role][0]}s, with `{role}_column=`."
        )
        columns[role] = spare.pop(0) if column is None else column
    require(len(set(columns.values())) == len(columns), f"{source}: one column is named for two purposes.")
    if "label" in columns:
        records.texts_of(table, columns["label"])
    return records.from_columns(table, columns)


def read_pairs(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    """Pairs to train on need no scores."""
    table = tables.read_table(source, options)
    has_label_name = {*map(tables.key, table.names)} & (tables.LABEL_NAMES | tables.WEAKER_LABEL_NAMES)
    has_scores = bool(options.label_column or has_label_name or (not table.header and len(table.names) > 2))
    wanted = wanted._replace(labelled=wanted.labelled and has_scores, pair=True)
    return records.from_columns(table, records.choose_columns(table, options, wanted))
