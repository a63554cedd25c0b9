"""The clock of one side, which does a turn of work whenever speed.py says so."""

import json
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


class Turns:
    def __init__(self) -> None:
        self.pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints stays out of the pipe
        self.began = time.perf_counter()
        self.wait_for_device: Callable[[], None] = lambda: None
        self.precision = "float32"  # a side that computes in another says so

    def start(self) -> None:
        """Set-up is over: the clock and the memory's peak start here."""
        Path("/proc/self/clear_refs").write_text("5")
        self.began = time.perf_counter()

    def end(self, **facts: Any) -> None:
        """Reports a turn, and waits for the next. `facts` may be `warm_up`, `logits` and `peak`."""
        self.wait_for_device()
        seconds = time.perf_counter() - self.began
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
        print(
            json.dumps({"seconds": seconds, "peak": peak, "precision": self.precision} | facts),
            file=self.pipe,
            flush=True,
        )
        if not sys.stdin.readline():
            os._exit(0)
        self.began = time.perf_counter()

    def run(self, command: list[str]) -> None:
        """One turn, which is a whole process."""
        self.start()
        subprocess.run(command, check=True)
        self.end(peak=resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)

    def take_batches(self, work: Callable[[Any], dict | None], turns: Sequence[Sequence[Any]]) -> None:
        """Each turn has batches of its own. All are worked on twice, since kernels are set up for each new shape."""
        self.take(lambda batches: [work(batch) for batch in batches][-1], turns, warm_up=len(turns))

    def take(self, work: Callable[[Any], dict | None], inputs: Sequence[Any], warm_up: int = 1, calls: int = 1) -> None:
        """Works on the first few inputs to warm up, and then on each in turn, `calls` times over."""
        self.start()
        for n, x in enumerate([*inputs[:warm_up], *inputs]):
            facts = [work(x) for _ in range(calls)][-1]
            self.end(warm_up=n < warm_up, **facts or {})
