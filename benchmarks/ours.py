"""Our side: the real export in a Session, as TF Serving runs it, and the real training loop."""

# ruff: noqa: E402  (TensorFlow is started first, as the commands start it)

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from xlnet_tf import cli

cli.start_tensorflow()

import numpy as np
import tensorflow as tf

import xlnet_tf
from benchmarks import sentiment, workloads
from benchmarks.turns import Turns
from benchmarks.workloads import Workload
from xlnet_tf import hardware
from xlnet_tf.config import (
    DeviceConfig,
    TextOptions,
    TrainConfig,
)
from xlnet_tf.data.batching import Data, Examples
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.rows import CorpusRows
from xlnet_tf.data.readers.named_tasks import read_split
from xlnet_tf.runs.plan import trained_table_rows
from xlnet_tf.serving.formats import FORMATS, standalone
from xlnet_tf.serving.repository import Servable
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import training_batches
from xlnet_tf.training.devices import connect
from xlnet_tf.training.loop import Loop, Observer
from xlnet_tf.weights.folder import open_folder


def precision(work: Workload, side: str = "", trains: bool = False) -> str:
    """The Keras policy: the one that the side names, or else what a user gets."""
    if named := workloads.precision_of(side):
        return named if named == "float32" else f"mixed_{named}"
    if work.device == "cpu":
        width = 384 if work.size == "minilm" else xlnet_tf.XLNetConfig.of_size(work.size).d_model
        return hardware.training_precision("CPU", width, hardware.repays_compiling("CPU")) if trains else "float32"
    if hardware.default_device_type() == "GPU":
        return hardware.choose_precision("auto", "GPU")
    if work.size == "base":
        sys.exit("TensorFlow finds no GPU. Run `make setup-gpu`, or rehearse on the CPU with SIZE=tiny.")
    return "mixed_bfloat16"


def build(cls: type[Task], work: Workload, policy: str, recompute: bool = False, **settings: Any) -> Any:
    tf.keras.utils.set_random_seed(0)
    config, tokenizer = xlnet_tf.XLNetConfig.of_size(work.size), xlnet_tf.Tokenizer(workloads.VOCABULARY)
    return cls(config, tokenizer, cls.Settings(**settings), precision=policy, recompute=recompute)


def classifier(work: Workload, length: int, policy: str, recompute: bool = False) -> Classification:
    if work.size != "minilm":
        return build(Classification, work, policy, recompute, labels=("0", "1"), max_seq_length=length)
    with tempfile.TemporaryDirectory() as folder:
        rows = {"text": ["Good.", "Bad."], "label": [1, 0]}
        xlnet_tf.fine_tune(rows, init_checkpoint=workloads.ENGLISH, train_steps=1).save(f"{folder}/model")
        return registry.restore(open_folder(f"{folder}/model"), precision=policy)


def exported_precision(side: str, work: Workload) -> str:
    return workloads.precision_of(side) or precision(work).removeprefix("mixed_")


