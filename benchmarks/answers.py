"""Can a model's answers be used as they come? Each run evaluates on half of a test set, and is judged on the other.

    python -m benchmarks.answers multi_label [SEED] | calibration SET [SEED] | off_topic [SEED] [CLASSES]

SET is one of `benchmarks.defaults`. All start from MiniLM. Needs XLNET_TF_TEST_DATA.
"""

import random
import sys
from typing import Any

import numpy as np

import xlnet_tf
from benchmarks import defaults
from benchmarks.encoders.tasks import ENGLISH, Rows
from benchmarks.workloads import DATA

_MOST_EVALUATION_ROWS = 500


def trained(training: Rows, test: Rows, seed: str, **settings: Any) -> tuple[xlnet_tf.Model, Rows]:
    """Returns the model, and the test rows that it was not evaluated on."""
    rows = random.Random(seed).sample(test, len(test))
    count = min(len(rows) // 2, _MOST_EVALUATION_ROWS)
    model = xlnet_tf.fine_tune(
        training, rows[:count], init_checkpoint=ENGLISH, seed=int(seed), verbose=False, **settings
    )
    return model, rows[count:]


def multi_label(seed: str = "0") -> None:
    """All 28 labels of GoEmotions, from 1,500 rows."""
    names = (DATA / "goemotions/labels.txt").read_text().split()

    def read(split: str) -> Rows:
        lines = (DATA / f"goemotions/{split}.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
        cells = (line.split("\t") for line in lines)
        return [{"text": text, "labels": [names[int(n)] for n in labels.split(",")]} for text, labels, _ in cells]

    model, new = trained(random.Random(seed).sample(read("train"), 1500), read("dev"), seed)
    results = model.evaluate(new)
    print(f"micro F1 {results['eval_micro_f1']:.3f} and macro F1 {results['eval_macro_f1']:.3f}, on {len(new):,} rows")


def _calibration(model: xlnet_tf.Model, new: Rows) -> str:
    results = model.evaluate(new)
    return f"calibration error {results['eval_calibration_error']:.3f}, accuracy {results['eval_accuracy']:.3f}"


def calibration(name: str, seed: str = "0") -> None:
    print(f"{name}: {_calibration(*trained(*defaults.rows_of(name, int(seed)), seed))}")


def off_topic(seed: str = "0", classes: str = "77") -> None:
    """A router of BANKING77, from 5 rows an intent, meets CLINC150's out-of-scope messages."""
    training, test = defaults.rows_of("banking77-385", int(seed))
    labels = random.Random(seed).sample(sorted({row["label"] for row in training}), int(classes))
    model, new = trained(
        *([row for row in x if row["label"] in labels] for x in (training, test)), seed, unfamiliar_rate=0.05
    )
    kept, let_through = (np.mean(model.predict(x)["familiar"]) for x in (new, defaults.intents("clinc150", "oos_test")))
    print(f"{classes} intents: it keeps {kept:.1%} of its own, and catches {1 - let_through:.1%}")
    print(_calibration(model, new))


if __name__ == "__main__":
    commands = {x.__name__: x for x in (multi_label, calibration, off_topic)}
    if sys.argv[1:2] not in [[name] for name in commands]:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
