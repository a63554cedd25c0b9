"""One step, however it is split, recomputed, compiled or rounded."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import every_task
from tests.support import close, micro_config, take_steps
from xlnet_tf.config import TrainConfig
from xlnet_tf.data.batching import Examples, Shuffled
from xlnet_tf.data.shapes import Shape
from xlnet_tf.model.dropout import make_seed
from xlnet_tf.training.devices import local_device
from xlnet_tf.training.optimizer import AdamW, learning_rate
from xlnet_tf.training.step import TrainStep

CONFIG = TrainConfig(train_batch_size=8, learning_rate=1e-3, xla=False)
ONE_DEVICE = local_device()
NO_DROPOUT = {"dropout": 0, "dropatt": 0}


def make_step(task, **changes):
    return TrainStep(task, dataclasses.replace(CONFIG, **changes), ONE_DEVICE)


def batches(name, task, count):
    return list(every_task.training_data(name, task, 8).batches(range(count), range(8)))


def losses(step, batches):
    return [result.loss for result in take_steps(step, batches)]


@pytest.mark.parametrize("name", ["pretraining", "classification", "question_answering", "tagging", "contrastive"])
def test_micro_batches_change_nothing(name):
    tasks = [every_task.make(name, config=NO_DROPOUT | {"n_layer": 1 + (name == "pretraining")}) for _ in range(2)]
    data = every_task.training_data(name, tasks[0], 8, parts=4)
    parted = TrainStep(tasks[1], dataclasses.replace(CONFIG, accumulation_steps=4), ONE_DEVICE, data.varying)
    close(losses(parted, data.batches(range(20), range(8))), losses(make_step(tasks[0]), batches(name, tasks[0], 20)))


@pytest.mark.parametrize(
    "name", ["classification", "multiple_choice", "tagging", "question_answering", "contrastive", "mean_summary"]
)
def test_packing_changes_no_loss_or_gradient(name):
    name, options = ("classification", {"summary_type": "mean"}) if name == "mean_summary" else (name, {})
    task = every_task.make(name, config=NO_DROPOUT, **options)
    data = every_task.training_data(name, task, 8)
    *_, plain = data.batches(range(data.steps_per_epoch), range(8))  # the last has filler rows
    data.packs, data.shapes = True, [Shape(3, 256)]
    *_, packed = data.batches(range(data.steps_per_epoch), range(8))
    step = make_step(task)
    found, expected = (step.gradients(tf.nest.map_structure(tf.constant, x), {}, None)[0] for x in (packed, plain))
    assert packed["packing"].max() > 0
    tf.nest.map_structure(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4), found, expected)


def test_a_step_without_xla_always_rounds_alike():
    step = make_step(task := every_task.make("pretraining", config={"n_layer": 1}))
    [batch], state = batches("pretraining", task, 1), task.initial_state(8)
    run = tf.function(lambda *x: tf.nest.flatten(step._gradients(*x)), autograph=False)
    assert len({b"".join(x.numpy().tobytes() for x in run(batch, state, make_seed(1))) for _ in range(500)}) == 1


@pytest.mark.slow
def test_several_steps_in_one_call_change_nothing():
    tasks = [every_task.make("pretraining") for _ in range(2)]
    data, step = batches("pretraining", tasks[0], 5), make_step(tasks[1])
    step.steps_per_call = 3
    together = [result.loss for result in step.fetch([step.launch(data[:3], 0), step.launch(data[3:], 3)])]
    close(together, losses(make_step(tasks[0]), data), 1e-5)


@pytest.mark.parametrize("name", ["pretraining", "classification", "long_documents"])
def test_recomputation_gives_the_same_gradients_under_dropout(name):
    found = []
    for recompute in (False, True):
        step = make_step(task := every_task.make(name, recompute=recompute))
        batch = tf.nest.map_structure(tf.constant, batches(name, task, 1)[0])
        found.append(
            tf.function(step.gradients, autograph=False)(batch, task.initial_state(8), make_seed(3))[0]["gradients"]
        )
    assert found[0].keys() == found[1].keys()
    for key, gradient in found[0].items():
        np.testing.assert_allclose(found[1][key], gradient, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pretraining", "classification", "question_answering", "long_documents"])
def test_micro_batches_recomputation_and_the_update_compile_into_one_program(name):
    """tests/test_accelerators.py compiles every task's step with static shapes."""
    # Compiled, a document's segments have other shapes, and so other masks. tests/tasks/test_documents.py has dropout.
    config = {"dropout": 0, "dropatt": 0} if name == "long_documents" else {}
    plain, task = (every_task.make(name, recompute=x, config=config) for x in (False, True))
    data = batches(name, task, 2)
    found = take_steps(make_step(task, accumulation_steps=2, xla=True), data)
    np.testing.assert_allclose(found, take_steps(make_step(plain, accumulation_steps=2), data), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_half_precision_tracks_float32(precision, xla):
    rng, lengths = np.random.default_rng(0), np.array([512, 300, 9, 40])
    tokens = {"input_ids": rng.integers(9, 99, lengths.sum()), "segment_ids": rng.integers(0, 2, lengths.sum())}
    examples = Examples(tokens, lengths, {"label": np.array([0, 1, 1, 0], np.int32)})
    data, found = list(Shuffled(examples, 4, 0).batches(range(4), range(4))), []
    for kind in ("float32", precision):
        task = every_task.make("classification", precision=kind, max_seq_length=512, config={"init_std": 0.1})
        found.append(losses(make_step(task, train_batch_size=4, xla=xla), data))
    assert found[0][-1] < found[0][0] - 0.05
    close(found[1], found[0], 0.02)


def one_update(name, gradient=1.0, scale_loss=False, **changes):
    """How far one weight of value 1 moves at rate 1, and the optimizer."""
    weight = keras.Variable(np.ones(1, np.float32))
    optimizer = AdamW({name: weight}, micro_config(n_layer=12), TrainConfig(learning_rate=1, **changes), scale_loss)
    optimizer.apply({key: tf.constant([gradient]) for key in optimizer.weights}, tf.constant(1.0), tf.constant(0))
    return 1 - weight.numpy()[0], optimizer


def test_layer_decay_in_both_modes():
    lowest = "xlnet/layer_0/ff/layer_1/kernel"
    close(
        one_update(lowest, lr_layer_decay_rate=0.75, layer_decay_mode="gradient")[0], 1
    )  # Adam undoes a scaled gradient
    close(one_update(lowest, lr_layer_decay_rate=0.75)[0], 0.75**11)
    close(one_update("xlnet/embedding/table", lr_layer_decay_rate=0.75)[0], 0.75**12)
    close(one_update("logits/kernel", lr_layer_decay_rate=0.75)[0], 1)


@pytest.mark.parametrize(
    ("name", "decayed"),
    [
        ("logits/kernel", 1),
        ("xlnet/biases_0/r_w_bias", 1),
        ("logits/bias", 0),
        ("xlnet/layer_0/ff/layer_norm/gamma", 0),
    ],
)
def test_weight_decay_keeps_the_bias_correction(name, decayed):
    close(one_update(name, weight_decay=0.25)[0], 1 + 0.25 * decayed)


@pytest.mark.parametrize("scale_loss", [False, True])  # the first is one fused op, and the second is spelled out
def test_the_update_is_adam_with_decoupled_decay(scale_loss):
    weight = keras.Variable([1.0, -2.0], name="kernel")
    config = dataclasses.replace(CONFIG, learning_rate=0.1, min_lr_ratio=1, weight_decay=0.2, clip=0, adam_epsilon=1e-3)
    optimizer = AdamW({"logits/kernel": weight}, micro_config(), config, scale_loss)
    expected, m, v = np.array([1.0, -2.0]), 0, 0
    for t, g in enumerate(np.random.default_rng(0).normal(size=(4, 2)), 1):
        scaled = tf.constant(g, tf.float32) * optimizer.loss_scale()
        optimizer.apply({"logits/kernel": scaled}, tf.constant(1.0), tf.constant(t - 1))
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g**2
        expected -= 0.1 * (np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3) + 0.2 * expected)
    close(weight, expected)


def test_an_overflow_skips_the_step_and_halves_the_scale():
    moved, optimizer = one_update("logits/kernel", np.inf, scale_loss=True)
    assert (moved, optimizer.loss_scale(), optimizer.counters["updates"], optimizer.m["logits/kernel"]) == (
        0,
        128,
        0,
        0,
    )


def test_cosine_decay():
    config = TrainConfig(learning_rate=2, warmup_steps=2, train_steps=8, decay_method="cos", min_lr_ratio=0.5)
    close(learning_rate(config, tf.constant([0, 1, 2, 4, 5, 8])), [0, 1, 2, 1.75, 1.5, 1], 1e-6)


def test_frozen_layers_stay():
    task = every_task.make("classification")
    before = {name: weight.numpy() for name, weight in task.weights.items()}
    losses(make_step(task, freeze_layers=1), batches("classification", task, 2))
    moved = {
        name.split("/")[name.startswith("xlnet")]
        for name, x in task.weights.items()
        if (x.numpy() != before[name]).any()
    }
    assert moved == {"layer_1", "biases_1", "summary", "logits"}
