"""Our side: the converted encoder, through the Python API."""

import contextlib
import itertools
import statistics
import time
from typing import Any
from unittest import mock

import numpy as np

import xlnet_tf
from benchmarks.encoders.tasks import BATCH, BENCHMARKS, Benchmark, Rows


def _word_tags(model: xlnet_tf.Model, test: Rows) -> list[list[str]]:
    """From the entities that the model serves for the words joined by spaces."""
    found = model.predict([" ".join(row["tokens"]) for row in test])
    rows = []
    for n, row in enumerate(test):
        bounds = [0, *itertools.accumulate(len(word) + 1 for word in row["tokens"])]
        tags = ["O"] * len(row["tokens"])
        for k in range(found["count"][n]):
            words = [w for w in range(len(tags)) if found["starts"][n, k] <= bounds[w] < found["ends"][n, k]]
            for word in words:
                tags[word] = f"{'B' if word == words[0] else 'I'}-{found['labels'][n, k]}"
        rows.append(tags)
    return rows


def fine_tune_and_predict(benchmark: Benchmark, training: Rows, test: Rows, seed: int) -> list[Any]:
    settings: dict[str, Any] = {"epochs": benchmark.epochs, "learning_rate": benchmark.learning_rate, "seed": seed}
    settings |= {"max_seq_length": benchmark.max_length, "train_batch_size": benchmark.batch, "adam_epsilon": 1e-8}
    settings |= {"task_type": benchmark.task_type, "lr_layer_decay_rate": 1.0, "verbose": False}
    if benchmark.task_type == "classification":
        settings["summary_type"] = "last"
    fine_tune = xlnet_tf.fine_tune  # which imports TensorFlow quietly
    # A random head, as on the other side. `benchmarks.defaults` measures what a fitted one adds.
    with mock.patch("xlnet_tf.runs.defaults.fits_head", return_value=False):
        return predict(fine_tune(training, init_checkpoint=benchmark.encoder, **settings), test)


def predict(model: xlnet_tf.Model, test: Rows) -> list[Any]:
    if model.task == "tagging":
        return _word_tags(model, test)
    output = {"classification": "label", "regression": "score", "question_answering": "answer"}[model.task]
    names = [name for name in ("text", "text_pair", "question", "context") if name in test[0]]
    return model.predict(**{name: [row[name] for row in test] for name in names})[output].tolist()


def planned_settings(training: Rows, **settings: Any) -> dict[str, Any]:
    """Those that `fine_tune` would train with."""
    fine_tune = xlnet_tf.fine_tune  # which imports TensorFlow quietly
    plans = []

    def stop(plan: Any, *_: Any) -> None:
        plans.append(plan)
        raise InterruptedError

    with mock.patch("xlnet_tf.runs.execute", stop), contextlib.suppress(InterruptedError):
        fine_tune(training, **settings)
    return dict(plans[0].settings.values)


def step_seconds(rounds: int = 4, steps: int = 3) -> dict[int, float]:
    """A step on the same batches, with all of the multilingual table and with only 32,000 of its rows, in turns."""
    model = xlnet_tf.load(BENCHMARKS["chnsenticorp"].encoder)  # which imports TensorFlow quietly

    from dataclasses import replace

    from xlnet_tf.config import TableOptions, TrainConfig
    from xlnet_tf.data.readers.columns import Wanted
    from xlnet_tf.data.readers.memory import as_input
    from xlnet_tf.data.readers.records import read_records
    from xlnet_tf.runs.plan import trained_table_rows
    from xlnet_tf.tasks.labelling.classification import Classification
    from xlnet_tf.tasks.supervised import training_batches
    from xlnet_tf.training.devices import local_device
    from xlnet_tf.training.step import TrainStep

    records = read_records(as_input("rows", BENCHMARKS["chnsenticorp"].read()[0]), TableOptions(), Wanted(True))
    settings = Classification.Settings(labels=("0", "1"), max_seq_length=64)
    runs = {}
    for size in (model.config.n_token, 32000):
        task = Classification(replace(model.config, n_token=size), model.tokenizer, settings)
        data = task.prepare(records, training=True)
        np.remainder(data.examples.tokens["input_ids"], size, out=data.examples.tokens["input_ids"])
        batches = list(training_batches(task, data.examples, BATCH, 0, None).batches(range(steps), range(BATCH)))
        config = TrainConfig(train_batch_size=BATCH)
        step = TrainStep(task, config, local_device(), (), trained_table_rows(task, data.examples, config))
        runs[size] = (step, batches, [])
    for _ in range(1 + rounds):  # the first compiles
        for step, batches, seconds in runs.values():
            start = time.perf_counter()
            step.fetch([step.launch([batch], n) for n, batch in enumerate(batches)])
            seconds.append((time.perf_counter() - start) / steps)
    return {size: statistics.median(seconds[1:]) for size, (_, _, seconds) in runs.items()}
