"""Reading long texts whole, beside cutting them. All of it starts from MiniLM.

    python -m benchmarks.long_documents train [SET...] [SIDE...]
    python -m benchmarks.long_documents report
    python -m benchmarks.long_documents frozen    # a linear model of the untrained states, for each way to read
    python -m benchmarks.long_documents cost      # a training run's speed and peak memory
    python -m benchmarks.long_documents search    # finding XQuAD's articles by its questions

Needs XLNET_TF_TEST_DATA and the `bench` extra.
"""

import contextlib
import csv
import resource
import subprocess
import sys
import time
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.encoders import tasks
from benchmarks.encoders.tasks import ENGLISH, Benchmark, Rows
from benchmarks.grid import Grid
from benchmarks.workloads import DATA


def polarity() -> tuple[Rows, Rows]:
    training, test = (
        list(csv.DictReader((DATA / f"polarity/{x}.csv").read_text().splitlines(True))) for x in ("train", "test")
    )
    return training, test


def imdb() -> tuple[Rows, Rows]:
    def read(split: str) -> Rows:
        paths = (path for label in ("neg", "pos") for path in sorted((DATA / "aclImdb" / split / label).iterdir()))
        return [{"text": path.read_text(encoding="utf-8"), "label": path.parent.name} for path in paths]

    return read("train"), read("test")


_TRAINER = {"epochs": 3, "learning_rate": 5e-5, "max_length": 512, "batch": 8, "warm_up": 0.0}  # its defaults
SETS = {  # each trains on its first rows
    "polarity-400": Benchmark("classification", ENGLISH, polarity, 400, **_TRAINER),
    "polarity-1600": Benchmark("classification", ENGLISH, polarity, 1600, **_TRAINER),
    "imdb": Benchmark("classification", ENGLISH, imdb, 400, **_TRAINER),
}
GIVEN: dict[str, dict[str, Any]] = {
    "ours": {},
    "no-memory": {},
    "head": {"long_documents": False},
    "tail": {"keep": "tail"},
    "both": {"keep": "both"},
}


def without_memory() -> Any:
    """While this patch holds, each segment is read alone."""
    import xlnet_tf

    xlnet_tf.fine_tune  # noqa: B018  (which imports TensorFlow quietly)
    import tensorflow as tf

    from xlnet_tf.tasks import documents

    trimmed = documents._without_waste

    def emptied(*arguments: Any) -> Any:
        lanes = trimmed(*arguments)
        return lanes._replace(memory=tf.nest.map_structure(lambda x: x[:, :0], lanes.memory))

    return mock.patch.object(documents, "_without_waste", emptied)


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def ours(training: Rows, test: Rows, seed: int, side: str) -> list[Any]:
    import xlnet_tf

    with without_memory() if side == "no-memory" else contextlib.nullcontext():
        model = xlnet_tf.fine_tune(training, init_checkpoint=ENGLISH, seed=seed, verbose=False, **GIVEN[side])
        speed = np.median([line["tokens_per_second"] for line in model.history])
        print(f"{side}: {speed:,.0f} tokens/s, and a peak of {peak_gigabytes():.1f} GB", flush=True)
        return model.predict([row["text"] for row in test])["label"].tolist()


