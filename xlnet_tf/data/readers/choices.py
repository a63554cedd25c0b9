"""Multiple-choice questions: RACE's folders, and tables with any number of options."""

import dataclasses
import os
import string

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list
from xlnet_tf.data.readers import records
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.columns import (
    Wanted,
    earlier_columns,
    find_column,
    joined_column,
    option_columns,
    pick_column,
    require_columns,
)
from xlnet_tf.data.readers.decoding import read_text
from xlnet_tf.data.readers.forms import folders, json_rows, read_table
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, counted, require

MAX_OPTIONS = 64
_CONTEXTS = ("context", "passage", "article", "premise", "text")
_PARTS_OF_A_CONTEXT = {"system", "instruction", "prompt", "input", "evidence", "sentence", *_CONTEXTS}
QUESTIONS = ("question", "stem", "text_pair", "问题")
ANSWERS = ("label", "answer", "answerkey", "answer_key", "correct", "答案")


def read_race(folder: str, levels: tuple[str, ...]) -> Records:
    rows, names = [], []
    for level in levels:
        require(files.gfile.isdir(os.path.join(folder, level)), f"{os.path.join(folder, level)}: no such folder.")
        for path in folders.visible_files(os.path.join(folder, level)):
            try:
                [(_, item)] = json_rows.parse_json(path, read_text(path))
                parts = list(zip(item["questions"], item["options"], item["answers"], strict=True))
                rows += [[item["article"], *part] for part in parts]
            except XLNetError:
                raise
            except (KeyError, TypeError, ValueError):
                raise XLNetError(f"{path} needs an article, and as many options and answers as questions.") from None
            names += [os.path.relpath(path, folder)] * len(parts)
    require(rows, f"{folder} holds no questions.")
    table = Table(folder, ["article", "question", "options", "answer"], rows, names, "file", ["RACE"])
    return from_table(table, TableOptions(), Wanted(labelled=True))


def _options(table: Table, row: int, columns: list[int]) -> list[str]:
    cells = [table.rows[row][column] for column in columns] if len(columns) > 1 else parsed(table.rows[row][columns[0]])
    cells = cells.get("text", cells) if isinstance(cells, dict) else cells
    cells = [cells] if isinstance(cells, str) else [x.get("text", x) if isinstance(x, dict) else x for x in cells]
    require(is_flat_list(cells), f"{table.where(row)}: the options are {described(cells)}, not texts.")
    while len(columns) > 1 and cells and not cells[-1].strip():  # a row with fewer options than the table
        cells.pop()
    if not any(table.rows[row]):  # an empty row, which still gets its row of predictions
        return ["", ""]
    require(
        2 <= len(cells) <= MAX_OPTIONS,
        f"{table.where(row)}: {counted(len(cells), 'option')}, where 2 to {MAX_OPTIONS} are needed.",
    )
    return cells


def from_table(table: Table, options: TableOptions, wanted: Wanted) -> Records:
    named = options.option_columns or earlier_columns(table, wanted, "options")
    columns = [find_column(table, name, "option_columns") for name in named] or option_columns(table)
    question = pick_column(table, "text_pair", options, wanted, QUESTIONS)
    answer = pick_column(table, "label", options, wanted, ANSWERS) if wanted.labelled else None
    context = pick_column(table, "text", options, wanted, _CONTEXTS)
    context = None if context in columns else context
    is_guessed = not (options.text_column or wanted.columns)
    parts = [n for n in table.named(_PARTS_OF_A_CONTEXT) if is_guessed and n not in (*columns, question, answer)]
    if parts:
        context = joined_column(table, [table.names[n] for n in parts]) if len(parts) > 1 else parts[0]
    needed = {"text": question if context is None else context, "option": columns or None}
    require_columns(table, needed | {"label": answer} if wanted.labelled else needed)
    if answer is not None:
        table = records.labelled_rows(table, answer)
    choices = [_options(table, n, columns) for n in range(len(table.rows))]
    blank = [""] * len(choices)
    inputs = {
        "context": blank if context is None else records.texts_of(table, context),
        "question": blank if question is None else records.texts_of(table, question),
        "options": choices,
    }
    roles = {"text": context, "text_pair": question}
    found = Records(table, inputs, None, {role: table.names[n] for role, n in roles.items() if n is not None})  # type: ignore[arg-type]
    found.columns["options"] = join_list(table.names[n] for n in columns)
    if answer is not None:
        found = dataclasses.replace(found, labels=_answers(table, table.column(answer), choices))
        found.columns["label"] = table.names[answer]
    return found.announce()


def _answers(table: Table, cells: list[str], choices: list[list[str]]) -> list[int]:
    """The right option's index. A file gives all its answers in one way, and only one may fit."""
    answers = [label_key(str(cell)) for cell in cells]
    ways = {
        "letters": lambda options: string.ascii_lowercase[: len(options)],
        "numbers from 0": lambda options: [str(n) for n in range(len(options))],
        "numbers from 1": lambda options: [str(n + 1) for n in range(len(options))],
        "the option's text": lambda options: [label_key(option) for option in options],
    }
    readings = {}
    for way, names in ways.items():
        pairs = zip(answers, (list(names(options)) for options in choices), strict=True)
        readings[way] = [names.index(answer) if answer in names else -1 for answer, names in pairs]
    whole = {way: found for way, found in readings.items() if -1 not in found}
    if not whole:
        way = min(readings, key=lambda way: readings[way].count(-1))
        n = readings[way].index(-1)
        raise XLNetError(
            f"{table.where(n)}: the answer {cells[n]!r} is none of its {len(choices[n])} options (read as {way})."
        )
    require(
        len({tuple(found) for found in whole.values()}) == 1,
        f"{table.path}: the answers could be {' or '.join(whole)}. Give them as letters: A, B and so on.",
    )
    return next(iter(whole.values()))


def read_choices(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    return from_table(read_table(source, options, wanted.labelled, wanted.columns.values()), options, wanted)
