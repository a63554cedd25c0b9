"""Does pretraining pay? Pretrains a mini model with each objective, and fine-tunes it on few labels.

    python -m benchmarks.evidence [--only=permutation,random] [FLAG...]

It prints a table of accuracies, and draws a plot. Any other flag goes to every training run.
Run it again to resume. It needs XLNET_TF_TEST_DATA, and about two hours on one core.
"""

import argparse
import csv
import functools
import json
import random
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.grid import SEEDS, spread
from benchmarks.sentiment import Rows, read_split, whole_sentences, write_rows
from benchmarks.workloads import BOOKS, REVIEWS, SST_2

OBJECTIVES = ("permutation", "causal", "masked")
STARTS = (*OBJECTIVES, "random")
RATES = (1e-4, 3e-4, 1e-3, 3e-3)
PENALTIES = (1, 10, 100)  # the baseline's C
STEPS, LABELLED, TUNING, EPOCHS = 5000, 2000, 1000, 5
ROWS, LENGTH, WARMUP, PRETRAINING_RATE = 32, 64, 30, 1e-3  # the first two are also what `mini` pretrains with


class Outcome(NamedTuple):
    setting: float  # the rate, or the baseline's C
    accuracies: list[float]  # on the dev set, in percent, for each seed


def command(name: str, *more: str, **flags: Any) -> None:
    given = [f"--{key}={value}" for key, value in flags.items()]
    if subprocess.run([sys.executable, "-m", "xlnet_tf", name, *given, *more]).returncode:
        sys.exit(f"xlnet-tf {name} failed.")


def accuracy(predicted: list[str], rows: Rows) -> float:
    return 100 * statistics.mean(found == label for found, (_, label) in zip(predicted, rows, strict=True))


