"""What the terminal shows. Messages and progress go to stderr, and results to stdout."""

import contextlib
import datetime
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text


def is_terminal() -> bool:
    return sys.stderr.isatty()


def printable(text: object) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.ERROR: "Error: ", logging.WARNING: "Warning: "}.get(record.levelno, "")
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def show_messages() -> None:
    logger = logging.getLogger("xlnet_tf")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


@contextlib.contextmanager
def bar(title: str, total: int | None = None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total=None, note="")`. Off a terminal it shows nothing."""
    if not is_terminal():
        yield lambda *_, **__: None
        return
    note = TextColumn("{task.fields[note]}", markup=False)
    columns = (title, BarColumn(24), MofNCompleteColumn(), note, TimeRemainingColumn(), "left")
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total, completed=done, note="")
        yield lambda done, total=None, note="": progress.update(task, completed=done, total=total, note=note)


def duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def number(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def show_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False)
    print(re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text))


def show_results(results: Mapping[str, Any], notes: Mapping[str, str] | None = None) -> None:
    for name, value in results.items():
        print(f"{name} = {number(value)}" + (f"  ({notes[name]})" if notes and name in notes else ""))


def show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(number(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
