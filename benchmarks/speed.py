"""Times xlnet-tf beside its peers, at Base size and as MiniLM: on the CPU, or on a GPU in half precision.

    python -m benchmarks.speed [--device=gpu] [WORKLOAD...]

Each side has a process of its own, and they take turns, so that the machine's noise falls on all alike.
Needs Linux, the `bench` extra, and XLNET_TF_TEST_DATA for the public data.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import ALONE, BITS, GPU_WORKLOADS, VOCABULARY, WORKLOADS, Workload

_TOLERANCES = {32: 1e-3, 16: 0.03, 8: 0.1}  # of the logits, by the bits that a side computes in
_LENGTHS = {"fine-tune": (128, 512, 1024, 2048), "document": (1020, 10200)}


class Side:
    def __init__(self, side: str, work: Workload, folder: Path) -> None:
        self.name, self.work, self.log = side, work, folder / f"{side}.log"
        python = sys.executable if side.startswith("ours") else os.environ.get("PEER_PYTHON", sys.executable)
        command = [python, "-m", "benchmarks.side", side, str(folder), json.dumps(work._asdict())]
        env = os.environ | ({"CUDA_VISIBLE_DEVICES": "-1"} if work.device == "cpu" else {})
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env)
        self.reports: list[dict[str, Any]] = []

    def fail(self) -> None:
        sys.exit(f"{self.name} failed at {self.work.kind}:\n{self.log.read_text()[-3000:]}")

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

    @property
    def precision(self) -> str:
        return self.reports[-1]["precision"]

    def summary(self) -> str:
        seconds, first = self.column("seconds"), self.column("seconds", warm_up=True)
        low, median, high = np.percentile(seconds / self.work.calls, [25, 50, 75])
        compiling = max(first.sum() - seconds[: len(first)].sum(), 0)
        peak = self.column("peak").max() / 1e9
        return f"{self.precision} | {median:.3g} ({low:.3g} to {high:.3g}) | {peak:.1f} | {compiling:.0f}"


def size_on_disk(path: Path) -> int:
    return sum(x.stat().st_size for x in (path, *path.rglob("*")) if x.is_file())


def set_up(work: Workload, folder: Path) -> None:
    """One classifier, in the form that each side loads."""
    exported = work.sides if work.kind in ("serve", "predict") else ()
    for made in ("ours-for-peers", *exported):
        if not made.startswith("transformers") and not (folder / made).exists():
            side = Side(made, work._replace(kind="set_up"), folder)
            if side.process.wait():
                side.fail()
            print(f"{made}: {size_on_disk(folder / made) / 1e6:.0f} MB", file=sys.stderr)


def race(work: Workload, folder: Path) -> dict[str, Side]:
    running: dict[str, Side] = {}
    for _ in range(work.turns):
        for side in work.sides:
            running[side] = running.get(side) or Side(side, work, folder)
            time.sleep(0.15)  # until the last side's threads have stopped spinning
            running[side].take_turn()
    for side in running.values():
        side.process.communicate()
    return running


def over_the_fastest(ours: Side, sides: dict[str, Side]) -> str:
    """Our speed over that of the fastest peer that computes in as many bits as we do, or in more."""
    ratios = {
        name: np.median(peer.column("seconds") / ours.column("seconds"))
        for name, peer in sides.items()
        if not name.startswith("ours") and BITS[peer.precision] >= BITS[ours.precision]
    }
    return f"{min(ratios.values()):.2f} ({min(ratios, key=ratios.__getitem__)})"


def compare(name: str, work: Workload, folder: Path) -> None:
    set_up(work, folder)
    sides = race(work, folder)
    expected = sides["transformers"].column("logits")
    for side_name, side in sides.items():
        is_same_model = work.size != "minilm" and not side_name.endswith("layers")
        if is_same_model and not np.allclose(side.column("logits"), expected, atol=_TOLERANCES[BITS[side.precision]]):
            sys.exit(f"{name}: {side_name} and transformers give different logits.")
        ratio = over_the_fastest(side, sides) if side_name.startswith("ours") else ""
        print(f"| {name} | {side_name} | {side.summary()} | {ratio} |", flush=True)


def lengths(folder: Path) -> None:
    """A fine-tuning step on one row as the row grows, and predicting one long document."""
    for name, sizes in _LENGTHS.items():
        for length in sizes:
            sides = race(ALONE[name]._replace(length=length), folder)
            print(f"| {name}-1x{length} | ours | {sides['ours'].summary()} | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = f"{', '.join(WORKLOADS)}, or lengths\nOn a GPU: {', '.join(GPU_WORKLOADS)}"
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=names)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--size", choices=["base", "tiny"], default="base", help="tiny is a rehearsal, and needs no GPU"
    )
    parser.add_argument("--without", default="", help="sides to leave out, such as transformers-compiled,onnxruntime")
    arguments = parser.parse_args()
    workloads = GPU_WORKLOADS if arguments.device == "gpu" else WORKLOADS
    left_out = arguments.without.split(",")
    workloads = {
        name: work._replace(sides=tuple(x for x in work.sides if x not in left_out)) for name, work in workloads.items()
    }
    if unknown := set(arguments.names) - {*workloads, "lengths"}:
        parser.error(f"no workload {', '.join(sorted(unknown))}")
    if not VOCABULARY.exists():
        parser.error("set XLNET_TF_TEST_DATA to the folder that docs/contributing.md describes")
    if arguments.size == "tiny":
        print("A rehearsal with the tiny model. Its times say nothing of Base, or of a GPU.\n")
        workloads = {
            name: work._replace(size="tiny", turns=2, calls=min(work.calls, 2))
            for name, work in workloads.items()
            if work.size == "base"
        }
    print("| Work | Side | Precision | Seconds: median (quartiles) | Host's peak GB | Warm-up, s ", end="")
    print("| Over the fastest peer |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory(prefix="xlnet-speed-") as scratch:
        for name in arguments.names or workloads:
            if name == "lengths":
                lengths(Path(scratch))
            else:
                (folder := Path(scratch, workloads[name].size)).mkdir(exist_ok=True)
                compare(name, workloads[name], folder)


if __name__ == "__main__":
    main()
