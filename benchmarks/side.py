"""One side of one workload, in a process of its own. speed.py starts it."""

import importlib
import json
import sys
from pathlib import Path

from benchmarks.turns import Turns
from benchmarks.workloads import Workload


def main() -> None:
    side, folder, fields = sys.argv[1:]
    turns, work = Turns(), Workload(**json.loads(fields))
    module = importlib.import_module("benchmarks.ours" if side.startswith("ours") else "benchmarks.peers")
    getattr(module, work.kind)(side, work, Path(folder), turns)


if __name__ == "__main__":
    main()
