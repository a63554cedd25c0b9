"""Showing a training run, and turning Ctrl-C and SIGTERM into a request to save and stop."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from xlnet_tf.cli import console
from xlnet_tf.training.loop import Observer

log = logging.getLogger(__name__)


class _Watcher(Observer):
    def __init__(self, steps: int, update: Callable[..., None]) -> None:
        self.steps, self.update = steps, update
        self.note = ""
        self.first: tuple[int, float] | None = None  # taken after a step, so that compiling is left out

    def on_step(self, step: int) -> None:
        self.first = self.first or (step, time.monotonic())
        self.update(step, note=self.note)

    def on_log(self, line: dict[str, Any]) -> None:
        self.note = f"loss {line['loss']:.4f}  {line['tokens_per_second']:,.0f} tokens/s"
        if console.is_terminal() and line["step"] < self.steps:
            return
        text = f"step {line['step']:,}/{self.steps:,}  loss {line['loss']:.4f}  rate {line['learning_rate']:.2e}"
        text += f"  {line['tokens_per_second']:,.0f} tokens/s"
        if self.first and self.first[0] < line["step"] < self.steps:
            pace = (time.monotonic() - self.first[1]) / (line["step"] - self.first[0])
            text += f"  {console.duration(pace * (self.steps - line['step']))} left"
        log.info(text)

    def on_evaluation(self, step: int, results: dict[str, float]) -> None:
        shown = list(results.items())[:5]
        log.info(f"step {step:,}  " + "  ".join(f"{name} {console.number(value)}" for name, value in shown))

    def request_stop(self, number: int, _: object) -> None:
        if self.stop_requested and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.stop_requested = True
        os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")


@contextlib.contextmanager
def watching(done: int, steps: int) -> Iterator[Observer]:
    with console.bar("Training", steps, done) as update, contextlib.ExitStack() as stack:
        watcher = _Watcher(steps, update)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, watcher.request_stop))
        yield watcher
