"""Multiple-choice questions: RACE's folders, and tables with any number of options."""

import dataclasses
import os
import string

from xlnet_tf import files
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import kinds, records
from xlnet_tf.data.readers.cells import described, is_flat_list, parsed
from xlnet_tf.data.readers.columns import Wanted, numbered_columns
from xlnet_tf.data.readers.decoding import read_text
from xlnet_tf.data.readers.doubts import option_columns
from xlnet_tf.data.readers.forms import folders, json_rows
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve
from xlnet_tf.data.readers.roles import LABEL, Reading, Role, Unnamed
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import XLNetError, counted, require

MAX_OPTIONS = 64


def _usual_options(table: Table) -> list[Reading]:
    """With none of the usual names, options may still be numbered, as `sol1` and `sol2` are."""
    columns = option_columns(table)
    return [columns] if columns else numbered_columns(table)


# A model reads the context as the first text of a pair, and the question with an option as the second.
_CONTEXT = Role(
    name="text",
    noun="context",
    settings=("context_column", "text_column"),
    usual_names=({"context", "passage", "article", "premise"}, {"text", "prompt", "input", "evidence", "sentence"}),
    leading_names=("system", "instruction"),
    fits=kinds.is_prose,
    unnamed=Unnamed.IS_ASKED_ABOUT,
    is_needed=False,
)
QUESTION = Role(
    name="text_pair",
    noun="question",
    settings=("question_column", "text_pair_column"),
    usual_names=({"question", "stem", "text_pair", "问题"},),
    fits=kinds.is_prose,
    unnamed=Unnamed.IS_ASKED_ABOUT,
    is_needed=False,
)
_OPTIONS = Role(
    name="options",
    noun="options",
    settings=("option_columns",),
    find=_usual_options,
    fits=kinds.is_data,
    unnamed=Unnamed.IS_ASKED_ABOUT,
)
ANSWER = dataclasses.replace(
    LABEL,
    noun="answer",
    settings=("label_column", "answer_column"),
    usual_names=({"answerkey", "answer_key"}, {"label"}, {"answer", "correct", "答案"}),
    fits=kinds.is_data,
    unnamed=Unnamed.IS_ASKED_ABOUT,
)
ROLES = (_CONTEXT, QUESTION, _OPTIONS, ANSWER)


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
    return read_choices(table, TableOptions(), Wanted(labelled=True))


def _options(table: Table, row: int, columns: list[int]) -> list[str]:
    cells = [table.rows[row][column] for column in columns] if len(columns) > 1 else parsed(table.rows[row][columns[0]])
    cells = cells.get("text", list(cells.values())) if isinstance(cells, dict) else cells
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
    table = records.table_for(ROLES, source, options, wanted)
    columns = resolve(table, ROLES, options, wanted)
    require(
        columns.keys() & {"text", "text_pair"},
        f"{table.path} needs a question or a context. Name its column, with `question_column=` or `context_column=`.",
    )
    if "label" in columns:
        table = records.filled_rows(table, columns["label"])
    found = records.from_columns(table, columns, reads_labels=False)
    blank = [""] * len(found)
    choices = [_options(table, n, columns["options"]) for n in range(len(found))]
    texts = found.inputs
    found.inputs = {"context": texts.get("text", blank), "question": texts.get("text_pair", blank), "options": choices}
    if "label" in columns:
        found.labels = _answers(table, table.column(*columns["label"]), choices)
    return found.announce()
