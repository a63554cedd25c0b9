"""Showing a training run, and turning Ctrl-C and SIGTERM into a request to save and stop."""

import contextlib
import datetime
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from xlnet_tf.display import Display, Update, number
from xlnet_tf.tasks.measures import in_words
from xlnet_tf.training.loop import Observer


class _Watcher(Observer):
    def __init__(self, display: Display, steps: int | None, update: Update) -> None:
        self.display, self.steps, self.update = display, steps, update
        self.note = ""
        self.first: tuple[int, float] | None = None  # taken after a step, so that compiling is left out

    def on_step(self, step: int) -> None:
        self.first = self.first or (step, time.monotonic())
        self.update(step, note=self.note)

    def on_log(self, line: dict[str, Any]) -> None:
        step, speed = line["step"], f"{line['tokens_per_second']:,.0f} tokens/s"
        self.note = f"loss {line['loss']:.4f}  {speed}"
        self.update(step, note=self.note)
        if self.display.has_bars and step != self.steps:
            return
        out_of = f"/{self.steps:,}" if self.steps else ""
        text = f"step {step:,}{out_of}  loss {line['loss']:.4f}  rate {line['learning_rate']:.2e}  {speed}"
        if self.steps and self.first and self.first[0] < step < self.steps:
            seconds_a_step = (time.monotonic() - self.first[1]) / (step - self.first[0])
            text += f"  {datetime.timedelta(seconds=round(seconds_a_step * (self.steps - step)))} left"
        self.display.say(text)

    def on_evaluation(self, step: int, results: dict[str, float]) -> None:
        shown = list(results.items())[:5]
        self.display.say(
            f"step {step:,}  evaluation: " + ", ".join(f"{in_words(name)} {number(value)}" for name, value in shown)
        )

    def request_stop(self, signal_number: int, _: object) -> None:
        if self.stop_requested and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.stop_requested = True
        os.write(2, b"\nStopping after this step. Interrupt again to stop at once, without saving.\n")


@contextlib.contextmanager
def watching(display: Display, done: int, steps: int | None, title: str = "Training") -> Iterator[Observer]:
    """`steps` is None while the run's length is still open."""
    with display.bar(title, steps, done) as update, contextlib.ExitStack() as stack:
        watcher = _Watcher(display, steps, update)
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                earlier = signal.signal(signal_number, watcher.request_stop)
                stack.callback(signal.signal, signal_number, earlier or signal.SIG_DFL)
        yield watcher