def set_up(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = xlnet_tf.Model(classifier(work, 512, precision(work)))
    if side == "ours-for-peers":
        model.save(folder / side, "huggingface")
    elif side in workloads.STANDALONE:
        if side.endswith("4-layers"):
            rows = {"text": ["Good.", "Bad."], "label": [1, 0]}
            layers = min(4, model.config.n_layer)  # the rehearsal's model has fewer
            model = xlnet_tf.fine_tune(rows, teacher=model, keep_layers=layers, train_steps=1, xla=False)
        model.export(folder / side, format=workloads.STANDALONE[side], precision=exported_precision(side, work))
    else:
        xla = side == "ours-xla" or work.device == "gpu"
        model.export(folder / side, device=work.device, precision=exported_precision(side, work), xla=xla)


def serve(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    turns.precision = exported_precision(side, work)
    if side in workloads.STANDALONE:
        runtime = FORMATS[workloads.STANDALONE[side]]
        run = runtime.load(str(folder / side / "1" / runtime.FILE))
    else:
        run = functools.partial(Servable(str(folder / side / "1")).predict, "tokens")
    ids = workloads.random_ids(work.rows, work.length)
    inputs = {"input_ids": ids, "segment_ids": ids * 0, "length": np.full(work.rows, work.length, np.int32)}

    def answer(inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"logits": run(inputs)["logits"].tolist()}

    turns.take(answer, [inputs] * work.turns, calls=work.calls)


def _from_text(side: str, version: Path) -> Callable[[list[str]], list[Any]]:
    """Returns a function from texts to their logits."""
    if side in workloads.STANDALONE:
        predictor = standalone.Predictor(version)
        return lambda texts: [answer["logits"] for answer in predictor.predict_batch(texts)]
    servable = Servable(str(version))
    return lambda texts: servable.predict("", {"text": np.array(texts, object)})["logits"].tolist()


def predict(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    turns.precision = exported_precision(side, work)
    logits = _from_text(side, folder / side / "1")
    turns.take_batches(lambda batch: {"logits": logits(batch[0])}, workloads.sst2("dev", work))


def command(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    xlnet_tf.load(workloads.ENGLISH)  # which converts it, if that is yet to be done
    train_file, eval_file = sentiment.write_splits(folder)
    flags = [f"--init_checkpoint={workloads.ENGLISH}", f"--train_file={train_file}", f"--eval_file={eval_file}"]
    flags += ["--do_train", "--do_eval", f"--model_dir={folder}/command-{side}"]
    flags += ["--precision=float32"] if side == "ours-float32" else []
    turns.precision = precision(work, side, trains=True).removeprefix("mixed_")
    turns.run([sys.executable, "-m", "xlnet_tf", "classify", *flags])


def document(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    settings = {"labels": ("0", "1"), "max_seq_length": 512, "long_documents": True}
    model = xlnet_tf.Model(build(Classification, work, "float32", **settings))
    model.predict(["Traced here."])
    turns.take(
        lambda text: {"logits": model.predict([text])["logits"].tolist()},
        [workloads.prompt(work.length)] * work.turns,
        warm_up=0,
    )


class Stepper(Observer):
    """Ends a turn at each log line, for which the loop has waited for the device."""

    def __init__(self, turns: Turns, warm_up: int) -> None:
        self.turns, self.warm_up, self.done = turns, warm_up, 0

    def on_log(self, line: dict[str, Any]) -> None:
        self.turns.end(warm_up=self.done < self.warm_up)
        self.done += 1


def train(task: Task, data: Data, work: Workload, folder: Path, stepper: Stepper) -> None:
    xla = hardware.repays_compiling(hardware.default_device_type())
    config = TrainConfig(train_steps=10**6, train_batch_size=work.rows, log_steps=work.calls, xla=xla)
    rows = trained_table_rows(task, data.examples, config) if work.kind == "fine_tune_sst2" else None
    loop = Loop(task, data, config, connect(DeviceConfig(strategy="single")), None, observer=stepper, table_rows=rows)
    stepper.turns.precision = task.backbone.compute_dtype
    stepper.turns.start()
    loop.run()


def fine_tune(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    task = classifier(work, work.length, precision(work, side, trains=True), side == "ours-recompute")
    ids = workloads.random_ids(work.rows, work.length).ravel()
    labels = {"label": np.arange(work.rows, dtype=np.int32) % 2}
    examples = Examples({"input_ids": ids, "segment_ids": ids * 0}, np.full(work.rows, work.length), labels)
    train(task, training_batches(task, examples, work.rows, 0), work, folder, Stepper(turns, 1))


def fine_tune_sst2(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """The first steps of a real run, twice: once to warm up, and once to be timed."""
    task = classifier(work, work.length, precision(work, side, trains=True))
    records = read_split("sst-2", str(workloads.SST_2), "train", labelled=True).select(range(workloads.TRAINING_ROWS))
    data = training_batches(task, task.prepare(records, True).examples, work.rows, 0)
    first_steps, steps = data.batches, range(work.turns * work.calls)
    data.batches = lambda _, rows: (batch for _ in "12" for batch in first_steps(steps, rows))
    lengths = [batch["length"].tolist() for batch in first_steps(steps, range(work.rows))]
    theirs = [task.tokenizer.encode(texts) for turn in workloads.sst2("train", work) for texts, _ in turn]
    assert lengths == [[len(ids) + 2 for ids in batch] for batch in theirs], "the peer must train on the same texts"
    train(task, data, work, folder, Stepper(turns, work.turns))


def pretrain(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    shape = {"mem_len": workloads.MEMORY, "reuse_len": workloads.REUSE, "num_predict": workloads.TARGETS}
    task = build(
        Pretraining, work, precision(work, side, trains=True), seq_len=work.length, perm_size=workloads.REUSE, **shape
    )
    text = corpus.prepare(
        sorted(map(str, workloads.BOOKS.glob("*.md"))), str(folder / "corpus"), task.tokenizer, TextOptions()
    )
    rows = CorpusRows(text, task.settings, task.tokenizer.special, work.rows, 0)
    data = PretrainingData(rows, task.settings, task.tokenizer, task.config.n_token, 0)
    train(task, data, work, folder, Stepper(turns, 1))


def generate(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = xlnet_tf.Model(build(Pretraining, work, precision(work, side)))
    turns.precision = model.backbone.compute_dtype

    def write(prompt: str) -> None:
        pieces = list(model.generate_stream(prompt, max_new_tokens=workloads.NEW_TOKENS, temperature=0))
        assert len(pieces) == workloads.NEW_TOKENS

    turns.take(write, [workloads.prompt(work.length)] * work.turns)
