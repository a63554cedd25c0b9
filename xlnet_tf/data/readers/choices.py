"""Multiple-choice questions: RACE's folders, and tables with any number of options."""

import dataclasses
import os
import re
import string

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import join_list
from xlnet_tf.data.readers import records
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.decoding import read_text
from xlnet_tf.data.readers.forms import folders, json_rows, read_table
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, counted, require

MAX_OPTIONS = 64
_OPTION = re.compile(r"(option|choice|ending|answer|选项)_?([a-z]|\d+)|options|choices|endings|选项|[a-h]")
_CONTEXTS = ("context", "passage", "article", "text")
_QUESTIONS = ("question", "text_pair", "问题")
_ANSWERS = ("label", "answer", "answerkey", "answer_key", "correct", "答案")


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


def from_table(table: Table, options: TableOptions, wanted: Wanted) -> Records:
    keys = [key(name) for name in table.names]
    if named := options.option_columns or records.earlier_columns(table, wanted, "options"):
        columns = [records.find_column(table, name, "option_columns") for name in named]
    else:
        columns = [n for n, name in enumerate(keys) if _OPTION.fullmatch(name)]
        columns.sort(key=lambda n: (len(keys[n]), keys[n]))  # answer A means column A, wherever that stands
    context = records.pick_column(table, "text", options, wanted, _CONTEXTS)
    question = records.pick_column(table, "text_pair", options, wanted, _QUESTIONS)
    answer = records.pick_column(table, "label", options, wanted, _ANSWERS) if wanted.labelled else None
    needed = {"text": question if context is None else context, "option": columns or None}
    records.require_columns(table, needed | {"label": answer} if wanted.labelled else needed)

    choices = []
    for n, row in enumerate(table.rows):
        cells = [row[column] for column in columns] if len(columns) > 1 else parsed(row[columns[0]])
        cells = cells.get("text", cells) if isinstance(cells, dict) else cells  # as in ARC
        cells = [cells] if isinstance(cells, str) else cells
        require(is_flat_list(cells), f"{table.where(n)}: the options are {described(cells)}, not texts.")
        while len(columns) > 1 and cells and not cells[-1].strip():  # a row with fewer options than the table
            cells.pop()
        require(
            2 <= len(cells) <= MAX_OPTIONS,
            f"{table.where(n)}: {counted(len(cells), 'option')}, where 2 to {MAX_OPTIONS} are needed.",
        )
        choices.append(cells)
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


def read_choices(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    return from_table(read_table(source, options, wanted.labelled, wanted.columns.values()), options, wanted)
