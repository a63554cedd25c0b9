"""Comparing an export, as its own runtime has loaded it, with the model in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import require
from xlnet_tf.hardware import on_host
from xlnet_tf.serving import protocol
from xlnet_tf.serving.formats.common import Runner
from xlnet_tf.tasks.base import TOKENS, Task, Tensors

MOST_TEXTS = 16
MOST_CHARACTERS = 400
_SAMPLES = [
    "The ferry leaves at dawn.",
    "",
    "Zoë <mask> 1,200 pages in 2019, 明天上午见。" * 3,
    "What a wonderful, moving film: the best that I have seen all year!",
    "It was awful. The food came cold, and nobody said sorry.",
    "Please cancel my order and refund the card that ends in 4417.",
    "Who signed the treaty in Lisbon on 13 December?",
    "Shares fell by 3.5% after the bank cut its forecast.",
    "Take one tablet twice a day, with water.",
    "Der Zug nach München hat heute leider Verspätung.",
    "good",
    "They won the cup in extra time, and the old town sang all night.",
]


def sample_inputs(task: Task, inputs: dict[str, tf.TensorSpec], rows: int = 3, width: int = 7) -> dict[str, np.ndarray]:
    if inputs == TOKENS:
        ids = np.arange(rows * width, dtype=np.int32).reshape(rows, width) % task.config.n_token
        return {"input_ids": ids, "segment_ids": ids % 2, "length": np.full(rows, width, np.int32)}
    texts = np.array([text.encode() for text in _SAMPLES[:rows]], object)
    by_kind = {
        (tf.string, 1): texts,
        (tf.string, 2): np.stack([texts, texts[::-1]], 1),
        (tf.int32, 1): np.full(rows, 2, np.int32),
    }
    return {name: by_kind[spec.dtype, spec.shape.rank] for name, spec in inputs.items()}


def _refusal(name: str) -> str:
    return f"The export's {name} differs from the model's or is not finite, so it was not published."


def require_same(found: Mapping[str, np.ndarray], wanted: Tensors, signature: str, is_rounded: bool) -> None:
    """Only the numbers: a choice between two near-equal scores may rightly fall either way.

    In half precision such a choice changes the numbers that follow from it, so `require_near` judges those.
    """
    for name, value in wanted.items():
        if value.dtype.is_floating and is_rounded:
            require(np.isfinite(found[name]).all(), _refusal(f"{signature}/{name}"))
        elif value.dtype.is_floating or signature == "tokenize":
            is_same = found[name].shape == value.shape and np.allclose(found[name], value, 1e-2, 1e-2)
            require(is_same, _refusal(f"{signature}/{name}"))


def _run_on_texts(task: Task, texts: Mapping[str, Sequence[Any]]) -> tuple[Batch, Tensors]:
    """The tokens that the model makes of the user's texts, or else of built-in ones, and its outputs for them."""
    outputs_of = on_host(task.outputs)  # a GPU rounds its products, and ONNX and LiteRT run on the CPU
    if task.optional_tokenizer is None:
        batch = sample_inputs(task, TOKENS, 8, 12)
        return batch, outputs_of(tf.nest.map_structure(tf.constant, batch))
    specs = task.inputs()
    inputs = sample_inputs(task, specs, len(_SAMPLES))
    if texts:
        inputs = protocol.as_arrays(protocol.checked_inputs(dict(texts), set(specs)), specs)
    taken: list[tuple[Batch, Tensors]] = []

    def core(batch: Batch) -> Tensors:
        taken.append((batch, outputs_of(batch)))
        return taken[-1][1]

    task.answer(core, **{name: tf.constant(x, specs[name].dtype) for name, x in inputs.items()})
    [(tokens, outputs)] = taken
    return {name: x.numpy() for name, x in tokens.items()}, outputs


def require_near(run: Runner, task: Task, texts: Mapping[str, Sequence[Any]], is_rounded: bool) -> None:
    """On real texts. Rounding must move most numbers much less than they differ from one text to another."""
    batch, outputs = _run_on_texts(task, texts)
    found = run(batch)
    is_real = np.arange(batch["input_ids"].shape[1]) < batch["length"][:, None]
    for name in (name for name, value in outputs.items() if value.dtype.is_floating):
        ours = found[name]
        wanted = outputs[name].numpy()
        require(ours.shape == wanted.shape and np.isfinite(ours).all(), _refusal(name))
        if name in task.facts.per_token:
            ours = ours[is_real]
            wanted = wanted[is_real]
        is_possible = (wanted > -1e20) & (ours > -1e20)  # a beam may be wider than a text
        if not is_possible.any():
            continue
        errors = np.abs(ours - wanted)[is_possible]
        if not is_rounded:
            require(np.allclose(ours[is_possible], wanted[is_possible], 1e-2, 1e-2), _refusal(name))
            continue
        possible = np.ma.masked_array(wanted, ~is_possible)
        spread = np.abs(possible - possible.mean(axis=0)).mean()
        require(np.percentile(errors, 75) <= 0.4 * spread + 0.05 * np.abs(possible).mean(), _refusal(name))
