"""What calibration, explanations, label errors, 8 bits, distillation, Muon and LoRA give, on small models.

    python -m benchmarks.quality CHECK...

The figures in docs/results.md come from here. Trained models are kept in runs/quality, so a second run resumes.
Needs XLNET_TF_TEST_DATA for the public data.
"""

import csv
import json
import random
import runpy
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import xlnet_tf
from benchmarks.evidence import SEEDS, Rows, read_split, spread, whole_sentences
from benchmarks.workloads import BOOKS, DATA, SST_2, VOCABULARY

FOLDER = Path("runs/quality")
CHINESE = DATA / "chnsenticorp"
TINY = {"model_size": "tiny", "spiece_model_file": VOCABULARY, "train_steps": 2500}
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
    return trained("sst-2", SST_2 / "train.tsv", **TINY)


def dev_accuracy(model: xlnet_tf.Model) -> float:
    return 100 * model.evaluate(table(read_split("dev")))["eval_accuracy"]


def few_sentences(seed: int) -> Rows:
    return random.Random(seed).sample(whole_sentences(read_split("train")), 2000)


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
    explained = model.explain(table(read_split("dev"))["text"])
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
    rows = read_split("train")
    flipped = set(random.Random(0).sample(range(len(rows)), len(rows) // 20))
    noisy = [(text, str(1 - int(label)) if n in flipped else label) for n, (text, label) in enumerate(rows)]
    trained("flipped", table(noisy), **TINY, find_label_errors=True)
    with open(FOLDER / "flipped/label_errors.csv", encoding="utf-8-sig", newline="") as file:
        ranked = [int(row["row"]) for row in csv.DictReader(file)]
    print(f"flipped among the top 5%: {len(flipped.intersection(ranked[: len(flipped)])) / len(flipped):.1%}")


def new_label() -> None:
    """A third class, of lines from novels, is added to the model of two."""
    lines = [x for path in sorted(BOOKS.glob("*.md")) for x in path.read_text().splitlines() if 40 < len(x) < 200]
    novels = [(line, "novel") for line in random.Random(0).sample(lines, 1200)]
    for steps, rate in ((1, 0), (100, 5e-4)):
        settings = {"train_steps": steps, "learning_rate": rate, "train_batch_size": 32, "verbose": False}
        model = xlnet_tf.fine_tune(table(few_sentences(0) + novels[200:]), init_checkpoint=sentiment(), **settings)
        new = model.evaluate(table(novels[:200]))["eval_accuracy"]
        print(f"{steps} steps at rate {rate}: {dev_accuracy(model):.1f} on dev, {100 * new:.1f} on the new class")


def entities() -> None:
    folder = DATA / "wnut17"
    settings = {"model_size": "tiny", "learning_rate": 3e-3, "vocab_size": 4000, "epochs": 20}
    for seed in SEEDS[:2]:
        trained(f"wnut-{seed}", folder / "wnut17train.conll", **settings, seed=seed)
        for valid in (False, True):
            model = xlnet_tf.load(FOLDER / f"wnut-{seed}", valid_tags_only=valid)
            dev, test = (
                model.evaluate(folder / x)["eval_f1"] for x in ("emerging.dev.conll", "emerging.test.annotated")
            )
            print(f"seed {seed}, {'Viterbi' if valid else 'each word apart'}: F1 {dev:.3f} on dev, {test:.3f} on test")


def int8() -> None:
    chinese = trained("chinese", CHINESE / "train.tsv", model_size="tiny", summary_type="mean", epochs=3)
    for model, data, column in ((sentiment(), SST_2, 0), (chinese, CHINESE, 1)):
        with tempfile.TemporaryDirectory() as folder:
            for form in ("litert", "onnx"):
                version = Path(model.export(f"{folder}/{form}", format=form, precision="int8", eval=data / "dev.tsv"))
                before, after = (100 * model.results[key] for key in ("eval_accuracy", "export_eval_accuracy"))
                print(f"{data.name}, {form}: {before:.2f} in float32, {after:.2f} in int8")
            predictor = runpy.run_path(version / "predict.py")["Predictor"](version)
        lines = (data / "train.tsv").read_text(encoding="utf-8").split("\n")[1:-1]
        texts = [line.split("\t")[column] for line in lines]
        differ = sum(predictor.tokenize(x) != ids for x, ids in zip(texts, model.tokenizer.encode(texts), strict=True))
        print(f"{data.name}: predict.py gives other ids for {differ} of {len(texts):,} texts")


def distillation() -> None:
    """The student has one layer, of half the teacher's width."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    shape = {"n_token": 32000, "n_layer": 1, "d_model": 32, "n_head": 1, "d_head": 32, "d_inner": 128}
    (config := FOLDER / "student.json").write_text(json.dumps(shape | {"ff_activation": "gelu", "untie_r": True}))
    student = {"model_config_path": config, "spiece_model_file": VOCABULARY, "train_batch_size": 32}
    student |= {"learning_rate": 3e-3, "warmup_steps": 30, "train_steps": 2500}
    teacher, alone, taught = sentiment(), [], []
    for seed in SEEDS:
        few, settings = few_sentences(seed), student | {"seed": seed}
        labelled = {text for text, _ in few}
        rest = [text for text, _ in read_split("train") if text not in labelled]
        alone.append(dev_accuracy(trained(f"alone-{seed}", table(few), **settings, epochs=5)))
        taught.append(
            dev_accuracy(trained(f"taught-{seed}", table(few), **settings, teacher=teacher, unlabelled_file=rest))
        )
    closed = (statistics.mean(taught) - statistics.mean(alone)) / (dev_accuracy(teacher) - statistics.mean(alone))
    print(
        f"teacher {dev_accuracy(teacher):.1f}; alone {spread(alone)}; taught {spread(taught)}; gap closed {closed:.0%}"
    )


def fine_tuned_accuracy(name: str, start: xlnet_tf.Model, **settings: Any) -> str:
    settings |= {"summary_type": "mean", "epochs": 5, "train_batch_size": 32, "warmup_steps": 30, "max_seq_length": 64}
    models = (
        trained(f"{name}-{seed}", table(few_sentences(seed)), init_checkpoint=start, seed=seed, **settings)
        for seed in SEEDS
    )
    return spread([dev_accuracy(model) for model in models])


def muon() -> None:
    """Muon gets 60% of the steps, each of which takes a little longer."""
    changes = {"model_size": "mini", "dropout": 0, "dropatt": 0, "train_steps": 1200, "warmup_steps": 100}
    for name, settings in (("adamw", {}), ("muon", changes | {"optimizer": "muon", "learning_rate": 3e-3})):
        start = pretrained(name, **settings)
        accuracy = fine_tuned_accuracy(f"{name}-tuned", start, learning_rate=5e-4)
        print(f"{name}: held-out loss {start.results['eval_loss']:.3f}; fine-tuned, {accuracy}")


def lora() -> None:
    start = pretrained("adamw")
    print("full fine-tuning:", fine_tuned_accuracy("adamw-tuned", start, learning_rate=5e-4))
    print("LoRA of rank 8:", fine_tuned_accuracy("adamw-lora", start, learning_rate=1.5e-3, lora_rank=8))


CHECKS = {
    x.__name__: x for x in (confidence, explanations, label_errors, new_label, entities, int8, distillation, muon, lora)
}

if __name__ == "__main__":
    if not (sys.argv[1:] and set(sys.argv[1:]) <= CHECKS.keys() and VOCABULARY.exists()):
        sys.exit(f"{__doc__}\nThe checks: {', '.join(CHECKS)}.")
    for chosen in sys.argv[1:]:
        CHECKS[chosen]()
