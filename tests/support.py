"""Small models, made-up data and reference cases that many tests share."""

import contextlib
import csv
import functools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

from xlnet_tf import Tokenizer, XLNetConfig
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.weights import saving
from xlnet_tf.weights.opening import open_model

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
VOCABULARY = FIXTURES / "spiece.model"
MICRO_CONFIG = FIXTURES / "micro_config.json"
REFERENCES = ["gelu_untied", "relu_tied"]
# From a stored backbone, as most users start, and without the seconds that compiling or a second layer takes.
MICRO = {"init_checkpoint": FIXTURES / "micro_encoder", "xla": False}
# The same shape, named as the 2019 scripts did, which turns their defaults on.
AS_IN_2019 = {"model_config_path": FIXTURES / "one_layer_config.json", "spiece_model_file": VOCABULARY, "xla": False}
QUICK = MICRO | {"do_train": True, "train_batch_size": 16, "learning_rate": 0.005, "train_steps": 80}

GOOD, BAD = ["good", "fine", "great"], ["bad", "poor", "awful"]
FILLER = "the a film story day house river we they saw had was very quite and then old new long".split()  # noqa: SIM905


def micro_config(**changes):
    return XLNetConfig(**json.loads(MICRO_CONFIG.read_text()) | changes)


def random_task(cls, seed=0, config=None, precision="float32", recompute=False, build=True, **settings):
    """With weights large enough that every term of the model matters."""
    keras.utils.set_random_seed(seed)
    config = micro_config(**{"init_std": 0.3} | (config or {}))
    settings = cls.Settings(**settings)
    return cls(config, Tokenizer(VOCABULARY), settings, precision=precision, recompute=recompute, build=build)


@functools.cache
def _lively_encoder():
    home = tempfile.TemporaryDirectory()
    saving.save(random_task(Encoder, config={"n_layer": 1, "init_std": 0.15}), home.name)
    return home


def lively():
    """As MICRO, with weights large enough that attention tells positions apart from the first step."""
    return MICRO | {"init_checkpoint": _lively_encoder().name}


def take_steps(step, batches):
    """One call for each batch, and their results."""
    return step.fetch([step.launch([batch], n) for n, batch in enumerate(batches)])


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{x.getsockname()[1]}" for x in sockets]


def reviews(count, seed=0):
    """Made-up texts in which one word decides the label."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        words = rng.choices(FILLER, k=rng.randint(2, 8))
        words.insert(rng.randint(0, len(words)), rng.choice(GOOD if n % 2 else BAD))
        rows.append((" ".join(words), "pos" if n % 2 else "neg"))
    return rows


def prose(sentences, seed=0):
    rng = random.Random(seed)
    lines = (" ".join(rng.choices(FILLER + GOOD, k=rng.randint(4, 9))).capitalize() + "." for _ in range(sentences))
    return "".join(line + ("\n\n" if n % 20 == 19 else "\n") for n, line in enumerate(lines))


def write_csv(path, rows, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def arguments(name, *switches, **flags):
    return [name, *(f"--{x}" for x in switches), *(f"--{flag}={value}" for flag, value in flags.items())]


def start(name, *switches, env=None, **flags):
    """A command in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "xlnet_tf", *arguments(name, *switches, **flags)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def python(code, *argv, env=None):
    """Runs code in a fresh interpreter, and returns the JSON on its last line."""
    command = [sys.executable, "-c", code, *map(str, argv)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


def reference_source(name, head=""):
    return open_model(str(FIXTURES / "reference" / name), head=head)


def reference_case(name, case):
    with np.load(FIXTURES / "reference" / name / "cases.npz") as arrays:
        return {key.removeprefix(f"{case}/"): arrays[key] for key in arrays.files if key.startswith(f"{case}/")}


def right_padded(case):
    """A reference batch as tasks take it. The 2019 classifier padded on the left."""
    real = case["input_mask"] == 0
    order = np.argsort(~real, axis=-1, kind="stable")
    batch = {name: np.take_along_axis(case[name], order, -1) for name in ("input_ids", "segment_ids")}
    return batch | {"length": real.sum(-1).astype(np.int32), "weight": np.ones(len(real), np.float32)}


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol=0, atol=tolerance)
