"""The task that the form of the training data settles, if it settles one."""

import contextlib
import itertools
import re
from typing import Any

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import cells, choices, label_lists, nested, squad, tags
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.doubts import option_columns
from xlnet_tf.data.readers.labels import as_label
from xlnet_tf.data.readers.resolver import named_columns, resolve, usual_columns
from xlnet_tf.data.readers.roles import Role
from xlnet_tf.data.readers.tables import LABEL_NAMES, Table
from xlnet_tf.errors import XLNetError, require

_SAMPLE_ROWS = 200
_TAGS = re.compile(r"((O|[BIMESLU]-\S+)\s+)+")
_LABELLED = Wanted(labelled=True)


def _likeliest(table: Table, role: Role, options: TableOptions) -> list[int]:
    """Returns the role's column by name, or none. The task's reader will say if another could be meant."""
    usual = [n for rank in range(len(role.usual_names)) for n in usual_columns(table, role, rank)]
    return (named_columns(table, role, options, _LABELLED) or usual)[:1]


def _has_a_tag_for_each_word(table: Table, options: TableOptions) -> bool:
    columns = _likeliest(table, tags.WORDS, options) + _likeliest(table, tags.TAGS, options)
    if len(columns) < 2:
        return False
    if table.keys[columns[0]] in tags.ONE_WORD_NAMES and tags.sentence_starts(table, columns):
        return True
    rows = [[cells.parsed(row[n]) for n in columns] for row in table.rows[:_SAMPLE_ROWS] if row[columns[1]]]
    return 2 * sum(itertools.starmap(_is_tagged, rows)) > len(rows)


def _is_tagged(words: Any, marks: Any) -> bool:
    """Two lists of one length; or a sentence with spaces between its words, and as many tags of the usual kind."""
    if isinstance(words, list):
        return isinstance(marks, list) and len(words) == len(marks)
    marks = " ".join(map(str, marks)) if isinstance(marks, list) else str(marks)
    return len(str(words).split()) == len(marks.split()) and bool(_TAGS.fullmatch(f"{marks.strip()} "))


def _has_options(table: Table, options: TableOptions) -> bool:
    listed = option_columns(table)
    are_several = len(listed) > 1 or any(isinstance(cells.parsed(table.rows[0][n]), list) for n in listed)
    is_open = not (options.text_column or options.label_column)
    return is_open and are_several and all(_likeliest(table, x, options) for x in (choices.QUESTION, choices.ANSWER))


def _has_completions(table: Table, options: TableOptions) -> bool:
    has_prompts = not options.text_column and table.named({"prompt", "instruction"})
    return bool(has_prompts and table.named({"completion", "output", "response"}))


def _has_lists_of_labels(table: Table, options: TableOptions) -> bool:
    with contextlib.suppress(XLNetError):  # the reader will say it
        [column] = resolve(table, label_lists.ROLES, options, _LABELLED)["label"]
        labels = map(as_label, table.column(column))
        return any(cells.is_flat_list(label) and len(label) > 1 for label in labels)
    return False


def _has_answers_in_contexts(table: Table, options: TableOptions) -> bool:
    columns = [n for role in (squad.QUESTION, squad.CONTEXT, squad.ANSWER) for n in _likeliest(table, role, options)]
    if len(columns) < 3:
        return False
    rows = [(row[columns[1]], cells.parsed(row[columns[2]])) for row in table.rows[:_SAMPLE_ROWS]]
    is_inside = [not isinstance(answer, str) or answer in context for context, answer in rows if answer]
    return 2 * sum(is_inside) > len(is_inside) and len({str(answer) for _, answer in rows}) > 3


def task_of(table: Table, options: TableOptions) -> tuple[str, str] | None:
    """Returns the task's name, and what in the data says so."""
    if table.has_own_columns:
        return "tagging", "a tag for each word"
    if options.option_columns or _has_options(table, options):
        return "multiple_choice", "options"
    if len(named_columns(table, label_lists.LABELS, options, _LABELLED) or ()) > 1:
        return "multi_label", "several columns of labels"
    if tags.has_spans(table, options, _LABELLED):
        return "tagging", "spans"
    if _has_a_tag_for_each_word(table, options):
        return "tagging", "a tag for each word"
    if not (options.label_column or table.named(LABEL_NAMES)):
        if nested.chat_columns(table) or _has_completions(table, options):
            return "completion", "prompts and their completions, or chats"
        require(
            not _has_answers_in_contexts(table, options),
            f"{table.path} has questions whose answers stand in their contexts. To find such answers, use xlnet-tf "
            'squad, or in Python the task "question_answering". To take them as classes, give `label_column=`.',
        )
    return ("multi_label", "lists of labels") if _has_lists_of_labels(table, options) else None
