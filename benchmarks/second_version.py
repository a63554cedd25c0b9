"""Does a continued model learn new labels as well as a fresh start does, and keep its old ones?

    python -m benchmarks.second_version [SET...]

Version 1 has 5 rows of each intent but five, which the seed picks. Version 2 has 10 rows of every intent, and starts
from version 1 or afresh. All start from a converted MiniLM, with the default settings, and are scored on the test set.
Scores are kept in runs/second_version, so a second run resumes. Needs XLNET_TF_TEST_DATA for the public data.
"""

import collections
import json
import random
import statistics
import sys
from pathlib import Path

import xlnet_tf
from benchmarks.defaults import intents
from benchmarks.grid import SEEDS
from benchmarks.workloads import DATA, ENGLISH

FOLDER = Path("runs/second_version")
SETS = ("banking77", "clinc150")
SIDES = ("first", "fresh", "continued")
NEW_INTENTS = 5
FIRST_ROWS = 5
SECOND_ROWS = 10

Rows = list[dict[str, str]]
Recalls = dict[str, float]  # in percent, of the "new" intents and of the "old" ones


def draw(name: str, seed: int) -> tuple[Rows, Rows, set[str]]:
    """Returns the training rows of both versions, and the intents that only the second has."""
    rng = random.Random(seed)
    by_intent = collections.defaultdict(list)
    for row in intents(name, "train"):
        by_intent[row["label"]].append(row)
    new = set(rng.sample(sorted(by_intent), NEW_INTENTS))
    first = []
    second = []
    for intent, rows in by_intent.items():
        drawn = rng.sample(rows, SECOND_ROWS)
        second += drawn
        first += [] if intent in new else drawn[:FIRST_ROWS]
    return first, second, new


def recalls(model: xlnet_tf.Model, test: Rows, new: set[str]) -> Recalls:
    is_right = collections.defaultdict(list)
    for row, label in zip(test, model.predict(test)["label"], strict=True):
        is_right["new" if row["label"] in new else "old"].append(label == row["label"])
    return {kind: 100 * statistics.mean(map(int, marks)) for kind, marks in is_right.items()}


def first_version(name: str, seed: int) -> Path:
    path = FOLDER / f"{name}-{seed}"
    if not path.exists():
        xlnet_tf.fine_tune(draw(name, seed)[0], init_checkpoint=ENGLISH, seed=seed, verbose=False).save(path)
    return path


def measure(name: str, side: str, seed: int) -> Recalls:
    _, rows, new = draw(name, seed)
    if side == "first":
        model = xlnet_tf.load(first_version(name, seed))
    else:
        start = first_version(name, seed) if side == "continued" else ENGLISH
        model = xlnet_tf.fine_tune(rows, init_checkpoint=start, seed=seed, verbose=False)
    return recalls(model, intents(name, "test"), new)


def report(name: str, side: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    by_seed = []
    for seed in SEEDS:
        path = FOLDER / f"{name}-{side}-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(name, side, seed)))
        by_seed.append(json.loads(path.read_text()))
    for kind in ("new", "old"):
        scores = [result[kind] for result in by_seed]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{name:<11}{side:<11}{kind} intents {statistics.mean(scores):5.1f}  ({each})", flush=True)


if __name__ == "__main__":
    if not (set(sys.argv[1:]) <= set(SETS) and DATA.is_dir()):
        sys.exit(f"{__doc__}\nThe sets: {', '.join(SETS)}.")
    for chosen in sys.argv[1:] or SETS:
        for each_side in SIDES:
            report(chosen, each_side)
