"""Does a continued model learn new labels as well as a fresh start does, and keep its old ones?

    python -m benchmarks.second_version [SET...]

Version 1 has 5 rows of each intent but five, which the seed picks. Version 2 has 10 rows of every intent, and starts
from version 1 or afresh. All start from a converted MiniLM, with the default settings, and are scored on the test set.
Scores are kept in runs/second_version, so a second run resumes. Needs XLNET_TF_TEST_DATA for the public data.
"""

import collections
import csv
import json
import random
import statistics
import sys
from pathlib import Path

import xlnet_tf
from benchmarks.grid import SEEDS
from benchmarks.workloads import DATA, ENGLISH

FOLDER = Path("runs/second_version")
SETS = ("banking77", "clinc150")
NEW_INTENTS = 5
FIRST_ROWS = 5
SECOND_ROWS = 10

Rows = list[dict[str, str]]
Recalls = dict[str, float]  # in percent, of the "new" intents and of the "old" ones


def read_split(name: str, split: str) -> Rows:
    if name == "clinc150":
        pairs = json.loads((DATA / "clinc150/data_small.json").read_text())[split]
    else:
        with open(DATA / f"banking77/{split}.csv", newline="") as file:
            _, *pairs = csv.reader(file)
    return [{"text": text, "label": label} for text, label in pairs]


def draw(name: str, seed: int) -> tuple[Rows, Rows, set[str]]:
    """Returns the training rows of both versions, and the intents that only the second has."""
    rng = random.Random(seed)
    by_intent = collections.defaultdict(list)
    for row in read_split(name, "train"):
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


def measure(name: str, seed: int) -> dict[str, Recalls]:
    first_rows, second_rows, new = draw(name, seed)
    settings = {"seed": seed, "verbose": False}
    models = {"version 1": xlnet_tf.fine_tune(first_rows, init_checkpoint=ENGLISH, **settings)}
    models["continued"] = xlnet_tf.fine_tune(second_rows, init_checkpoint=models["version 1"], **settings)
    models["fresh"] = xlnet_tf.fine_tune(second_rows, init_checkpoint=ENGLISH, **settings)
    return {side: recalls(model, read_split(name, "test"), new) for side, model in models.items()}


def report(name: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    by_seed = []
    for seed in SEEDS:
        path = FOLDER / f"{name}-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(name, seed)))
        by_seed.append(json.loads(path.read_text()))
    for side in by_seed[0]:
        for kind in ("new", "old"):
            scores = [result[side][kind] for result in by_seed]
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(f"{name:<11}{side:<11}{kind} intents {statistics.mean(scores):5.1f}  ({each})", flush=True)


if __name__ == "__main__":
    if not (set(sys.argv[1:]) <= set(SETS) and DATA.is_dir()):
        sys.exit(f"{__doc__}\nThe sets: {', '.join(SETS)}.")
    for chosen in sys.argv[1:] or SETS:
        report(chosen)
