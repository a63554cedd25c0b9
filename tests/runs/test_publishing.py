"""Weights, what was tuned for them and their scores are stored together, and only by a run that should change them."""

import shutil

import pytest

import xlnet_tf
from tests import every_task
from tests.support import close, read_json, reviews, write_csv
from xlnet_tf.weights import saving

TEXTS = ["a good day", "the awful film"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def logits(location):
    return xlnet_tf.load(location).predict(TEXTS)["logits"]


@pytest.fixture
def flipped(tmp_path):
    """The labels are the wrong way round, so the least trained checkpoint has the lowest loss."""
    return write_csv(tmp_path / "flipped.csv", [(x, "neg" if label == "pos" else "pos") for x, label in reviews(20)])


def test_the_best_checkpoints_temperature_is_stored_with_its_weights(own_run, flipped, command):
    run = own_run["model_dir"]
    flags = {"model_dir": run, "do_eval": True, "eval_file": flipped, "eval_all_ckpt": True, "best_metric": "eval_loss"}
    before = contents(run / "model")
    command("classify", **flags)
    assert contents(run / "model") == before
    assert read_json(run / "eval_results.json")["step"] == 20
    assert xlnet_tf.load(run).results == {}  # they are another checkpoint's

    command("classify", **flags, calibrate=True)
    model = xlnet_tf.load(run)
    close(logits(run), logits(run / "checkpoints/step-20"), 0)
    stored = dict(model.results)
    assert stored.pop("step") == 20
    assert model.evaluate(flipped) == pytest.approx(stored)
    assert read_json(run / "model/config.json")["task"]["calibration_temperature"] > 1

    command("classify", **own_run | {"do_eval": True})  # which goes back to the last step
    close(logits(run), logits(run / "checkpoints/step-80"), 0)
    assert read_json(run / "model/config.json")["task"]["calibration_temperature"] is None


def test_no_score_outlives_its_weights(own_run, flipped, command):
    run = own_run["model_dir"]
    flags = own_run | {"do_eval": False, "model_dir": run, "overwrite": True, "train_steps": 1}
    command("classify", **flags | {"do_eval": True, "eval_file": flipped})
    command("classify", **flags | {"overwrite": False})  # which has nothing left to train
    assert xlnet_tf.load(run).results["eval_loss"] > 0
    command("classify", **flags | {"overwrite": False, "train_steps": 2})
    assert not any((run / name).exists() for name in ("eval_results.json", "report.html", "mistakes.csv"))
    assert xlnet_tf.load(run).results == {}
    settings = read_json(run / "settings.json")
    assert settings["train_steps"] == {"value": 2, "origin": "given"}
    assert settings["labels"] == {"value": ["neg", "pos"], "origin": "data"}
    assert {x["origin"] for x in settings.values()} == {"given", "model", "data", "default"}


def test_a_run_that_does_not_tune_leaves_the_threshold(own_run, flipped, command):
    run = own_run["model_dir"]
    command("classify", "do_eval", model_dir=run, eval_file=own_run["train_file"], target_precision=0.9)
    before = contents(run / "model")
    assert read_json(run / "model/config.json")["task"]["min_probability"] == 0
    unsure = write_csv(run.parent / "unsure.csv", [("the day", "pos"), ("a good and bad day", "neg")])
    command("classify", "do_predict", model_dir=run, predict_file=unsure, min_probability=1)
    assert "true" not in (run / "predictions.csv").read_text()
    output = command("classify", "do_eval", model_dir=run, eval_file=flipped, target_precision=0.9)
    assert "No threshold reaches" in output
    assert contents(run / "model") == before


def test_answering_a_labelled_file_elsewhere_leaves_the_model_and_its_scores(command, tmp_path):
    run = tmp_path / "run"
    saving.save(every_task.make("question_answering"), run / "model")
    (run / "eval_results.json").write_text('{"f1": 12.5}')
    before = contents(run / "model")
    path = every_task.write_data("question_answering", tmp_path, 6)
    command("squad", "do_predict", model_dir=run, predict_file=path, predict_dir=tmp_path / "elsewhere")
    assert contents(run / "model") == before
    assert xlnet_tf.load(run).results == {"f1": 12.5}
    assert read_json(tmp_path / "elsewhere/eval_results.json")["total"] == 6


@pytest.mark.parametrize("name", ["model.safetensors", "adam_m.safetensors"])
def test_loading_skips_the_checkpoint_that_resuming_skips(own_run, name):
    run = own_run["model_dir"]
    shutil.rmtree(run / "model")
    (run / "checkpoints/step-80" / name).write_bytes(b"cut")
    close(logits(run), logits(run / "checkpoints/step-60"), 0)


def test_a_settings_file_of_the_users_own_is_left(own_run, command):
    (path := own_run["model_dir"] / "settings.json").write_text('{"theme": "dark"}')
    assert "is a file of your own" in command("classify", **own_run)
    assert read_json(path) == {"theme": "dark"}
