"""One side of one workload, in a process of its own. It does a turn of work whenever speed.py says so."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.workloads import ALONE, WORKLOADS


class Turns:
    def __init__(self) -> None:
        self.pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # whatever a library prints stays out of the pipe
        self.began = time.perf_counter()

    def start(self) -> None:
        """Set-up is over: the clock and the memory's peak start here."""
        Path("/proc/self/clear_refs").write_text("5")
        self.began = time.perf_counter()

    def end(self, **facts: Any) -> None:
        """Reports a turn, and waits for the next. `facts` may be `warm_up`, `flops` and `logits`."""
        seconds = time.perf_counter() - self.began
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
        print(json.dumps(facts | {"seconds": seconds, "peak": peak}), file=self.pipe, flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        self.began = time.perf_counter()

    def take(self, work: Callable[[Any], dict | None], inputs: Sequence[Any], warm_up: int = 1) -> None:
        """Works on the first few inputs to warm up, and then on each in turn."""
        self.start()
        for x in inputs[:warm_up]:
            self.end(warm_up=True, **work(x) or {})
        for x in inputs:
            self.end(**work(x) or {})


if __name__ == "__main__":
    side, name, folder, *changes = sys.argv[1:]
    turns = Turns()
    if side.startswith("ours"):
        from benchmarks import ours as module
    else:
        from benchmarks import peers as module
    if name == "set-up":
        module.set_up(side, Path(folder))
    else:
        work = (WORKLOADS | ALONE)[name]._replace(**json.loads(changes[0]))
        getattr(module, work.kind)(side, work, Path(folder), turns)
