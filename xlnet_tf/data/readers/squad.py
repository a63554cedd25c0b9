"""Questions about a context, with or without their answers."""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import kinds, records
from xlnet_tf.data.readers.cells import MISSING, is_flat_list, parsed
from xlnet_tf.data.readers.columns import Wanted, names_of
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import MARKS, label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.resolver import resolve
from xlnet_tf.data.readers.roles import Reading, Role, Unnamed, header_names
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import counted, listing, require

log = logging.getLogger(__name__)

_NEAR = 5  # characters by which an offset may be off and still pick among repeats of the answer
Answer = tuple[str, Any]  # its text, and the offset that the file gives


class Question(NamedTuple):
    id: str
    question: str
    context: str
    answers: list[str] | None  # empty where there is no answer; None where the file does not say
    span: tuple[int, int] | None  # the characters of the first answer that is found in the context


def _role(name: str, *usual_names: set[str], **more: Any) -> Role:
    """All three are texts, so only their names can tell them apart."""
    settings = (f"{name}_column",)
    return Role(
        name=name, noun=name, settings=settings, usual_names=usual_names, unnamed=Unnamed.IS_ASKED_ABOUT, **more
    )


def _first_of(names: tuple[str, ...], table: Table) -> list[Reading]:
    return [[n] for name in names for n in table.named({name})][:1]


def _detail(*names: str) -> Role:
    """A column that is used if it has a usual name. The questions can be read without it."""
    find = functools.partial(_first_of, names)
    return Role(name=names[0], noun=names[0], find=find, unnamed=Unnamed.IS_LEFT_OUT, is_needed=False)


QUESTION = _role("question", {"question", "query_text", "query", "问题"})
CONTEXT = _role("context", {"context", "context_text", "passage", "paragraph", "文章", "段落"}, {"text"})
ANSWER = _role("answer", {"answers", "answer", "answer_text", "答案"}, fits=kinds.is_data, takes_objects=True)
_DETAILS = (
    _detail("id", "qid", "query_id", "question_id"),
    _detail("answer_start", "start", "start_position", "start_char", "answer_offset"),
    _detail("is_impossible"),
)
ROLES = (QUESTION, CONTEXT, ANSWER, *_DETAILS)
_ANSWER_IF_ANY = dataclasses.replace(ANSWER, is_needed=False, unnamed=Unnamed.IS_LEFT_OUT)


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def answers_in(cell: Any, start: Any, where: str) -> list[Answer]:
    """From a text, an object with `text` and `answer_start`, a list of either, or an object of two lists."""
    answers: list[Answer] = []
    for item in _as_list(cell):
        texts, starts = (item.get("text"), item.get("answer_start")) if isinstance(item, dict) else (item, start)
        require(texts is not None, f'{where}: an answer has no "text".')
        require(is_flat_list(_as_list(texts)), f"{where}: an answer is not a text.")
        answers += zip(_as_list(texts), itertools.chain(_as_list(starts), itertools.repeat(None)), strict=False)
    return [answer for answer in answers if answer[0].strip()]


def locate(context: str, text: str, start: Any) -> tuple[int, int] | None:
    """Returns where the answer stands, whatever its spacing, if that is clear."""
    stated = None
    if re.fullmatch(r"\d{1,12}(\.0*)?", str(start)):
        stated = int(float(start)) + len(text) - len(text.lstrip())
        if context.startswith(text.strip(), stated):
            return stated, stated + len(text.strip())
    pattern = r"\s*".join(map(re.escape, "".join(text.split())))
    found = [match.span(1) for match in re.finditer(f"(?=({pattern}))", context)]
    if len(found) > 1 and stated is not None:
        found = [span for span in found if abs(span[0] - stated) <= _NEAR]
    return found[0] if len(found) == 1 else None


