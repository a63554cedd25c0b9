"""Two texts in each row: a prompt and its completion, or a pair that belongs together."""

import dataclasses
import itertools

from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list, split_list
from xlnet_tf.data.readers import nested, records, tables
from xlnet_tf.data.readers.columns import (
    Wanted,
    choose_columns,
    earlier_columns,
    find_column,
    joined_column,
    pick_column,
    require_columns,
    require_no_input_left,
)
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import counted, require

PROMPT_NAMES = ("prompt", "instruction", "source", "input", "text", "question")
COMPLETION_NAMES = ("completion", "output", "response", "target", "summary", "answer")
_PARTS_OF_A_PROMPT = ("system", "system_prompt", "prompt", "instruction", "context", "input", "question")
_RETRIEVAL_NAMES = [("anchor", "positive"), ("query", "positive"), ("query", "document"), ("question", "answer")]
_NEGATIVE_NAMES = ("negative", "hard_negative")


def _chat_columns(table: Table, options: TableOptions, wanted: Wanted) -> list[int]:
    """Those that hold a row's turns, in order. Empty where the rows are not chats."""
    chats = [] if options.label_column else nested.chat_columns(table)
    if chats and (named := split_list(options.text_column or "") or earlier_columns(table, wanted, "text")):
        columns = [find_column(table, name, "text_column") for name in named]
        return columns if set(columns) & set(chats) else []
    before = [n for n in table.named({"system", "system_prompt", "instruction", "context"}) if n not in chats]
    after = [n for n in chats[1:] if table.keys[n] in COMPLETION_NAMES]
    return [*before, chats[0], *after] if chats else []


def _from_chats(table: Table, columns: list[int], labelled: bool) -> Records:
    """Each reply is a completion of all that was said before it. In prediction, only a last reply is left out."""
    chats = nested.chat_columns(table)
    rows = []
    prompts = []
    replies = []
    openings = []
    for n, row in enumerate(table.rows):
        turns = []
        for column in (column for column in columns if row[column]):
            found = nested.turns(row[column]) if column in chats else [(False, str(row[column]))]
            require(found, f"{table.where(n)}: each turn needs a text, and the role system, user or assistant.")
            turns += found or []
        ends = [at for at, (is_reply, _) in enumerate(turns) if is_reply and at]
        if not labelled:
            ends = [len(turns) - (len(turns) - 1 in ends)]
        rows += [n] * len(ends)
        prompts += ["\n\n".join(text for _, text in turns[:end]) for end in ends]
        replies += [turns[end][1] for end in ends if labelled]
        openings += [prompts[-len(ends)] for _ in ends]
    notes = [*table.notes, f"from {counted(len(table.rows), 'chat')}"]
    skipped = table.without(sorted(set(range(len(table.rows))) - set(rows)), "with no reply").skipped
    table = dataclasses.replace(table.select(rows), notes=notes, skipped=skipped)
    names = {"text": join_list(table.names[column] for column in columns)}
    extras = {"chat": openings}  # which keeps a chat's turns on one side of a split
    return Records(table, {"text": prompts}, replies or None, names, labels_are_texts=True, extras=extras).announce()


def read_completions(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = read_table(source, options, wanted.labelled, [*wanted.columns.values(), *COMPLETION_NAMES[:3]])
    if chats := _chat_columns(table, options, wanted):
        return _from_chats(table, chats, wanted.labelled)
    if not wanted.labelled:
        options = dataclasses.replace(options, label_column=None)
    # Even where no completion is wanted, one with a usual name tells which column is not the prompt.
    completion = pick_column(table, "label", options, wanted, COMPLETION_NAMES)
    is_guessed = (prompt := pick_column(table, "text", options, wanted)) is None
    parts = [n for name in _PARTS_OF_A_PROMPT for n in table.named({name}) if n != completion] if is_guessed else []
    if len(parts) > 1:
        prompt = joined_column(table, [table.names[n] for n in parts])
    elif is_guessed:
        prompt = pick_column(table, "text", options, wanted, PROMPT_NAMES)
    others = [n for n in range(len(table.names)) if n not in (prompt, completion, *parts)]
    found = {"text": prompt, "label": completion} if wanted.labelled else {"text": prompt}
    if len(table.names) <= 2:
        found = {role: others.pop(0) if column is None and others else column for role, column in found.items()}
    require_columns(table, found)
    columns = {role: column or 0 for role, column in found.items()}
    require(len(set(columns.values())) == len(columns), f"{table.path}: one column is named for two purposes.")
    if is_guessed and not wanted.columns:
        require_no_input_left(table, columns, others, is_plain=True, may_pair=False)
    rows = records.from_columns(table, columns, labels_are_texts=True)
    rows.extras["chat"] = [""] * len(rows)
    return rows.announce()


def read_pairs(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """Pairs need no scores, and may have a hard negative each."""
    table = read_table(source, options, wanted.labelled, itertools.chain(*_RETRIEVAL_NAMES, _NEGATIVE_NAMES))
    negative = None
    if wanted.labelled and options.negative_column != "none":
        negative = pick_column(table, "negative", options, Wanted(False), _NEGATIVE_NAMES)
    keys = [tables.key(name) for name in table.names]
    usual = next((names for names in _RETRIEVAL_NAMES if set(names) <= set(keys)), None)
    if usual and not (options.text_column or options.text_pair_column or wanted.columns):
        wanted = wanted._replace(columns=dict(zip(("text", "text_pair"), usual, strict=True)))
    texts = {pick_column(table, role, options, wanted) for role in ("text", "text_pair")} | {negative}
    has_label_name = set(table.named(tables.LABEL_NAMES | tables.WEAKER_LABEL_NAMES)) - texts
    has_third_column = not table.header and len(keys) > (2 if negative is None else 3)
    has_scores = bool(options.label_column or has_label_name or has_third_column)
    wanted = wanted._replace(labelled=wanted.labelled and has_scores, pair=True)
    columns = choose_columns(table, options, wanted, reserved=[negative])
    if negative is not None:
        require(negative not in columns.values(), f"{table.path}: one column is named for two purposes.")
        columns["negative"] = negative
    return records.from_columns(table, columns).announce()
