"""Scores for each set, side and seed. Each has a process of its own and is kept, so that a grid resumes."""

import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Container, Iterable
from pathlib import Path

import filelock

SEEDS = (0, 1, 2)


def spread(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"


class Grid:
    """`python -m MODULE one SET SIDE SEED` must call `store`."""

    def __init__(self, module: str, cells: Iterable[tuple[str, str]], with_one_seed: Container[str] = ()) -> None:
        self.module = module
        self.cells = list(cells)
        self.with_one_seed = with_one_seed  # sides that run with the first seed only
        self.folder = Path("runs", module.rpartition(".")[2])

    def _path(self, name: str, side: str, seed: object) -> Path:
        return self.folder / f"{name}-{side}-{seed}.txt"

    def store(self, name: str, side: str, seed: str, score: float) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path(name, side, seed).write_text(str(score))

    def stored(self, name: str, side: str, seed: object) -> float:
        return float(self._path(name, side, seed).read_text())

    def train(self, *wanted: str) -> None:
        """`wanted` may name sets and sides. By default it is all of either."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names, sides = (set(wanted) & set(x) or set(x) for x in zip(*self.cells, strict=True))
        for seed, (name, side) in itertools.product(SEEDS, self.cells):
            path = self._path(name, side, seed)
            if path.exists() or name not in names or side not in sides:
                continue
            if side in self.with_one_seed and seed != SEEDS[0]:
                continue
            try:
                with filelock.FileLock(path.with_suffix(".lock"), timeout=0):
                    start = time.perf_counter()
                    subprocess.run([sys.executable, "-m", self.module, "one", name, side, str(seed)], check=True)
                    seconds = time.perf_counter() - start
                    print(f"{path.stem}: {self.stored(name, side, seed):.1f}, in {seconds:.0f} s", flush=True)
            except filelock.Timeout:  # another process has taken it
                continue

    def report(self) -> None:
        for name, side in self.cells:
            seeds = (seed for seed in SEEDS if self._path(name, side, seed).exists())
            if scores := [self.stored(name, side, seed) for seed in seeds]:
                mean = spread(scores) if len(scores) > 1 else "one seed"
                print(f"{name:<16}{side:<11}{mean}  ({', '.join(f'{x:.1f}' for x in scores)})")