def _structured(table: Table, column: int) -> list[Any]:
    """Returns a column of answers. Where it has lists, no answer is an empty list, so an empty cell says nothing."""
    cells = table.column(column)
    structures = list(map(parsed, cells))
    count = sum(isinstance(cell, list | dict) for cell in structures)
    if 2 * count <= len(list(filter(None, cells))):  # a plain answer may look like one, as "[1]" does
        return cells
    return [MISSING if cell == "" else cell for cell in structures]


def _questions(table: Table, columns: dict[str, Reading]) -> list[Question]:
    def detail(name: str) -> list[Any]:
        return table.column(*columns[name]) if name in columns else [MISSING] * len(table.rows)

    contexts = table.joined_texts(columns["context"])
    answer_columns = [_structured(table, column) for column in columns.get("answer", ())]
    details = (detail("id"), detail("answer_start"), detail("is_impossible"))
    rows = zip(table.joined_texts(columns["question"]), contexts, *details, *answer_columns, strict=True)
    questions: dict[str, Question] = {}
    is_any_stated = False
    for number, (question, context, name, start, mark, *cells) in enumerate(rows, 1):
        name = str(name or f"question-{number}")
        where = f"{table.path}, question {name}"
        require(name not in questions, f"{where}: this id stands twice. Give each question its own.")
        is_impossible = bool(MARKS.get(label_key(str(mark))))
        cells = [[]] if is_impossible else [cell for cell in cells if cell is not MISSING]
        given = [answer for cell in cells for answer in answers_in(cell, parsed(start), where)]
        span = next(filter(None, (locate(context, *answer) for answer in given)), None)
        questions[name] = Question(name, question, context, [text for text, _ in given] if cells else None, span)
        is_any_stated |= is_impossible or bool(given)
    # A test set has `answers` empty throughout, which does not mean that nothing can be answered.
    return [question if is_any_stated else question._replace(answers=None) for question in questions.values()]


def _report(table: Table, questions: list[Question]) -> None:
    if count := [question.answers for question in questions].count([]):
        table.notes.append(f"{count:,} unanswerable")
    if lost := [question.id for question in questions if question.answers and not question.span]:
        log.warning(
            f"{table.path}: for {counted(len(lost), 'question')}, the answer is not at its offset, and stands in the "
            f"context twice or never: {listing(lost, 20)}. Such questions are answered and scored, but not trained "
            "on. A column named answer_start can say which place is meant."
        )


class _QuestionRecords(Records):
    noun = "question"

    def texts(self) -> Iterator[str]:
        """Each passage once, though many questions share it."""
        return iter(dict.fromkeys(text for x in self.extras["parsed"] for text in (x.context, x.question)))


def read_question_records(source: Input | Table, options: TableOptions, wanted: Wanted) -> Records:
    """`labels` is None if no question comes with its answers."""
    roles = ROLES if wanted.labelled else (QUESTION, CONTEXT, _ANSWER_IF_ANY, *_DETAILS)
    # Answers are written by id, so even rows to predict need not line up with the file.
    table = read_table(source, options, True, wanted.columns.values(), usual_names=header_names(ROLES))
    columns = resolve(table, roles, options, wanted)
    if wanted.labelled:
        table = records.filled_rows(table, columns["context"])
    questions = _questions(table, columns)
    _report(table, questions)
    answers = [question.answers for question in questions]
    unlabelled = [n for n, given in enumerate(answers) if given is None]
    has_answers = len(unlabelled) < len(answers)
    require(has_answers or not wanted.labelled, f"{table.path} has no answers, which training and scoring need.")
    found: Records = _QuestionRecords(
        dataclasses.replace(table, lines=[question.id for question in questions], unit="question"),
        {"question": [x.question for x in questions], "context": [x.context for x in questions]},
        answers if has_answers else None,
        {role: names_of(table, reading) for role, reading in columns.items()},
        extras={"parsed": questions},
    )
    if wanted.labelled:
        found = found.without(unlabelled, "with no answer given (an empty text or list marks one as unanswerable)")
    return found.announce()


def read_questions(source: Input, options: TableOptions = TableOptions()) -> list[Question]:  # noqa: B008
    return read_question_records(source, options, Wanted(labelled=False)).extras["parsed"]
