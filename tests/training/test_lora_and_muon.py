"""Training low-rank updates only, and Muon's step."""

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import xlnet_tf
from tests import every_task
from tests.support import close, reviews, take_steps, write_csv
from xlnet_tf.config import TrainConfig
from xlnet_tf.model import lora
from xlnet_tf.training.devices import local_device
from xlnet_tf.training.optimizer import learning_rate, orthogonalized
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import saving


def first_batches(task, count):
    return list(every_task.training_data("classification", task, 8).batches(range(count), range(8)))


def test_it_starts_at_the_model_and_merging_changes_no_output():
    task = every_task.make("classification")
    [batch], names = first_batches(task, 1), set(task.weights)
    start = task.outputs(batch)["logits"].numpy()
    lora.attach(task.backbone, 2, seed=0)
    np.testing.assert_array_equal(task.outputs(batch)["logits"], start)
    rng = np.random.default_rng(0)
    for name in sorted(set(task.weights) - names):
        task.weights[name].assign(rng.normal(0, 0.05, task.weights[name].shape))
    traced = tf.function(task.outputs)
    apart = traced(batch)["logits"].numpy()
    assert np.abs(apart - start).max() > 0.1
    lora.merge(task.backbone)
    assert set(task.weights) == names
    close(task.outputs(batch)["logits"], apart, 1e-5)
    close(traced(batch)["logits"], apart, 1e-5)


def steps_taken(accumulation_steps=1, xla=False, **options):
    task = every_task.make("classification", config={"dropout": 0, "dropatt": 0, "n_layer": 1}, **options)
    lora.attach(task.backbone, 2, seed=0)
    config = TrainConfig(lora_rank=2, learning_rate=1e-3, xla=xla, accumulation_steps=accumulation_steps)
    step, before = TrainStep(task, config, local_device()), saving.values(task)
    results = take_steps(step, first_batches(task, 3))
    changed = {name for name, x in saving.values(task).items() if not np.array_equal(x, before[name])}
    assert changed == set(step.optimizer.m) == set(step.optimizer.v)
    assert changed == {name for name in task.weights if "lora_" in name or not name.startswith("xlnet/")}
    return np.array([(result.loss, result.gradient_norm) for result in results])


@pytest.mark.slow
def test_only_the_updates_and_the_head_train_however_the_step_is_computed():
    plain = steps_taken()
    close(steps_taken(accumulation_steps=2, recompute=True, xla=True) / plain, 1)
    close(steps_taken(precision="mixed_float16")[:, 0] / plain[:, 0], 1, 0.02)


def test_a_run_resumes_exactly_and_leaves_a_plain_model(command, tmp_path):
    saving.save(every_task.make("pretraining", config={"n_layer": 1}), tmp_path / "start")
    flags = {"init_checkpoint": tmp_path / "start", "train_file": write_csv(tmp_path / "a.csv", reviews(40))}
    flags |= {"model_dir": tmp_path / "run", "lora_rank": 2, "train_steps": 4, "save_steps": 2, "xla": False}
    assert "at rate 0.01" in command("classify", "do_train", **flags)
    whole, start = (load_file(tmp_path / x / "model.safetensors") for x in ("run/model", "start"))
    assert not [name for name in whole if "lora" in name]
    assert np.array_equal(whole["xlnet/embedding/table"], start["xlnet/embedding/table"])
    change = (whole["xlnet/layer_0/ff/layer_1/kernel"] - start["xlnet/layer_0/ff/layer_1/kernel"]).astype(float)
    assert np.linalg.matrix_rank(change, tol=1e-5) == 2
    checkpoint = saving.values(xlnet_tf.load(tmp_path / "run/checkpoints/step-4")._task)
    np.testing.assert_equal(checkpoint, whole)

    tf.io.gfile.rmtree(tmp_path / "run/checkpoints/step-4")
    assert "lora_rank was 2, is 0" in command("classify", "do_train", **flags | {"lora_rank": 0}, fails=True)
    assert "Resuming from step 2" in command("classify", "do_train", **flags)
    np.testing.assert_equal(load_file(tmp_path / "run/model/model.safetensors"), whole)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (16, 4, 8)])
def test_muons_step_keeps_the_singular_vectors_and_levels_the_values(shape):
    update = np.random.default_rng(0).normal(size=shape).astype(np.float32) * 1e-4
    found = orthogonalized(tf.constant(update)).numpy().reshape(shape[0], -1)
    left, _, right = np.linalg.svd(update.reshape(shape[0], -1), full_matrices=False)
    values = left.T @ found @ right.T / (0.2 * np.sqrt(max(found.shape)))
    close(values - np.diag(np.diag(values)), 0)
    assert 0.65 < np.diag(values).min() < np.diag(values).max() < 1.2


def test_wsd_holds_the_peak_and_then_falls_to_zero():
    config = TrainConfig(train_steps=110, warmup_steps=10, learning_rate=2, decay_method="wsd")
    close([learning_rate(config, step) for step in (5, 10, 70, 90, 110)], [1, 2, 2, 1, 0])


def test_saved_values_do_not_follow_later_training():
    variable = tf.Variable([1.0, 2.0])
    before = saving.snapshot(variable)
    tf.function(lambda: variable.assign_add([1, 1]), jit_compile=True)()
    between = saving.snapshot(variable)
    variable.assign_add([1, 1])
    assert (before.tolist(), between.tolist(), variable.numpy().tolist()) == ([1, 2], [2, 3], [3, 4])