class Experiment:
    """Each seed draws its own labelled sentences. Settings are chosen on other sentences, never on the dev set."""

    def __init__(self, folder: Path, steps: int, flags: list[str]) -> None:
        self.folder, self.steps, self.flags, self.corpus = folder, steps, flags, folder / "corpus"
        pool = whole_sentences(read_split("train"))
        random.Random(2019).shuffle(pool)
        self.tuning, self.dev = pool[:TUNING], read_split("dev")
        self.labelled = {seed: random.Random(seed).sample(pool[TUNING:], LABELLED) for seed in SEEDS}

    def prepare(self) -> None:
        if (self.corpus / "corpus.json").exists():
            return
        (reviews := self.folder / "reviews").mkdir(parents=True, exist_ok=True)
        for path in REVIEWS.iterdir():
            (reviews / path.name).write_bytes(path.read_bytes().replace(b"<br />", b" "))
        # Uncased, since SST-2 is.
        command("prepare", input_glob=f"{BOOKS},{reviews}", uncased=True, vocab_size=8000, save_dir=self.corpus)

    def pretrain(self, objective: str) -> Path:
        run = self.folder / objective / "pretrained"
        if not (run / "eval_results.json").exists():
            command(
                "pretrain",
                *self.flags,
                corpus_dir=self.corpus,
                model_size="mini",
                objective=objective,
                train_steps=self.steps,
                learning_rate=PRETRAINING_RATE,
                dropout=0,  # a run this short sees no text often enough to overfit
                dropatt=0,
                eval_steps=max(1, self.steps // 10),
                eval_batches=40,
                model_dir=run,
            )
        return run

    def fine_tune(self, start: str, rate: float, seed: int) -> tuple[float, float]:
        """The accuracy on the tuning sentences, and on the dev set."""
        run = self.folder / start / f"rate-{rate:g}-seed-{seed}"
        if not (run / "predictions.csv").exists():
            fresh = {"model_size": "mini", "spiece_model_file": self.corpus / "spiece.model", "uncased": True}
            command(
                "classify",
                "--do_train",
                "--do_predict",
                *self.flags,
                **fresh if start == "random" else {"init_checkpoint": self.pretrain(start)},
                train_file=write_rows(run / "labelled.csv", self.labelled[seed]),
                predict_file=write_rows(run / "unseen.csv", self.tuning + self.dev),
                summary_type="mean",
                max_seq_length=LENGTH,
                train_batch_size=ROWS,
                epochs=EPOCHS,
                learning_rate=rate,
                warmup_steps=WARMUP,
                seed=seed,
                model_dir=run,
            )
        with open(run / "predictions.csv", newline="", encoding="utf-8-sig") as file:
            return self.accuracies([row["prediction"] for row in csv.DictReader(file)])

    def baseline(self, penalty: float, seed: int) -> tuple[float, float]:
        model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=penalty, max_iter=1000))
        model.fit(*zip(*self.labelled[seed], strict=True))
        return self.accuracies(model.predict([text for text, _ in self.tuning + self.dev]).tolist())

    def accuracies(self, predicted: list[str]) -> tuple[float, float]:
        return accuracy(predicted[:TUNING], self.tuning), accuracy(predicted[TUNING:], self.dev)

    def outcome(self, start: str) -> Outcome:
        """The setting is chosen with the first seed, and then used for all."""

        @functools.cache
        def run(setting: float, seed: int) -> tuple[float, float]:
            return self.baseline(setting, seed) if start == "tf-idf" else self.fine_tune(start, setting, seed)

        best = max(PENALTIES if start == "tf-idf" else RATES, key=lambda setting: run(setting, SEEDS[0])[0])
        return Outcome(best, [run(best, seed)[1] for seed in SEEDS])

    def curve(self, objective: str) -> list[dict[str, float]]:
        lines = (self.pretrain(objective) / "eval_log.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]


def draw(path: Path, curves: dict[str, list[dict[str, float]]], outcomes: dict[str, Outcome]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "evidence"})
    colours = dict(zip(OBJECTIVES, ("C0", "C1", "C2"), strict=True))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, curve in curves.items():
        left.plot([x["step"] for x in curve], [x["eval_loss"] for x in curve], color=colours[name], label=name)
    left.set(xlabel="Pretraining step", ylabel="Held-out loss, on its own targets")
    left.legend(frameon=False)
    for n, (name, (_, found)) in enumerate(outcomes.items()):
        right.plot([n] * len(found), found, "o", color=colours.get(name, "grey"), alpha=0.6)
        right.hlines(statistics.mean(found), n - 0.25, n + 0.25, color=colours.get(name, "grey"))
    right.set_xticks(range(len(outcomes)), list(outcomes))
    right.set(xlabel="Each seed, and the mean", ylabel="SST-2 dev accuracy, %")
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--output_dir", type=Path, default="runs/evidence")
    parser.add_argument("--steps", type=int, default=STEPS, help="of pretraining, for each objective")
    parser.add_argument("--only", type=lambda names: names.split(","), default=STARTS, help=",".join(STARTS))
    options, flags = parser.parse_known_args()
    if not set(options.only) <= set(STARTS):
        parser.error(f"--only takes some of {','.join(STARTS)}")
    if missing := [str(path) for path in (BOOKS, REVIEWS, SST_2) if not path.is_dir()]:
        parser.error(f"XLNET_TF_TEST_DATA must lead to {', '.join(missing)}")

    experiment = Experiment(options.output_dir, options.steps, flags)
    experiment.prepare()
    outcomes = {start: experiment.outcome(start) for start in (*options.only, "tf-idf")}
    print("\n| Start | Rate, or C | Dev accuracy, % | Each seed |\n|---|---|---|---|")
    for name, (setting, found) in outcomes.items():
        each = ", ".join(f"{x:.1f}" for x in found)
        print(f"| {name} | {setting:g} | {spread(found)} | {each} |")
    if curves := {name: experiment.curve(name) for name in outcomes if name in OBJECTIVES}:
        draw(plot := options.output_dir / "evidence.svg", curves, outcomes)
        print(f"\nThe plot is {plot}.")


if __name__ == "__main__":
    main()
