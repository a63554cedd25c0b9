"""SST-2's sentences, which several benchmarks train on."""

import csv
import random
from pathlib import Path

from benchmarks.workloads import SST_2

Rows = list[tuple[str, str]]  # a sentence and its label


def read_split(split: str) -> Rows:
    lines = (SST_2 / f"{split}.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return [(text.strip(), label) for text, label in (line.split("\t") for line in lines)]


def whole_sentences(rows: Rows) -> Rows:
    """Most of SST-2's rows are phrases of other rows. A sentence ends like one, and is the end of no other row."""
    tails = {" ".join(words[n:]) for words in (text.split() for text, _ in rows) for n in range(1, len(words))}
    return [(text, label) for text, label in dict(rows).items() if text[-1] in ".!?" and text not in tails]


def training_sentences(count: int) -> Rows:
    """A larger count adds to the rows of a smaller one."""
    sentences = whole_sentences(read_split("train"))
    random.Random(0).shuffle(sentences)
    return sentences[:count]


def write_rows(path: Path, rows: Rows) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def write_splits(folder: Path) -> tuple[Path, Path]:
    return write_rows(folder / "train.csv", training_sentences(2000)), write_rows(folder / "dev.csv", read_split("dev"))
