"""Our side: the real export in a Session, as TF Serving runs it, and the real training loop."""

# ruff: noqa: E402  (TensorFlow is started first, as the commands start it)

import functools
import sys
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
from xlnet_tf.serving.formats import FORMATS
from xlnet_tf.serving.repository import Servable
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.tasks.supervised import training_batches
from xlnet_tf.training.devices import connect
from xlnet_tf.training.loop import Loop, Observer


def precision(work: Workload) -> str:
    if work.device == "cpu":
        return "float32"
    if hardware.default_device_type() == "GPU":
        return hardware.choose_precision("auto", "GPU")
    if work.size == "base":
        sys.exit("TensorFlow finds no GPU. Run `make setup-gpu`, or rehearse on the CPU with SIZE=tiny.")
    return "mixed_bfloat16"


def build(cls: type[Task], work: Workload, recompute: bool = False, **settings: Any) -> Any:
    tf.keras.utils.set_random_seed(0)
    config, tokenizer = xlnet_tf.XLNetConfig.of_size(work.size), xlnet_tf.Tokenizer(workloads.VOCABULARY)
    return cls(config, tokenizer, cls.Settings(**settings), precision=precision(work), recompute=recompute)


def classifier(work: Workload, length: int, recompute: bool = False) -> Classification:
    return build(Classification, work, recompute, labels=("0", "1"), max_seq_length=length)


