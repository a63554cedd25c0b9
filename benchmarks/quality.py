"""What calibration, explanations, label errors, 8 bits, distillation and Muon give.

    python -m benchmarks.quality CHECK...

All but `muon` start from a converted MiniLM, with the default settings.
Trained models are kept in runs/quality, so a second run resumes.
Needs XLNET_TF_TEST_DATA for the public data.
"""

import csv
import random
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import xlnet_tf
from benchmarks.grid import SEEDS
from benchmarks.sentiment import Rows, read_split, training_sentences
from benchmarks.workloads import BOOKS, ENGLISH, VOCABULARY

FOLDER = Path("runs/quality")
LABELLED = 2000
# The settings at which the 2019 code was run.
PRETRAINING = {"n_layer": 4, "d_model": 128, "n_head": 4, "d_head": 32, "d_inner": 512, "ff_activation": "gelu"}
PRETRAINING |= {"untie_r": True, "seq_len": 64, "reuse_len": 32, "mem_len": 48, "perm_size": 32, "num_predict": 11}
PRETRAINING |= {"span_unit": "piece", "train_batch_size": 32, "learning_rate": 1e-3, "warmup_steps": 200}
PRETRAINING |= {"train_steps": 2000, "text_layout": "sentences", "spiece_model_file": VOCABULARY}


def table(rows: Rows) -> dict[str, list[str]]:
    return {"text": [text for text, _ in rows], "label": [label for _, label in rows]}


def trained(name: str, train: Any, **settings: Any) -> xlnet_tf.Model:
    if (FOLDER / name / "model").exists():
        return xlnet_tf.load(FOLDER / name)
    return xlnet_tf.fine_tune(train, model_dir=FOLDER / name, save_steps=0, verbose=False, **settings)


def pretrained(name: str, **changes: Any) -> xlnet_tf.Model:
    if (FOLDER / name / "eval_results.json").exists():
        return xlnet_tf.load(FOLDER / name)
    return xlnet_tf.pretrain(BOOKS, model_dir=FOLDER / name, **PRETRAINING | changes)


def sentiment() -> xlnet_tf.Model:
    return trained("sst-2", table(training_sentences(LABELLED)), init_checkpoint=ENGLISH)


def dev_accuracy(model: xlnet_tf.Model) -> float:
    return 100 * model.evaluate(table(read_split("dev")))["eval_accuracy"]


