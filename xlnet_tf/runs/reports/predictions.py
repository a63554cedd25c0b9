"""The files that a run's predictions go to, written a part at a time."""

import contextlib
import csv
import dataclasses
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from xlnet_tf import files
from xlnet_tf.data.readers.forms.parquet import import_pyarrow
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import Table, distinct_names, is_number, key
from xlnet_tf.display import Display
from xlnet_tf.errors import counted
from xlnet_tf.tasks.supervised import Predictions, Prepared, Supervised, in_parts
from xlnet_tf.training.evaluator import Evaluator

log = logging.getLogger(__name__)

Part = tuple[Table, Predictions]  # some rows, and their predictions
Writer = Callable[[Table, Predictions], None]
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_ONLY_SIGNS = re.compile(r"[ =+\-/@＝＋－＠]+")


def _as_saved(records: Records, found: Predictions) -> Part:
    """The file's own rows and columns. Where it has a word a row, each row gets its word's tag."""
    rows = records.table.rows
    if sentences := records.extras.get("word_rows"):
        rows = list(itertools.chain(*sentences))
        tags = [tag for shown in found.shown for tag in shown.split(" ")]
        found = Predictions(tags, None, list(itertools.chain(*found.logits)))
    width = records.table.saved_width
    return dataclasses.replace(records.table, rows=[row[:width] for row in rows], added=[]), found


def compute(
    evaluator: Evaluator, task: Supervised, first: Prepared, more: Iterable[Records], display: Display
) -> Iterator[Part]:
    """A part at a time where the files allow it, so that neither all rows nor all outputs are in memory together."""
    earlier = 0
    known = 0
    with display.bar("Predicting") as update:
        evaluator.progress = lambda done, _: update(earlier + done, known)
        for data in itertools.chain([first], map(task.prepare, more)):
            known += len(data.examples.lengths)
            for part in (
                [data] if task.facts.prediction_files or data.records.labels is not None else in_parts(task, data)
            ):
                yield _as_saved(part.records, task.predictions(task.run(evaluator, part), part))
                earlier += len(part.examples.lengths)


def _as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


class _Escaper:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, cell: Any) -> str:
        text = _as_text(cell)
        if not _FORMULA.match(text) or is_number(text) or _ONLY_SIGNS.fullmatch(text):
            return text
        self.count += 1
        return f"'{text}"


def _with_added(table: Table, added: Iterable[str]) -> list[str]:
    taken = set(map(key, table.names))
    return [*table.names, *(f"model_{name}" if key(name) in taken else name for name in added)]


def _columns(table: Table, found: Predictions) -> dict[str, Any]:
    """The input's and the model's."""
    added: dict[str, Any] = {"prediction": found.shown}
    if found.confidence is not None:
        added["probability"] = found.confidence.tolist()
    added |= found.columns or {}
    added |= {f"probability_{label}": values.tolist() for label, values in (found.probabilities or {}).items()}
    names = distinct_names(_with_added(table, added))
    return dict(zip(names, [*zip(*table.rows, strict=True), *added.values()], strict=True))


def _open_text(path: str, encoding: str = "utf-8") -> Any:
    return open(path, "w", encoding=encoding, errors="replace", newline="")


@contextlib.contextmanager
def csv_rows(path: str, advice: str = "") -> Iterator[Callable[[Iterable[Sequence[Any]]], None]]:
    """Yields a function that adds rows to a file that is safe to open in a spreadsheet."""
    escaped, is_ascii = _Escaper(), True
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="") as body:

        def write(rows: Iterable[Sequence[Any]]) -> None:
            nonlocal is_ascii
            texts = [list(map(escaped, row)) for row in rows]
            is_ascii = is_ascii and all(cell.isascii() for row in texts for cell in row)
            csv.writer(body).writerows(texts)

        yield write
        body.seek(0)
        # Excel knows UTF-8 only by its BOM.
        with files.publishing(path) as staged, _open_text(staged, "utf-8" if is_ascii else "utf-8-sig") as file:
            shutil.copyfileobj(body, file)
    if escaped.count:
        cells = counted(escaped.count, "cell")
        log.warning(
            f"{path}: {cells} got an apostrophe in front, so that no spreadsheet runs a formula. {advice}".strip()
        )


@contextlib.contextmanager
def _csv(path: str) -> Iterator[Writer]:
    has_header = False
    with csv_rows(path, '`predict_format="jsonl"` leaves every cell as it is.') as write_rows:

        def write(table: Table, found: Predictions) -> None:
            nonlocal has_header
            added = {"prediction": found.shown}
            if found.confidence is not None:
                added["probability"] = [f"{value:.6f}" for value in found.confidence]
            added |= found.columns or {}
            if not has_header:
                write_rows([_with_added(table, added)])
                has_header = True
            write_rows([*row, *more] for row, *more in zip(table.rows, *added.values(), strict=True))

        yield write


@contextlib.contextmanager
def _jsonl(path: str) -> Iterator[Writer]:
    with files.publishing(path) as staged, _open_text(staged) as file:

        def write(table: Table, found: Predictions) -> None:
            columns = _columns(table, found)
            for row in zip(*columns.values(), strict=True):
                file.write(json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) + "\n")

        yield write


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[Writer]:
    """The parts are kept on disk until all their columns are known, as later questions may have more options."""
    pyarrow = import_pyarrow()
    parts: list[str] = []
    with tempfile.TemporaryDirectory(prefix="xlnet-tf-") as folder:

        def write(table: Table, found: Predictions) -> None:
            columns = _columns(table, found)
            for n, (name, values) in enumerate(columns.items()):
                if n < len(table.names) or isinstance(values[0], list):  # one type, whatever the later rows hold
                    columns[name] = list(map(_as_text, values))
            parts.append(os.path.join(folder, str(len(parts))))
            pyarrow.parquet.write_table(pyarrow.table(columns), parts[-1])

        yield write
        schema = pyarrow.unify_schemas(list(map(pyarrow.parquet.read_schema, parts)))
        with files.publishing(path) as staged, pyarrow.parquet.ParquetWriter(staged, schema) as writer:
            for part in parts:
                writer.write_table(pyarrow.parquet.read_table(part, schema=schema))


_TABLE_WRITERS = {"csv": _csv, "jsonl": _jsonl, "parquet": _parquet}


def _write_rows(parts: Iterable[Part], names: dict[str, str]) -> int:
    count = 0
    escaped = _Escaper()
    with contextlib.ExitStack() as stack:
        labels, logits = (
            stack.enter_context(_open_text(stack.enter_context(files.publishing(names[role]))))
            for role in ("labels", "logits")
        )
        write_table = None
        if "table" in names:
            write_table = stack.enter_context(_TABLE_WRITERS[names["table"].rpartition(".")[2]](names["table"]))
        labels.write("index\tprediction\n")
        logits.write("[")
        for table, found in parts:
            for label, row in zip(found.shown, found.logits, strict=True):
                labels.write(f"{count}\t{escaped(' '.join(label.split()))}\n")
                logits.write((", " if count else "") + json.dumps(row, allow_nan=False))
                count += 1
            if write_table:
                write_table(table, found)
        logits.write("]\n")
    return count


def write(parts: Iterable[Part], names: dict[str, str]) -> None:
    """`names` are as `paths.predictions` gives them."""
    if "labels" not in names:
        [(_, found)] = parts
        for name, content in (found.json_files or {}).items():
            files.write_json(names[name], content)
        count = len(found.shown)
    else:
        count = _write_rows(parts, names)
    log.info(f"Wrote {counted(count, 'prediction')} to {names.get('table') or next(iter(names.values()))}.")