def set_up(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = xlnet_tf.Model(classifier(work, 512))
    if side == "ours-for-peers":
        model.save(folder / side, "huggingface")
    elif side in workloads.STANDALONE:
        if side.endswith("4-layers"):
            rows = {"text": ["Good.", "Bad."], "label": [1, 0]}
            layers = min(4, model.config.n_layer)  # the rehearsal's model has fewer
            model = xlnet_tf.fine_tune(rows, teacher=model, keep_layers=layers, train_steps=1, xla=False)
        export_format, export_precision = workloads.STANDALONE[side]
        model.export(folder / side, format=export_format, precision=export_precision)
    elif work.device == "gpu":
        model.export(folder / side, device="gpu", precision=precision(work).removeprefix("mixed_"))
    else:
        model.export(folder / side, xla=side == "ours-xla")


def serve(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    if side in workloads.STANDALONE:
        export_format, _ = workloads.STANDALONE[side]
        runtime = FORMATS[export_format]
        run = runtime.load(str(folder / side / "1" / runtime.FILE))
    else:
        run = functools.partial(Servable(str(folder / side / "1")).predict, "tokens")
    ids = workloads.random_ids(work.rows, work.length)
    inputs = {"input_ids": ids, "segment_ids": ids * 0, "length": np.full(work.rows, work.length, np.int32)}
    flops = work.rows * workloads.classifier_flops(work.length)

    def answer(inputs: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"logits": run(inputs)["logits"].tolist(), "flops": flops}

    turns.take(answer, [inputs] * work.turns, calls=work.calls)


def predict(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    servable, tokenizer = Servable(str(folder / side / "1")), xlnet_tf.Tokenizer(workloads.VOCABULARY)
    batches = [
        (np.array(texts, object), sum(workloads.classifier_flops(len(ids) + 2) for ids in tokenizer.encode(texts)))
        for texts, _ in workloads.sst2("dev", work)
    ]

    def answer(batch: tuple) -> dict[str, Any]:
        return {"logits": servable.predict("", {"text": batch[0]})["logits"].tolist(), "flops": batch[1]}

    turns.take(answer, batches, warm_up=3)


def serve_encoder(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    rows = {"text": ["Good.", "Bad."], "label": [1, 0]}
    model = xlnet_tf.fine_tune(rows, init_checkpoint=workloads.ENGLISH, train_steps=1)
    version = model.export(folder / "minilm", format="onnx", precision="int8")
    run = FORMATS["onnx"].load(f"{version}/model.onnx")
    ids = workloads.random_ids(work.rows, work.length, model.config.n_token)
    inputs = {"input_ids": ids, "segment_ids": ids * 0, "length": np.full(work.rows, work.length, np.int32)}
    turns.take(lambda x: {"answers": len(run(x)["logits"])}, [inputs] * work.turns, calls=work.calls)


def command(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    xlnet_tf.load(workloads.ENGLISH)  # which converts it, if that is yet to be done
    train_file, eval_file = sentiment.write_splits(folder)
    flags = [f"--init_checkpoint={workloads.ENGLISH}", f"--train_file={train_file}", f"--eval_file={eval_file}"]
    flags += ["--do_train", "--do_eval", f"--model_dir={folder}/command-{side}"]
    turns.run([sys.executable, "-m", "xlnet_tf", "classify", *flags])


def document(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = xlnet_tf.Model(build(Classification, work, labels=("0", "1"), max_seq_length=512, long_documents=True))
    model.predict(["Traced here."])
    turns.take(
        lambda text: {"logits": model.predict([text])["logits"].tolist()},
        [workloads.prompt(work.length)] * work.turns,
        warm_up=0,
    )


class Stepper(Observer):
    """Ends a turn at each log line, for which the loop has waited for the device."""

    def __init__(self, turns: Turns, flops: list[int], warm_up: int) -> None:
        self.turns, self.flops, self.warm_up, self.done = turns, flops, warm_up, 0

    def on_log(self, line: dict[str, Any]) -> None:
        self.turns.end(warm_up=self.done < self.warm_up, flops=self.flops[self.done % len(self.flops)])
        self.done += 1


def train(task: Task, data: Data, work: Workload, folder: Path, stepper: Stepper) -> None:
    xla = hardware.repays_compiling(hardware.default_device_type())
    config = TrainConfig(
        train_steps=10**6, train_batch_size=work.rows, weight_decay=0.01, log_steps=work.calls, xla=xla
    )
    loop = Loop(task, data, config, connect(DeviceConfig(strategy="single")), None, observer=stepper)
    stepper.turns.start()
    loop.run()


def fine_tune(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    task = classifier(work, work.length, side == "ours-recompute")
    ids = workloads.random_ids(work.rows, work.length).ravel()
    labels = {"label": np.arange(work.rows, dtype=np.int32) % 2}
    examples = Examples({"input_ids": ids, "segment_ids": ids * 0}, np.full(work.rows, work.length), labels)
    stepper = Stepper(turns, [3 * work.rows * workloads.classifier_flops(work.length)], 1)
    train(task, training_batches(task, examples, work.rows, 0), work, folder, stepper)


def fine_tune_sst2(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    """The first steps of a real run, twice: once to warm up, and once to be timed."""
    task = classifier(work, work.length)
    examples = task.prepare(read_split("sst-2", str(workloads.SST_2), "train", labelled=True), True).examples
    data = training_batches(task, examples, work.rows, 0)
    first_steps = data.batches
    data.batches = lambda _, rows: (batch for _ in "12" for batch in first_steps(range(work.turns), rows))
    lengths = [batch["length"].tolist() for batch in first_steps(range(work.turns), range(work.rows))]
    theirs = [[len(ids) + 2 for ids in task.tokenizer.encode(texts)] for texts, _ in workloads.sst2("train", work)]
    assert lengths == theirs, "the peer must train on the same texts"
    flops = [3 * sum(map(workloads.classifier_flops, step)) for step in lengths]
    train(task, data, work, folder, Stepper(turns, flops, work.turns))


def pretrain(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    shape = {"mem_len": workloads.MEMORY, "reuse_len": workloads.REUSE, "num_predict": workloads.TARGETS}
    task = build(Pretraining, work, seq_len=work.length, perm_size=workloads.REUSE, **shape)
    text = corpus.prepare(
        sorted(map(str, workloads.BOOKS.glob("*.md"))), str(folder / "corpus"), task.tokenizer, TextOptions()
    )
    rows = CorpusRows(text, task.settings, task.tokenizer.special, work.rows, 0)
    data = PretrainingData(rows, task.settings, task.tokenizer, task.config.n_token, 0)
    train(task, data, work, folder, Stepper(turns, [workloads.pretraining_flops(work.rows, work.length)], 1))


def generate(side: str, work: Workload, folder: Path, turns: Turns) -> None:
    model = xlnet_tf.Model(build(Pretraining, work))

    def write(prompt: str) -> dict[str, Any]:
        pieces = list(model.generate_stream(prompt, max_new_tokens=workloads.NEW_TOKENS, temperature=0))
        assert len(pieces) == workloads.NEW_TOKENS
        return {"flops": workloads.generation_flops(work.length)}

    turns.take(write, [workloads.prompt(work.length)] * work.turns)
