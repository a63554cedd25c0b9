"""How near a converted encoder comes to its source, and what converting costs.

    python -m benchmarks.encoders ids | step | report
    python -m benchmarks.encoders cost | agreement ENCODER
    python -m benchmarks.encoders train [TASK...]

`train` runs each side and seed in a process of its own, and keeps each score in runs/encoders, so it resumes. Several
may run at once. `report` prints the scores. Needs XLNET_TF_TEST_DATA and the `bench` extra.
"""

import importlib
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.encoders.tasks import (
    BENCHMARKS,
    ENGLISH,
    MULTILINGUAL,
    read_paragraphs,
    read_tsv,
    score,
    tf_idf,
)
from benchmarks.grid import Grid
from benchmarks.workloads import DATA, REVIEWS


def _xquad_texts(language: str) -> list[str]:
    paragraphs = read_paragraphs(DATA / f"xquad/xquad.{language}.json")
    return [text for x in paragraphs for text in (x["context"], *(question["question"] for question in x["qas"]))]


def ids() -> None:
    """A word counts if the same ids stand at its place in the text. In Chinese, each token is a word."""
    from xlnet_tf import startup

    startup.import_tensorflow()
    import difflib

    import transformers

    from xlnet_tf.weights import hub
    from xlnet_tf.weights.bert.vocabulary import FILES, VocabularyFiles

    for name in (ENGLISH, MULTILINGUAL, "google-bert/bert-base-multilingual-cased"):
        theirs = transformers.AutoTokenizer.from_pretrained(name)
        ours = VocabularyFiles(os.path.dirname(hub.Repository(name).fetch(*FILES)), name).convert().tokenizer
        for language in ("en", "de", "zh"):
            texts = _xquad_texts(language)
            words = wrong = 0
            for text, found in zip(texts, ours.encode(texts), strict=True):
                wanted = theirs(text, add_special_tokens=False)
                word_of = list(range(len(wanted.input_ids))) if language == "zh" else wanted.word_ids()
                edits = difflib.SequenceMatcher(None, wanted.input_ids, found, autojunk=False).get_opcodes()
                changed = [range(start, max(stop, start + 1)) for kind, start, stop, *_ in edits if kind != "equal"]
                words += len(set(word_of))
                wrong += len({word_of[min(n, len(word_of) - 1)] for n in itertools.chain(*changed)})
            print(f"{name}, {language}: {1 - wrong / words:.2%} of {words:,} words")


def cost(name: str) -> None:
    """The whole command, into an empty cache unless XDG_CACHE_HOME names one. Download the encoder beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        hub_home = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        environment = {"XDG_CACHE_HOME": folder, "HF_HOME": hub_home} | os.environ
        command = [sys.executable, "-m", "xlnet_tf", "convert", f"--init_checkpoint={name}", f"--output_dir={folder}/x"]
        start = time.perf_counter()
        subprocess.run(command, env=environment, check=True)
        minutes = (time.perf_counter() - start) / 60
    print(f"{name}: {minutes:.1f} minutes, {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f} GB")


def agreement(name: str) -> None:
    """The cosine of the two mean embeddings; and again, less the mean over the texts."""
    import xlnet_tf

    model = xlnet_tf.load(name)
    from benchmarks.encoders import source

    reviews = (REVIEWS / "part0.txt").read_text(encoding="utf-8").split("\n")
    long = [review for review in reviews if len(review) > 2000][:100]
    long = [text for text, ids in zip(long, model.tokenizer.encode(long), strict=True) if len(ids) > 510]
    pieces = [model.tokenizer.tokenize_with_offsets([text]) for text in long]
    kinds = {
        "sentences": [row["text"] for row in read_tsv(DATA / "glue/STS-B/dev.tsv", text=7)[::5]],
        "512 tokens": [text[: int(x.ends[0][508])] for text, x in zip(long, pieces, strict=True)][:24],
    }
    if name == MULTILINGUAL:
        kinds |= {f"questions in {x}": [text for text in _xquad_texts(x) if len(text) < 80][::10] for x in ("de", "zh")}
    for kind, texts in kinds.items():
        vectors = [model.embed(texts, pooling="mean", normalize=False), source.mean_embeddings(name, texts, 512)]
        cosines = []
        for x, y in (vectors, [v - v.mean(axis=0) for v in vectors]):
            cosines.append(np.mean((x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)))
        print(f"{name}, {len(texts)} {kind}: {cosines[0]:.3f}, centred {cosines[1]:.3f}")


def step() -> None:
    from benchmarks.encoders import converted

    (large, slow), (small, fast) = converted.step_seconds().items()
    print(f"{slow:.2f} s with {large:,} rows and {fast:.2f} s with {small:,}: {slow / fast:.2f} times")


def one(task: str, side: str, seed: str) -> None:
    benchmark = BENCHMARKS[task]
    training, test = benchmark.rows(int(seed))
    if side == "tf-idf":
        predicted = tf_idf(benchmark, training, test)
    else:
        module = importlib.import_module(f"benchmarks.encoders.{side}")
        predicted = module.fine_tune_and_predict(benchmark, training, test, int(seed))
    GRID.store(task, side, seed, score(benchmark.task_type, predicted, test))


GRID = Grid(
    "benchmarks.encoders",
    [*itertools.product(BENCHMARKS, ("converted", "source")), ("sst-2", "tf-idf"), ("chnsenticorp", "tf-idf")],
)

if __name__ == "__main__":
    commands = {x.__name__: x for x in (ids, cost, agreement, step, one, GRID.train, GRID.report)}
    if sys.argv[1:2] not in [[name] for name in commands]:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
