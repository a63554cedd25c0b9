"""What `fine_tune` gives with no training setting, beside what other tools give with none.

    python -m benchmarks.defaults train [SET...] [SIDE...]
    python -m benchmarks.defaults report

Needs XLNET_TF_TEST_DATA and the `bench` extra.
"""

import csv
import functools
import json
import random
import sys
import tempfile
from typing import Any

from benchmarks.encoders import tasks
from benchmarks.encoders.tasks import ENGLISH, MULTILINGUAL, Benchmark, Rows
from benchmarks.grid import SEEDS, Grid
from benchmarks.workloads import DATA

_EMOTIONS = ("admiration", "anger", "curiosity", "disapproval", "sadness")
_TRAINER = {"epochs": 3, "learning_rate": 5e-5, "max_length": 512, "batch": 8, "warm_up": 0.0}  # its defaults
_SWEEP = {"slower": 0.4, "faster": 2.5}  # factors for our own rate. "tuned" takes the first seed's best


def goemotions() -> tuple[Rows, Rows]:
    """The comments that have just one emotion, among five."""
    names = (DATA / "goemotions/labels.txt").read_text().split()
    wanted = {str(names.index(name)): name for name in _EMOTIONS}

    def read(split: str) -> Rows:
        lines = (DATA / f"goemotions/{split}.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
        cells = (line.split("\t") for line in lines)
        return [{"text": text, "label": wanted[label]} for text, label, _ in cells if label in wanted]

    return read("train"), read("dev")


def intents(name: str, split: str) -> Rows:
    if name == "clinc150":
        pairs = json.loads((DATA / "clinc150/data_small.json").read_text())[split]
    else:
        with open(DATA / f"banking77/{split}.csv", newline="") as file:
            _, *pairs = csv.reader(file)
    return [{"text": text, "label": label} for text, label in pairs]


def banking77() -> tuple[Rows, Rows]:
    return intents("banking77", "train"), intents("banking77", "test")


def clinc150() -> tuple[Rows, Rows]:
    return intents("clinc150", "train"), intents("clinc150", "test")


def sts_b() -> tuple[Rows, Rows]:
    training, test = (
        tasks.read_tsv(DATA / f"glue/STS-B/{x}.tsv", text=7, text_pair=8, label=9) for x in ("train", "dev")
    )
    return training, test[::3]


def short_chinese_reviews() -> tuple[Rows, Rows]:
    training, test = ([row for row in rows if len(row["text"]) <= 80] for rows in tasks.chnsenticorp())
    return training, test


def squad() -> tuple[Rows, Rows]:
    """Answerable questions on short passages, split by article."""
    paragraphs = tasks.read_paragraphs(DATA / "squad2/dev-v2.0.json")
    tested = sorted({paragraph["title"] for paragraph in paragraphs})[::5]
    training = tasks.questions([x for x in paragraphs if x["title"] not in tested], 620)
    return training, tasks.questions([x for x in paragraphs if x["title"] in tested], 620)


SETS = {
    # The rules were chosen on these.
    "sst-2-16": Benchmark("classification", ENGLISH, tasks.sst_2, 16, **_TRAINER),
    "sst-2-200": Benchmark("classification", ENGLISH, tasks.sst_2, 200, **_TRAINER),
    "goemotions-40": Benchmark("classification", ENGLISH, goemotions, 40, **_TRAINER),
    "sst-2-2000": Benchmark("classification", ENGLISH, tasks.sst_2, 2000, **_TRAINER),
    "wnut-17": Benchmark("tagging", ENGLISH, tasks.wnut_17, 1000, **_TRAINER),
    "mrpc": Benchmark("classification", ENGLISH, tasks.mrpc, 500, **_TRAINER),
    "sts-b": Benchmark("regression", ENGLISH, sts_b, 500, **_TRAINER),
    "banking77-385": Benchmark("classification", ENGLISH, banking77, 385, **_TRAINER),
    "banking77-1540": Benchmark("classification", ENGLISH, banking77, 1540, **_TRAINER),
    # These played no part in that, though the first has the same test rows as goemotions-40.
    "goemotions-320": Benchmark("classification", ENGLISH, goemotions, 320, **_TRAINER),
    "clinc150-750": Benchmark("classification", ENGLISH, clinc150, 750, **_TRAINER),
    "clinc150-3000": Benchmark("classification", ENGLISH, clinc150, 3000, **_TRAINER),
    "chnsenticorp": Benchmark("classification", MULTILINGUAL, short_chinese_reviews, 200, **_TRAINER),
    "squad": Benchmark("question_answering", ENGLISH, squad, 120, **_TRAINER),
}
_INTENTS = ("banking77-385", "banking77-1540", "clinc150-750", "clinc150-3000")
_FEW_LABELS = ("sst-2-16", "sst-2-200", "goemotions-40", "goemotions-320", *_INTENTS)


def rows_of(name: str, seed: int) -> tuple[Rows, Rows]:
    """With few labels, each class has as many."""
    benchmark = SETS[name]
    if name not in _FEW_LABELS:
        return benchmark.rows(seed)
    training, test = benchmark.read()
    labels = sorted({row["label"] for row in training})
    rng = random.Random(seed)
    by_label = ([row for row in training if row["label"] == label] for label in labels)
    return [row for rows in by_label for row in rng.sample(rows, benchmark.training_rows // len(labels))], test


def ours(benchmark: Benchmark, training: Rows, test: Rows, seed: int, side: str = "ours", **given: Any) -> list[Any]:
    import xlnet_tf
    from benchmarks.encoders import converted

    given |= {"task_type": benchmark.task_type, "init_checkpoint": benchmark.encoder, "seed": seed, "verbose": False}
    if side in _SWEEP:
        given["learning_rate"] = converted.planned_settings(training, **given)["learning_rate"] * _SWEEP[side]
    if side == "lora":
        given["lora_rank"] = 8
    if side == "float32":
        given["precision"] = "float32"
    return converted.predict(xlnet_tf.fine_tune(training, **given), test)


@functools.cache
def _source_encoder(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name)


def frozen(benchmark: Benchmark, training: Rows, test: Rows) -> list[Any]:
    """scikit-learn's logistic regression on the source encoder's vectors, with C chosen by cross-validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    encoder = _source_encoder(benchmark.encoder)
    known, new = (encoder.encode([row["text"] for row in rows]) for rows in (training, test))
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [0.1, 1, 10, 100, 1000]}, cv=5)
    return search.fit(known, [row["label"] for row in training]).predict(new).tolist()


def setfit(benchmark: Benchmark, training: Rows, test: Rows, seed: int) -> list[Any]:
    import datasets
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(benchmark.encoder)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, seed=seed, show_progress_bar=False, report_to="none")
        Trainer(model, arguments, datasets.Dataset.from_list(training)).train()
    return list(map(str, model.predict([row["text"] for row in test])))


def one(name: str, side: str, seed: str) -> None:
    benchmark = SETS[name]
    training, test = rows_of(name, int(seed))
    if side == "tuned":
        best = max(["ours", *_SWEEP], key=lambda rate: GRID.stored(name, rate, SEEDS[0]))
        if best == "ours" or int(seed) == SEEDS[0]:
            return GRID.store(name, side, seed, GRID.stored(name, best, seed))
        predicted = ours(benchmark, training, test, int(seed), best)
    elif side == "tf-idf":
        predicted = tasks.tf_idf(benchmark, training, test)
    elif side == "frozen":
        predicted = frozen(benchmark, training, test)
    elif side == "setfit":
        predicted = setfit(benchmark, training, test, int(seed))
    elif side == "trainer":
        from benchmarks.encoders import source

        predicted = source.fine_tune_and_predict(benchmark, training, test, int(seed))
    else:
        predicted = ours(benchmark, training, test, int(seed), side)
    GRID.store(name, side, seed, tasks.score(benchmark.task_type, predicted, test))


def _sides(name: str) -> list[str]:
    if name in _INTENTS:
        return ["ours", "tf-idf", "frozen"]
    sides = ["ours", "trainer", *_SWEEP, "tuned"]
    if name.startswith(("sst-2", "goemotions", "chnsenticorp")):
        sides += ["tf-idf", "frozen"]
    if SETS[name].training_rows <= 40:  # its default trains on every pair of rows
        sides.append("setfit")
    if name in ("sst-2-2000", "goemotions-320", "sts-b"):  # beside the default, on a CPU with bfloat16
        sides.append("float32")
    return [*sides, "lora"] if name == "sst-2-2000" else sides


GRID = Grid("benchmarks.defaults", ((name, side) for name in SETS for side in _sides(name)), with_one_seed=_SWEEP)

if __name__ == "__main__":
    commands = {"one": one, "train": GRID.train, "report": GRID.report}
    if sys.argv[1:2] not in [[name] for name in commands]:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
