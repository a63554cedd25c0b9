"""Showing a run's progress and results, in a terminal or in a notebook. Messages go through `logging` instead."""

import contextlib
import html
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

Update = Callable[..., None]  # update(done, total=None, note="")


def printable(text: object) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


def number(value: Any) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


class Display:
    """Shows nothing."""

    has_bars = False

    @contextlib.contextmanager
    def bar(self, title: str, total: int | None = None, done: int = 0) -> Iterator[Update]:
        yield lambda *_, **__: None

    def say(self, text: str) -> None: ...

    def results(
        self, results: Mapping[str, Any], notes: Mapping[str, str], in_words: Sequence[Sequence[Any]]
    ) -> None: ...

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Any]], title: str = "") -> None: ...

    def verdict(self, text: str, is_bad: bool) -> None:
        """A bad one reaches even a caller who asked for silence."""
        if is_bad:
            logging.getLogger(__name__).warning(text)


class Terminal(Display):
    """Progress goes to stderr, and results to `output`."""

    def __init__(self, output: TextIO) -> None:
        self.output, self.has_bars = output, sys.stderr.isatty()

    @contextlib.contextmanager
    def bar(self, title: str, total: int | None = None, done: int = 0) -> Iterator[Update]:
        if not self.has_bars:
            yield lambda *_, **__: None
            return
        note = TextColumn("{task.fields[note]}", markup=False)
        columns = (title, BarColumn(24), MofNCompleteColumn(), note, TimeRemainingColumn(), "left")
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            task = progress.add_task(title, total=total, completed=done, note="")
            yield lambda done, total=None, note="": progress.update(task, completed=done, total=total, note=note)

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr)

    def verdict(self, text: str, is_bad: bool) -> None:
        self.output.flush()  # so that it keeps its place, where both streams go to one
        self.say(text)

    def results(self, results: Mapping[str, Any], notes: Mapping[str, str], in_words: Sequence[Sequence[Any]]) -> None:
        if in_words:
            self.table(("Measure", "Value", ""), in_words)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Any]], title: str = "") -> None:
        if title:
            print(f"{title}:", file=self.output)
        table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*(Text(printable(number(cell))) for cell in row))
        Console(file=self.output, width=None if self.output.isatty() else 160).print(table)

    def shaded(self, heading: str, parts: Sequence[tuple[str, float]]) -> None:
        """Green behind a part with a positive share, and red behind one with a negative share, up to 1."""
        line = Text(f"{printable(heading)}  ")
        for text, share in parts:
            other = round(255 - 170 * abs(share))
            colour = f"rgb({other},255,{other})" if share > 0 else f"rgb(255,{other},{other})"
            line.append(printable(text), f"black on {colour}" if abs(share) >= 0.1 else "")
        Console(file=self.output, soft_wrap=True).print(line)


class Notebook(Terminal):
    """Its bar is plain HTML, since rich's needs ipywidgets."""

    def __init__(self) -> None:
        self.output, self.has_bars = sys.stdout, True

    @contextlib.contextmanager
    def bar(self, title: str, total: int | None = None, done: int = 0) -> Iterator[Update]:
        from IPython.display import HTML, display  # there is one in every notebook, and perhaps nowhere else

        handle, shown_at, end = display(HTML(title), display_id=True), -math.inf, total or 1

        def update(done: int, total: int | None = None, note: str = "") -> None:
            nonlocal shown_at, end
            end = total or end
            if done == end or time.monotonic() > shown_at + 0.25:
                progress = f'<progress value="{done}" max="{end}"></progress>'
                handle.update(HTML(f"{title} {progress} {done:,}/{end:,} {html.escape(note)}"))
                shown_at = time.monotonic()

        update(done)
        yield update

    def say(self, text: str) -> None:
        print(printable(text))


def for_python(verbose: bool) -> Display:
    if not verbose:
        return Display()
    return Notebook() if Console().is_jupyter else Terminal(sys.stderr)