def tf_idf(training: Rows, test: Rows) -> list[Any]:
    """With the logarithm of each count, which is worth several points on long texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2), LinearSVC())
    model.fit([row["text"] for row in training], [row["label"] for row in training])
    return model.predict([row["text"] for row in test]).tolist()


def one(name: str, side: str, seed: str) -> None:
    benchmark = SETS[name]
    training, test = benchmark.read()
    training = training[: benchmark.training_rows]
    if side == "tf-idf":
        predicted = tf_idf(training, test)
    elif side == "trainer":
        import torch

        from benchmarks.encoders import source

        with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):  # a cache would hold the first weights
            predicted = source.fine_tune_and_predict(benchmark, training, test, int(seed))
    else:
        predicted = ours(training, test, int(seed), side)
    GRID.store(name, side, seed, tasks.score("classification", predicted, test))


def frozen() -> None:
    """The score of the linear start, which is cheap enough to try many ways of reading."""
    import xlnet_tf

    training, test = polarity()
    ways = [(64, "mean", True), (128, "mean", True), (128, "mean", False), (128, "max", True), (256, "mean", True)]
    from sklearn.linear_model import LogisticRegression  # slow to import
    from sklearn.model_selection import cross_val_score
    from sklearn.preprocessing import normalize

    rows = training[:400] + test
    labels = [row["label"] for row in rows]
    model = xlnet_tf.load(ENGLISH, precision="mixed_bfloat16")
    from xlnet_tf.api.evaluating import local_evaluator
    from xlnet_tf.config import TableOptions
    from xlnet_tf.data.readers.columns import Wanted
    from xlnet_tf.data.readers.memory import as_input
    from xlnet_tf.data.readers.records import read_records
    from xlnet_tf.tasks.labelling.classification import Classification
    from xlnet_tf.training.evaluator import Evaluator

    records = read_records(as_input("rows", rows), TableOptions(), Wanted(True))
    for length, pooling, has_memory in ways:
        reading = {"max_seq_length": length, "long_documents": True, "segment_pooling": pooling}
        settings = Classification.Settings(
            labels=tuple(set(labels)), summary_type="mean", use_summ_proj=False, **reading
        )
        task = Classification(model.config, model.tokenizer, settings, precision="mixed_bfloat16")
        task.backbone = model.backbone
        examples = task.prepare(records).examples
        with contextlib.nullcontext() if has_memory else without_memory():
            began = time.perf_counter()
            states = Evaluator(task, local_evaluator(task, 32).devices, 32, function=task.embedding).outputs(examples)
        speed = examples.lengths.sum() / (time.perf_counter() - began)
        features = normalize(states["embedding"] - states["embedding"].mean(axis=0))
        accuracy = cross_val_score(LogisticRegression(), features, labels, cv=10).mean()
        print(f"{length}, {pooling}, memory {has_memory}: {accuracy:.1%} at {speed:,.0f} tokens/s", flush=True)


def _training_cost(kind: str) -> None:
    import xlnet_tf

    rows = polarity()[0][:32]
    if kind == "longer":
        rows = [row | {"text": row["text"] * 10} for row in rows[:16]]
    elif kind != "whole":
        rows = polarity()[0][:128]
    given = {"max_seq_length": int(kind)} if kind.isdigit() else {}
    steps = {"longer": 2, "128": 16}.get(kind, 4)
    model = xlnet_tf.fine_tune(rows, init_checkpoint=ENGLISH, train_steps=steps, log_steps=1, verbose=False, **given)
    speed = np.median([line["tokens_per_second"] for line in model.history[1:]])
    print(f"{kind}: {speed:,.0f} tokens/s, and a peak of {peak_gigabytes():.2f} GB", flush=True)


def cost(*kinds: str) -> None:
    """Reviews cut to one segment and to 512 tokens, whole, and ten times as long. Each has a process of its own."""
    if kinds:
        return _training_cost(*kinds)
    for kind in ("128", "512", "whole", "longer"):
        subprocess.run([sys.executable, "-m", "benchmarks.long_documents", "cost", kind], check=True)


def search() -> None:
    import xlnet_tf

    paragraphs = tasks.read_paragraphs(DATA / "xquad/xquad.en.json")
    titles = sorted({paragraph["title"] for paragraph in paragraphs})
    articles = [" ".join(x["context"] for x in paragraphs if x["title"] == title) for title in titles]
    questions = [(x["question"], titles.index(p["title"])) for p in paragraphs for x in p["qas"]]
    embedders = {"embed": xlnet_tf.load(ENGLISH).embed}
    from sentence_transformers import SentenceTransformer
    from sklearn.metrics.pairwise import cosine_similarity

    embedders["sentence-transformers"] = SentenceTransformer(ENGLISH).encode
    for name, embed in embedders.items():
        found = cosine_similarity(embed([text for text, _ in questions]), embed(articles)).argmax(axis=1)
        print(f"{name}: {np.mean(found == [article for _, article in questions]):.1%}", flush=True)


GRID = Grid("benchmarks.long_documents", ((name, side) for name in SETS for side in (*GIVEN, "trainer", "tf-idf")))

if __name__ == "__main__":
    commands = {"train": GRID.train, "report": GRID.report} | {x.__name__: x for x in (one, frozen, cost, search)}
    if sys.argv[1:2] not in [[name] for name in commands]:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