def calibration_error(probabilities: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(probabilities * 10, 9).astype(int)
    return np.abs(np.bincount(bins, right - probabilities)).sum() / len(right)


def confidence() -> None:
    """Each half of dev is predicted with the temperature and the threshold of the other half."""
    model, dev = sentiment(), read_split("dev")
    found = model.predict(table(dev)["text"])
    before = calibration_error(found["probabilities"].max(axis=1), found["label"] == table(dev)["label"])
    print(f"accuracy {dev_accuracy(model):.1f}; calibration error {before:.3f} as trained")
    for seed in SEEDS:
        rows, parts = random.Random(seed).sample(dev, len(dev)), []
        for fitted, unseen in ((rows[::2], rows[1::2]), (rows[1::2], rows[::2])):
            fitting = {"do_train": False, "calibrate": True, "target_precision": 0.9, "verbose": False}
            found = xlnet_tf.fine_tune(None, table(fitted), init_checkpoint=model, **fitting).predict(table(unseen))
            parts.append(
                (found["probabilities"].max(axis=1), found["label"] == table(unseen)["label"], found["confident"])
            )
        probabilities, right, confident = map(np.concatenate, zip(*parts, strict=True))
        error = calibration_error(probabilities, right)
        print(f"split {seed}: error {error:.3f}; precision {right[confident].mean():.3f} on {confident.mean():.0%}")


def explanations() -> None:
    """The fall in the predicted class's probability when a fifth of the words is deleted."""
    model, rng = sentiment(), np.random.default_rng(0)
    explained = model.explain(table(read_split("dev")[::5])["text"])
    classes = [model.labels.index(x.label) for x in explained]
    for name in ("top", "random"):
        texts = []
        for x in explained:
            order = np.argsort(x.scores)[::-1] if name == "top" else rng.permutation(len(x.words))
            characters = list(x.text)
            for start, end in (x.offsets[n] for n in order[: max(1, round(len(x.words) / 5))]):
                characters[start:end] = [""] * (end - start)
            texts.append("".join(characters))
        after = model.predict(texts)["probabilities"][np.arange(len(texts)), classes]
        print(f"deleting {name} words: {np.mean([x.prediction for x in explained] - after):.3f}")


def label_errors() -> None:
    rows = training_sentences(1000)
    flipped = set(random.Random(0).sample(range(len(rows)), len(rows) // 20))
    noisy = [(text, str(1 - int(label)) if n in flipped else label) for n, (text, label) in enumerate(rows)]
    trained("flipped", table(noisy), init_checkpoint=ENGLISH, find_label_errors=True)
    with open(FOLDER / "flipped/label_errors.csv", encoding="utf-8-sig", newline="") as file:
        ranked = [int(row["row"]) for row in csv.DictReader(file)]
    for top in (len(flipped), 3 * len(flipped)):
        print(f"the first {top} rows hold {len(flipped.intersection(ranked[:top]))} of the {len(flipped)} flipped ones")


def int8() -> None:
    model = sentiment()
    with tempfile.TemporaryDirectory() as folder:
        for form in ("litert", "onnx"):
            version = Path(
                model.export(f"{folder}/{form}", format=form, precision="int8", eval=table(read_split("dev")))
            )
            before, after = (100 * model.results[key] for key in ("eval_accuracy", "export_eval_accuracy"))
            megabytes = next(version.glob(f"model.{'onnx' if form == 'onnx' else 'tflite'}")).stat().st_size / 1e6
            print(f"{form}: {before:.2f} in float32, {after:.2f} in int8, {megabytes:.0f} MB")
        predictor = runpy.run_path(version / "predict.py")["Predictor"](version)
    texts = table(read_split("train"))["text"]
    differ = sum(predictor.tokenize(x) != ids for x, ids in zip(texts, model.tokenizer.encode(texts), strict=True))
    print(f"predict.py gives other ids for {differ} of {len(texts):,} texts")


def distillation() -> None:
    """Each student has two of the six layers."""
    sentences = training_sentences(2 * LABELLED)
    labelled = table(sentences[:LABELLED])
    unlabelled = table(sentences[LABELLED:])["text"]
    alone = trained("alone", labelled, init_checkpoint=ENGLISH, keep_layers=2)
    taught = trained("taught", labelled, teacher=sentiment(), keep_layers=2, unlabelled_file=unlabelled)
    print(
        f"teacher {dev_accuracy(sentiment()):.1f}; alone {dev_accuracy(alone):.1f}; taught {dev_accuracy(taught):.1f}"
    )


def muon() -> None:
    """Muon gets 60% of the steps, each of which takes a little longer."""
    changes = {"model_size": "mini", "dropout": 0, "dropatt": 0, "train_steps": 1200, "warmup_steps": 100}
    for name, settings in (("adamw", {}), ("muon", changes | {"optimizer": "muon", "learning_rate": 3e-3})):
        print(f"{name}: held-out loss {pretrained(name, **settings).results['eval_loss']:.3f}")


CHECKS = {x.__name__: x for x in (confidence, explanations, label_errors, int8, distillation, muon)}

if __name__ == "__main__":
    if not (sys.argv[1:] and set(sys.argv[1:]) <= CHECKS.keys() and VOCABULARY.exists()):
        sys.exit(f"{__doc__}\nThe checks: {', '.join(CHECKS)}.")
    for chosen in sys.argv[1:]:
        CHECKS[chosen]()
