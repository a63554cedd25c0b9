"""A prompt and its completion in each row; or a chat, each of whose replies is a completion."""

import dataclasses

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import kinds, nested, records
from xlnet_tf.data.readers.columns import Wanted, names_of
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve, resolve_texts
from xlnet_tf.data.readers.roles import Reading, Role
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, counted

_COMPLETION_NAMES = {"completion", "output", "response", "target", "summary", "answer"}


def _chats(table: Table) -> list[Reading]:
    """The last replies may stand in a column of their own."""
    columns = nested.chat_columns(table)
    replies = [n for n in columns if table.keys[n] in _COMPLETION_NAMES]
    return [[n, *replies] for n in columns if n not in replies] or [[n] for n in replies]


_PROMPT = Role(
    name="text",
    noun="prompt",
    settings=("text_column",),
    usual_names=({"prompt", "input", "question", "context"}, {"instruction"}, {"text"}),
    leading_names=("system", "system_prompt", "instruction"),
    fits=kinds.is_data,
)
_CHAT = dataclasses.replace(_PROMPT, noun="chat", find=_chats, leading_names=(*_PROMPT.leading_names, "context"))
ROLES = (
    _PROMPT,
    Role(
        name="label",
        noun="completion",
        settings=("label_column",),
        usual_names=(_COMPLETION_NAMES,),
        fits=kinds.is_data,
        is_gold=True,
        takes_several=False,
    ),
)


def _turns(table: Table, row: int, columns: Reading, chats: list[int]) -> list[tuple[bool, str]]:
    turns: list[tuple[bool, str]] = []
    for column in columns:
        if cell := table.rows[row][column]:
            found = nested.turns(cell) if column in chats else [(False, str(cell))]
            if not found:
                raise XLNetError(f"{table.where(row)}: each turn needs a text, and the role system, user or assistant.")
            turns += found
    return turns


def _from_chats(table: Table, columns: Reading, chats: list[int], labelled: bool) -> Records:
    """Each reply is a completion of all that was said before it. In prediction, only a last reply is left out."""
    rows = []
    prompts = []
    replies = []
    openings = []  # which keep a chat's turns on one side of a split
    for n in range(len(table.rows)):
        turns = _turns(table, n, columns, chats)
        ends = [at for at, (is_reply, _) in enumerate(turns) if is_reply and at]
        if not labelled:
            ends = [len(turns) - (len(turns) - 1 in ends)]
        texts = [text for _, text in turns]
        for end in ends:
            rows.append(n)
            prompts.append("\n\n".join(texts[:end]))
            replies += texts[end : end + 1]
            openings.append("\n\n".join(texts[: ends[0]]))
    notes = [*table.notes, f"from {counted(len(table.rows), 'chat')}"]
    skipped = table.without(sorted(set(range(len(table.rows))) - set(rows)), "with no reply").skipped
    table = dataclasses.replace(table.select(rows), notes=notes, skipped=skipped)
    labels = replies if labelled else None
    names = {"text": names_of(table, columns)}
    return Records(table, {"text": prompts}, labels, names, labels_are_texts=True, extras={"chat": openings})


def read_completions(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    table = records.table_for(ROLES, source, options, wanted)
    chats = nested.chat_columns(table)
    if chats and not options.label_column:
        columns = resolve(table, [_CHAT], options, wanted)["text"]
        if set(columns) & set(chats):
            return _from_chats(table, columns, chats, wanted.labelled).announce()
    found = records.from_columns(table, resolve_texts(table, ROLES, options, wanted), labels_are_texts=True)
    found.extras["chat"] = [""] * len(found)
    return found.announce()
