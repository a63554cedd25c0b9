"""The fine-tuning tasks: the rows, the settings and the score, which both sides share."""

import json
import random
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.sentiment import read_split, whole_sentences
from benchmarks.workloads import DATA, ENGLISH

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BASE = "google-bert/bert-base-cased"
BATCH = 16

Rows = list[dict[str, Any]]


class Benchmark(NamedTuple):
    task_type: str
    encoder: str
    read: Callable[[], tuple[Rows, Rows]]  # all that may be trained on, and the test rows
    training_rows: int  # each seed draws its own
    epochs: int
    learning_rate: float
    max_length: int
    batch: int = BATCH
    warm_up: float = 0.1  # of the steps

    def rows(self, seed: int) -> tuple[Rows, Rows]:
        training, test = self.read()
        return random.Random(seed).sample(training, self.training_rows), test

    @property
    def steps(self) -> int:
        return self.epochs * -(-self.training_rows // self.batch)


def read_tsv(path: Path, **columns: int) -> Rows:
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")[1:]
    return [{name: line.split("\t")[n] for name, n in columns.items()} for line in lines]


def read_paragraphs(path: Path) -> list[dict[str, Any]]:
    articles = json.loads(path.read_text(encoding="utf-8"))["data"]
    return [paragraph | {"title": article["title"]} for article in articles for paragraph in article["paragraphs"]]


def sst_2() -> tuple[Rows, Rows]:
    splits = (whole_sentences(read_split("train")), read_split("dev"))
    training, test = ([{"text": text, "label": label} for text, label in rows] for rows in splits)
    return training, test


def mrpc() -> tuple[Rows, Rows]:
    training, test = (read_tsv(DATA / f"glue/MRPC/{x}.tsv", label=0, text=3, text_pair=4) for x in ("train", "dev"))
    return training, test


def chnsenticorp() -> tuple[Rows, Rows]:
    training, test = (read_tsv(DATA / f"chnsenticorp/{x}.tsv", label=0, text=1) for x in ("train", "dev"))
    return training, test


def wnut_17() -> tuple[Rows, Rows]:
    def read(name: str) -> Rows:
        lines = [line.split() for line in (DATA / "wnut17" / name).read_text(encoding="utf-8").split("\n")]
        rows: Rows = [{"tokens": [], "tags": []}]
        for cells in lines:
            if len(cells) == 2:
                rows[-1]["tokens"].append(cells[0])
                rows[-1]["tags"].append(cells[1])
            elif rows[-1]["tokens"]:
                rows.append({"tokens": [], "tags": []})
        return [row for row in rows if row["tokens"]]

    return read("wnut17train.conll"), read("emerging.dev.conll")


def questions(paragraphs: list[dict[str, Any]], most_characters: int) -> Rows:
    return [
        {"id": x["id"], "question": x["question"], "context": paragraph["context"], "answers": x["answers"][:1]}
        for paragraph in paragraphs
        for x in paragraph["qas"]
        if x["answers"] and len(paragraph["context"]) <= most_characters
    ]


def xquad() -> tuple[Rows, Rows]:
    """English questions from SQuAD, and German ones about other articles. Short passages keep it quick."""

    english = read_paragraphs(DATA / "squad2/dev-v2.0.json")
    trained_on = {paragraph["title"] for paragraph in english}
    german = [x for x in read_paragraphs(DATA / "xquad/xquad.de.json") if x["title"] not in trained_on]
    return questions(english, 620), questions(german, 750)


BENCHMARKS = {
    "sst-2": Benchmark("classification", ENGLISH, sst_2, 2000, 2, 1e-4, 128),
    "mrpc": Benchmark("classification", ENGLISH, mrpc, 1000, 2, 1e-4, 128),
    "wnut-17": Benchmark("tagging", ENGLISH, wnut_17, 2000, 2, 2e-4, 128, batch=8),
    "chnsenticorp": Benchmark("classification", MULTILINGUAL, chnsenticorp, 800, 1, 7e-5, 128),
    "xquad": Benchmark("question_answering", MULTILINGUAL, xquad, 800, 1, 8e-5, 320, batch=4),
}


def _entities(tags: list[list[str]]) -> set[tuple[int, int, int, str]]:
    """As conlleval reads them: an I- tag that continues nothing begins an entity."""
    entities = set()
    for n, row in enumerate(tags):
        start = 0
        for end in range(1, len(row) + 1):
            if end == len(row) or row[end] != f"I-{row[start][2:]}":
                if row[start] != "O":
                    entities.add((n, start, end, row[start][2:]))
                start = end
    return entities


def _answer_f1(answer: str, truth: str) -> float:
    def words(text: str) -> list[str]:
        return "".join(x for x in text.lower() if x.isalnum() or x.isspace()).split()

    left = words(truth)
    for word in words(answer):
        if word in left:
            left.remove(word)
    return 2 * (len(words(truth)) - len(left)) / max(len(words(answer)) + len(words(truth)), 1)


def score(task_type: str, predicted: list[Any], test: Rows) -> float:
    """Accuracy, Pearson's r, entity F1 or answer F1, in percent."""
    pairs = list(zip(predicted, test, strict=True))
    if task_type == "classification":
        return 100 * statistics.mean(label == row["label"] for label, row in pairs)
    if task_type == "regression":
        return 100 * statistics.correlation(predicted, [float(row["label"]) for row in test])
    if task_type == "tagging":
        ours, truth = _entities(predicted), _entities([row["tags"] for row in test])
        return 200 * len(ours & truth) / (len(ours) + len(truth))
    return 100 * statistics.mean(_answer_f1(answer, row["answers"][0]["text"]) for answer, row in pairs)


def tf_idf(benchmark: Benchmark, training: Rows, test: Rows) -> list[Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    analyzer = "char" if benchmark.encoder == MULTILINGUAL else "word"
    model = make_pipeline(
        TfidfVectorizer(analyzer=analyzer, ngram_range=(1, 2)), LogisticRegression(C=10, max_iter=1000)
    )
    model.fit([row["text"] for row in training], [row["label"] for row in training])
    return model.predict([row["text"] for row in test]).tolist()
