"""Questions, with or without answers: SQuAD 1.1 and 2.0, CMRC 2018, and any table with a row for each."""

import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.cells import parsed
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import FORMS, json_rows, read_table
from xlnet_tf.data.readers.forms.file import File
from xlnet_tf.data.readers.memory import Columns, Input
from xlnet_tf.data.readers.records import Records, labelled_rows
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.errors import XLNetError, counted, listing, require

log = logging.getLogger(__name__)

_NEAR = 5  # characters by which an offset may be off and still pick among repeats of the answer

# SQuAD's names, and what other files call the same.
_ALIASES = {
    "id": ("qid", "query_id", "question_id"),
    "question": ("query_text", "query", "问题"),
    "context": ("context_text", "passage", "paragraph", "text", "文章", "段落"),
    "answers": ("answer", "answer_text", "答案"),
    "answer_start": ("start", "start_position", "start_char", "answer_offset"),
}


class Question(NamedTuple):
    id: str
    question: str
    context: str
    answers: list[str] | None  # empty where there is no answer; None where the file does not say
    span: tuple[int, int] | None  # the characters of the first answer that is found in the context


def _entries(path: str, value: Any, inherited: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each question's object, with its paragraph's context."""
    if isinstance(value, list):
        for item in value:
            yield from _entries(path, item, inherited)
        return
    require(isinstance(value, dict), f"{path} holds {str(value)[:40]!r} where an object of SQuAD's is expected.")
    value = {key(name): item for name, item in value.items()}
    for name, aliases in _ALIASES.items():
        if name not in value and (alias := next((x for x in aliases if x in value), None)):
            value[name] = value[alias]
    inner = next((name for name in ("data", "paragraphs", "qas") if name in value), None)
    if inner:
        yield from _entries(path, value[inner], {"context": value["context"]} if "context" in value else inherited)
    else:
        yield inherited | value


def _answers(value: Any, start: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, dict):
        texts, starts = (x if isinstance(x, list) else [x] for x in (value["text"], value.get("answer_start", [])))
        return [(text, starts[n] if n < len(starts) else None) for n, text in enumerate(texts)]
    items = value if isinstance(value, list) else [value]
    return [(item["text"], item.get("answer_start")) if isinstance(item, dict) else (item, start) for item in items]


def _locate(context: str, text: str, start: Any) -> tuple[int | None, bool]:
    """Where the answer stands, if that is clear; and whether the file's offset said so."""
    start = int(float(start)) if re.fullmatch(r"\d{1,12}(\.0*)?", str(start)) else None
    stated = None if start is None else start + len(text) - len(text.lstrip())
    text = text.strip()
    if stated is not None and context.startswith(text, stated):
        return stated, True
    found = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)]
    if len(found) > 1 and stated is not None:
        found = [at for at in found if abs(at - stated) <= _NEAR]
    return (found[0] if len(found) == 1 else None), False


def _objects(source: Input, options: TableOptions) -> list[Any]:
    if isinstance(source, Columns):
        return source.rows()
    file = File(source, options, True, set(), False)
    if next(form for form in FORMS if form.recognises(file)) is json_rows:
        values = [value for _, value in json_rows.parse_json(source, json_rows.without_fences(file.text))]
        if len(values) > 1 and isinstance(values[0], dict) and list(values[0]) == ["header"]:  # as in MRQA
            log.info(f"{source}: skipped its first line, which holds notes on the file.")
            return values[1:]
        return values
    table = read_table(source, options, names=[name for names in _ALIASES.values() for name in names])
    keys = set(map(key, table.names))
    missing = [name for name in ("question", "context") if not keys & {name, *_ALIASES[name]}]
    require(
        not missing, f"{source} has no column named {' or '.join(missing)}. Its columns: {listing(table.names, 20)}."
    )
    table = labelled_rows(table, table.named({"context", *_ALIASES["context"]})[0])
    for count, reason in table.skipped:
        log.warning(f"{source}: skipped {counted(count, 'row')} {reason}.")
    rows = [dict(zip(map(key, table.names), row, strict=True)) for row in table.rows]
    return [row | {"answers": parsed(row["answers"])} if "answers" in row else row for row in rows]


def read_questions(source: Input, options: TableOptions = TableOptions()) -> list[Question]:  # noqa: B008
    path = str(source)
    entries = list(_entries(path, _objects(source, options), {}))
    require(entries, f"{path} holds no questions.")
    questions, moved, lost, stated = dict[str, Question](), list[str](), list[str](), False
    for number, entry in enumerate(entries, 1):
        name = str(entry.get("id", f"question-{number}"))
        where = f"{path}, question {name}"
        require(name not in questions, f"{where}: this id stands twice. Give each question its own.")
        missing = [f'"{part}"' for part in ("question", "context") if not isinstance(entry.get(part), str)]
        require(not missing, f"{where}: it has no {' and no '.join(missing)} text.")
        impossible = entry.get("is_impossible") in (True, "true", "True", "TRUE", "1")
        try:
            given = (
                []
                if impossible or entry.get("answers") is None
                else _answers(entry["answers"], entry.get("answer_start"))
            )
        except KeyError:
            raise XLNetError(f'{where}: an answer has no "text".') from None
        require(all(isinstance(text, str | int | float) for text, _ in given), f"{where}: an answer is not a text.")
        given = [(str(text), start) for text, start in given if str(text).strip()]
        span = None
        for text, start in given:
            at, right = _locate(entry["context"], text, start)
            if at is not None:
                span = (at, at + len(text.strip()))
                if not right:
                    moved.append(name)
                break
        if given and span is None:
            lost.append(name)
        stated |= bool(given) or impossible
        answers = (
            [text for text, _ in given] if impossible or entry.get("answers") is not None or "answer" in entry else None
        )
        questions[name] = Question(name, entry["question"], entry["context"], answers, span)

    # A test set has `answers` empty throughout, which does not mean that nothing can be answered.
    found = [question if stated else question._replace(answers=None) for question in questions.values()]
    counts = {
        "unanswerable": sum(question.answers == [] for question in found),
        "without answers given": sum(question.answers is None for question in found),
    }
    log.info(
        f"Read {path}: {counted(len(found), 'question')}"
        + "".join(f", {n:,} {x}" for x, n in counts.items() if n)
        + "."
    )
    if moved:
        log.info(
            f"Found {counted(len(moved), 'answer')} with a wrong offset, or none, in the context: {listing(moved)}."
        )
    if lost:
        log.warning(
            f"For {counted(len(lost), 'question')}, the answer is not at its offset, and stands in the context twice "
            f"or never: {listing(lost, 20)}. Such questions are answered and scored, but not trained on."
        )
    return found


class _QuestionRecords(Records):
    def texts(self) -> Iterator[str]:
        """Each passage once, though many questions share it."""
        return iter(dict.fromkeys(text for x in self.extras["parsed"] for text in (x.context, x.question)))


def read_question_records(source: Input, options: TableOptions, wanted: Wanted) -> Records:
    """`labels` is None if no question comes with its answers."""
    questions = read_questions(source, options)
    rows = [[x.question, x.context] for x in questions]
    table = Table(str(source), ["question", "context"], rows, [x.id for x in questions], "question", [])
    answers = [x.answers for x in questions]
    labels = answers if any(x is not None for x in answers) else None
    require(labels or not wanted.labelled, f"{source} has no answers, which training and scoring need.")
    return _QuestionRecords(
        table, {"question": table.column(0), "context": table.column(1)}, labels, extras={"parsed": questions}
    )
