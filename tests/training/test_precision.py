"""Training steps in bfloat16 on a CPU that has it, with all else in float32."""

import json

import pytest

import xlnet_tf
from tests import every_task
from tests.plans import plan
from tests.support import AS_IN_2019, QUICK, close, read_json, reviews, write_csv
from xlnet_tf import hardware
from xlnet_tf.model.parts import computing_in
from xlnet_tf.weights import saving


@pytest.fixture
def has_bfloat16(monkeypatch):
    """Any CPU can imitate it, and any width counts."""
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    monkeypatch.setattr(hardware, "_LEAST_WIDTH_FOR_BFLOAT16", 0)


@pytest.fixture
def flags(tmp_path):
    return {"train_file": write_csv(tmp_path / "a.csv", reviews(64)), "model_dir": tmp_path / "run", "do_train": True}


@pytest.mark.parametrize(
    ("given", "steps", "all_else"),
    [
        (QUICK, "mixed_bfloat16", "float32"),
        (QUICK | {"precision": "auto"}, "mixed_bfloat16", "float32"),
        (QUICK | {"precision": "float32"}, "float32", "float32"),
        (QUICK | {"precision": "mixed_float16"}, "mixed_float16", "mixed_float16"),
        (QUICK | {"xla": True}, "float32", "float32"),
        (AS_IN_2019, "float32", "float32"),
    ],
)
def test_the_choice(has_bfloat16, flags, given, steps, all_else):
    made = plan(**flags | given)
    assert (made.training.precision, made.settings["precision"]) == (steps, all_else)


@pytest.mark.parametrize(("device", "width", "has_it"), [("GPU", 768, True), ("CPU", 128, True), ("CPU", 768, False)])
def test_where_it_is_not_the_default(device, width, has_it, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: has_it)
    assert hardware.training_precision(device, width, xla=False) == "float32"


@pytest.mark.parametrize("name", every_task.TRAINABLE)
def test_switched_layers_are_as_if_they_were_made_so(name):
    def policies(task):
        return [x.dtype_policy.name for top in (task.backbone, *task.heads) for x in top._flatten_layers()]

    task, half = (every_task.make(name, precision=x, config={"n_layer": 1}) for x in ("float32", "mixed_bfloat16"))
    with computing_in("mixed_bfloat16", [task.backbone, *task.heads]):
        assert policies(task) == policies(half)
    assert set(policies(task)) == {"float32"}


def test_a_run_is_scored_in_float32_and_resumes_exactly(has_bfloat16, flags, monkeypatch):
    home, rows = flags["model_dir"], flags.pop("train_file")
    flags |= QUICK | {"train_steps": 4, "save_steps": 2, "eval_steps": 4, "verbose": False}
    whole = xlnet_tf.fine_tune(rows, rows, **flags)
    in_float32 = xlnet_tf.load(home).evaluate(rows)["eval_loss"]
    close(whole.results["eval_loss"], in_float32, 1e-6)
    close(json.loads((home / "eval_log.jsonl").read_text().splitlines()[-1])["eval_loss"], in_float32, 1e-6)
    exact = xlnet_tf.fine_tune(rows, **flags | {"precision": "float32", "model_dir": None, "eval_steps": 0})
    assert 0 < abs(exact.history[0]["loss"] - whole.history[0]["loss"]) < 0.02

    (home / "checkpoints/step-4").rename(home.parent / "aside")
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: False)
    resumed = saving.values(xlnet_tf.fine_tune(rows, rows, **flags)._task)
    assert all((resumed[name] == value).all() for name, value in saving.values(whole._task).items())

    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: True)
    progress = read_json(path := home / "checkpoints/step-4/progress.json")
    del progress["precision"]  # which no release stored
    path.write_text(json.dumps(progress))
    del flags["verbose"]
    assert plan(**flags, train_file=rows, eval_file=rows, do_eval=True).training.precision == "float32"
