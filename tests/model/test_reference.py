"""The 2019 code's numbers."""

import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.support import REFERENCES, close, reference_case, reference_source, right_padded, take_steps
from xlnet_tf import XLNet
from xlnet_tf.config import TrainConfig
from xlnet_tf.data.pretraining.permutation import permutation_mask
from xlnet_tf.data.pretraining.targets import target_positions
from xlnet_tf.model.parts import named_weights
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.labelling.regression import Regression
from xlnet_tf.tasks.language.pretraining import Pretraining
from xlnet_tf.training.devices import local_device
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import saving
from xlnet_tf.weights.names import backbone_names, head_names

pytestmark = pytest.mark.parametrize("name", REFERENCES)
both_ways = pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "xla"])
LABELS = ("0", "1", "2")


def run(function, xla):
    return tf.function(function, jit_compile=True, autograph=False)() if xla else function()


def load(cls, name, head, **settings):
    source = reference_source(name, head)
    task = cls(dataclasses.replace(source.config, dropout=0, dropatt=0), None, cls.Settings(**settings))
    saving.load(task, source, may_be_fresh=False)
    return task


def loss_and_gradients(task, batch, state):
    weights = {name: weight.value for name, weight in task.weights.items()}
    with tf.GradientTape() as tape:
        loss = task.loss(tf.nest.map_structure(tf.constant, batch), state, None)
        mean = loss.total / loss.weight
    gradients = tape.gradient(mean, weights, unconnected_gradients="zero")
    return mean, {name: tf.convert_to_tensor(g) for name, g in gradients.items()}, loss.state


def check_gradients(task, gradients, case):
    names = [*backbone_names(task.config), *head_names("model/classification_demo/logit")]
    checked = [name for name in names if f"grad/{name.tf1}" in case]
    assert {f"grad/{name.tf1}" for name in checked} == {key for key in case if key.startswith("grad/")}
    for name in checked:
        expected = case[f"grad/{name.tf1}"]
        expected = expected if name.layer is None else expected[name.layer]
        close(gradients[name.ours], expected.reshape(gradients[name.ours].shape))


@both_ways
@pytest.mark.parametrize("title", ["padded", "clamped", "no_segments", "memory", "causal", "causal_same_length"])
def test_backbone(name, title, xla):
    case, source = reference_case(name, title), reference_source(name)
    options = {key: x.item() for key, x in case.items() if x.ndim == 0}
    model = XLNet(dataclasses.replace(source.config, **options))
    source.load_into(named_weights(model), may_be_fresh=False)
    real = case.get("input_mask", np.zeros_like(case["input_ids"])) == 0
    inputs = {key: case[key] for key in ("input_ids", "segment_ids", "mems") if key in case}
    output = run(functools.partial(model, **inputs, padding_mask=real if "input_mask" in case else None), xla)
    close(output.hidden.numpy()[real], case["hidden"][real])
    if "new_mems" in case:
        close(output.mems.states, case["new_mems"])


@pytest.mark.parametrize("title", ["permutation", "permutation_bi_data"])
def test_the_mask_follows_from_the_order(name, title):
    case = reference_case(name, title)
    is_symbol = np.isin(case["input_ids"], (3, 4))
    is_target = tf.constant(case["is_masked"] & ~is_symbol)
    mask = permutation_mask(tf.constant(case["order"]), is_target, is_symbol, int(case["reuse_len"]))
    np.testing.assert_array_equal(mask, case["perm_mask"] > 0)
    places, weights = target_positions(is_target, case["target"].shape[1])
    np.testing.assert_array_equal(np.eye(16)[places] * weights.numpy()[..., None], case["target_mapping"])


@both_ways
@pytest.mark.parametrize("title", ["permutation", "permutation_bi_data"])
def test_permutation(name, title, xla):
    case = reference_case(name, title)
    task = load(Pretraining, name, "", seq_len=16, reuse_len=8, mem_len=10, bi_data=bool(case["bi_data"]))
    backwards = np.array([False, False, True, True]) & case["bi_data"]
    shared = {key: case[key] for key in ("input_ids", "segment_ids", "perm_mask")}
    batch = shared | {"targets": case["target_mapping"].argmax(-1), "reversed": backwards}
    is_symbol = np.isin(case["input_ids"], (3, 4))
    batch |= {"order": case["order"], "is_target": case["is_masked"] & ~is_symbol, "is_symbol": is_symbol}
    batch |= {"labels": case["target"], "target_weights": case["target_mask"]}
    # A memory of 6 real tokens in 10 places.
    mems = np.pad(case["mems"].transpose(1, 0, 2, 3), [(0, 0), (0, 0), (4, 0), (0, 0)], constant_values=9)
    state = {"mems": tf.constant(mems), "mems_mask": tf.constant([[0.0] * 4 + [1.0] * 6] * 4)}

    def both():
        output = task.backbone(
            **shared, target_mapping=case["target_mapping"], mems=case["mems"], reversed_rows=backwards
        )
        return output.query_hidden, task.logits(output.query_hidden), loss_and_gradients(task, batch, state)

    query_hidden, logits, (loss, gradients, state) = run(both, xla)
    real = case["target_mask"] > 0
    close(query_hidden[real], case["query_hidden"][real])
    close(tf.nn.sparse_softmax_cross_entropy_with_logits(case["target"], logits)[real], case["token_loss"][real])
    close(loss, case["loss"])
    close(tf.transpose(state["mems"], [1, 0, 2, 3]), case["new_mems"])
    check_gradients(task, gradients, case)


@both_ways
@pytest.mark.parametrize("title", ["classify_last", "classify_first", "classify_mean", "classify_attn", "regress"])
def test_heads(name, title, xla):
    case = reference_case(name, title)
    if title == "regress":
        task = load(Regression, name, "regression_demo")
    else:
        task = load(Classification, name, "classification_demo", labels=LABELS, summary_type=title.partition("_")[2])
    batch = tf.nest.map_structure(tf.constant, right_padded(case) | {"label": case["labels"]})
    logits, loss = run(lambda: (task.outputs(batch)["logits"], task.loss(batch, {}, None)), xla)
    close(tf.squeeze(logits), case["logits"])
    close(loss.total / loss.weight, case["loss"])
    if title == "classify_last":
        arrays = {key: x.numpy() for key, x in batch.items()}
        check_gradients(task, run(lambda: loss_and_gradients(task, arrays, {}), xla)[1], case)


@both_ways
def test_six_training_steps(name, xla):
    case, examples = reference_case(name, "train_steps"), reference_case(name, "classify_last")
    task = load(Classification, name, "classification_demo", labels=LABELS)
    settings = {key: x.item() for key, x in case.items() if x.ndim == 0}
    config = TrainConfig(**settings, train_batch_size=4, layer_decay_mode="gradient", xla=xla)
    step = TrainStep(task, config, local_device())
    batch = right_padded(examples) | {"label": examples["labels"]}
    results = take_steps(step, [batch] * 6)
    close([x.loss for x in results], case["loss"])
    close([x.learning_rate for x in results], case["rate"], 1e-9)
    close([x.gradient_norm for x in results], case["grad_norm"])
    close(task.outputs(tf.nest.map_structure(tf.constant, batch))["logits"], case["final_logits"])
