"""Times xlnet-tf beside transformers and ONNX Runtime, at Base size in float32.

    python -m benchmarks.speed [WORKLOAD...]

Each side has a process of its own, and they take turns, so that the machine's noise falls on all alike.
Needs Linux, the `bench` extra, and XLNET_TF_TEST_DATA for the public data.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import ALONE, VOCABULARY, WORKLOADS

_PEERS = ("transformers", "onnxruntime")
_LENGTHS = {"fine-tune": (128, 512, 1024, 2048), "document": (1020, 10200)}


class Side:
    def __init__(self, side: str, name: str, folder: Path, **changes: int) -> None:
        self.log = folder / f"{side}.log"
        command = [sys.executable, "-m", "benchmarks.turns", side, name, str(folder), json.dumps(changes)]
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.reports: list[dict[str, Any]] = []

    def fail(self) -> None:
        sys.exit(f"{self.process.args[3:5]} failed:\n{self.log.read_text()[-3000:]}")

    def take_turn(self) -> None:
        """Any warm-up comes before the first turn."""
        while True:
            if self.reports:
                self.process.stdin.write(b"\n")
                self.process.stdin.flush()
            self.reports.append(json.loads(self.process.stdout.readline() or self.fail()))
            if not self.reports[-1].get("warm_up"):
                return

    def column(self, name: str, warm_up: bool = False) -> np.ndarray:
        return np.array([x[name] for x in self.reports if name in x and x.get("warm_up", False) == warm_up])

    def summary(self) -> str:
        seconds, first = self.column("seconds"), self.column("seconds", warm_up=True)
        low, median, high = np.percentile(seconds, [25, 50, 75])
        compiling = max(first.sum() - seconds[: len(first)].sum(), 0)
        return f"{median:.3f} ({low:.3f} to {high:.3f}) | {self.column('peak').max() / 1e9:.1f} | {compiling:.0f}"


def set_up(sides: tuple[str, ...], folder: Path) -> None:
    """One classifier, in the form that each side loads."""
    for made in ("ours-for-peers", *sides):
        if made != "transformers" and not (folder / made).exists():
            side = Side(made, "set-up", folder)
            if side.process.wait():
                side.fail()


def product_rate() -> float:
    """Operations a second in a large float32 product, by NumPy's BLAS."""
    x, y = np.ones((1024, 768), np.float32), np.ones((768, 3072), np.float32)
    out, began = x @ y, time.perf_counter()
    for _ in range(5):
        np.matmul(x, y, out=out)
    return 5 * 2 * x.size * y.shape[1] / (time.perf_counter() - began)


def race(name: str, sides: tuple[str, ...], turns: int, folder: Path, **changes: int) -> tuple[dict[str, Side], float]:
    running, rates = dict[str, Side](), []
    for _ in range(turns):
        for side in sides:
            running[side] = running.get(side) or Side(side, name, folder, **changes)
            time.sleep(0.15)  # until the last side's threads have stopped spinning
            running[side].take_turn()
        time.sleep(0.15)
        rates.append(product_rate())
    for side in running.values():
        side.process.communicate()
    return running, float(np.median(rates))


def compare(name: str, folder: Path) -> None:
    work = WORKLOADS[name]
    set_up(work.sides if "onnxruntime" in work.sides else (), folder)  # only inference needs exports
    sides, rate = race(name, work.sides, work.turns, folder)
    for side_name, side in sides.items():
        if not np.allclose(side.column("logits"), sides["transformers"].column("logits"), atol=1e-3):
            sys.exit(f"{name}: {side_name} and transformers give different logits.")
        seconds, ratios, share = side.column("seconds"), ["", ""], ""
        if side_name not in _PEERS:
            ratios = [f"{np.median(sides[x].column('seconds') / seconds):.2f}" if x in sides else "" for x in _PEERS]
            share = f"{np.median(side.column('flops') / seconds) / rate:.0%} of {rate / 1e9:.0f}"
        print(f"| {name} | {side_name} | {side.summary()} | {' | '.join(ratios)} | {share} |", flush=True)


def lengths(folder: Path) -> None:
    """A fine-tuning step on one row as the row grows, and predicting one long document."""
    for name, sizes in _LENGTHS.items():
        for length in sizes:
            sides, _ = race(name, ALONE[name].sides, ALONE[name].turns, folder, length=length)
            print(f"| {name}-1x{length} | ours | {sides['ours'].summary()} | | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}, or lengths")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*WORKLOADS, "lengths"}:
        parser.error(f"no workload {', '.join(sorted(unknown))}")
    if not VOCABULARY.exists():
        parser.error("set XLNET_TF_TEST_DATA to the folder that docs/contributing.md describes")
    print("| Work | Side | Seconds: median (quartiles) | Peak GB | Warm-up, s | Over transformers ", end="")
    print("| Over ONNX Runtime | Share of product rate, GFLOP/s |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory(prefix="xlnet-speed-") as scratch:
        folder = Path(scratch)
        for name in arguments.names or WORKLOADS:
            lengths(folder) if name == "lengths" else compare(name, folder)


if __name__ == "__main__":
    main()
