"""Of a large embedding table, only the rows that the data reads are updated. That must change no result."""

import json

import pytest

from tests import every_task, plans, support
from tests.support import close
from xlnet_tf.runs import plan
from xlnet_tf.training import checkpoints
from xlnet_tf.training.optimizer import TABLE
from xlnet_tf.weights.folder import read_tensors

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("classification", {}),
        ("classification", {"xla": True, "accumulation_steps": 2}),
        ("long_documents", {}),
        ("completion", {}),
    ],
)
def test_the_weights_are_those_of_a_dense_update(command, tmp_path, monkeypatch, name, more):
    script, flags = every_task.command_line(name, tmp_path)
    flags |= {"do_eval": False, "learning_rate": 0.01, "train_steps": 4, "save_steps": 2} | more
    command(script, **flags, model_dir=tmp_path / "run")
    dense = read_tensors(str(tmp_path / "run/model/model.safetensors"))
    dense = {key: read() for key, read in dense.items()}

    # It goes on from a checkpoint that has moments for every row.
    (tmp_path / "run/checkpoints/step-4").rename(tmp_path / "aside")
    monkeypatch.setattr(plan, "_SMALL_TABLE", 0)
    monkeypatch.setattr(plan, "LARGE_TABLE", 0)
    monkeypatch.setattr(checkpoints, "LARGE_TABLE", 0)
    assert "Resuming from step 2" in command(script, **flags, model_dir=tmp_path / "run")
    for key, read in read_tensors(str(tmp_path / "run/model/model.safetensors")).items():
        close(read(), dense[key], 1e-5)
    moments = read_tensors(str(tmp_path / "run/checkpoints/step-4/adam_m.safetensors"))[TABLE]()
    assert (len(moments) == len(dense[TABLE])) == (name == "completion")  # whose output layer is the table


def test_an_ordinary_table_is_stored_whole_so_that_any_device_can_resume(command, tmp_path, monkeypatch):
    flags = support.QUICK | {"train_file": support.write_csv(tmp_path / "a.csv", support.reviews(40)), "train_steps": 2}
    command("classify", **flags, model_dir=tmp_path / "whole")
    monkeypatch.setattr(plan, "_SMALL_TABLE", 0)
    assert plans.plan(**flags, model_dir=tmp_path / "rows").training.table_rows is not None
    assert plans.plan(**flags, model_dir=tmp_path / "rows", weight_decay=0.1).training.table_rows is None
    command("classify", **flags, model_dir=tmp_path / "rows")
    for name in ("model", "adam_m", "adam_v"):
        whole, rows = (read_tensors(f"{tmp_path}/{x}/checkpoints/step-2/{name}.safetensors") for x in ("whole", "rows"))
        close(rows[TABLE](), whole[TABLE](), 1e-6)


def test_two_devices_and_loss_scaling(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(support.read_json(support.AS_IN_2019["model_config_path"]) | {"n_token": 70000}))
    script, flags = every_task.command_line("classification", tmp_path, support.AS_IN_2019)
    flags |= {"model_config_path": config, "dropout": 0, "dropatt": 0, "learning_rate": 0.01, "train_steps": 4}
    runs = {"one": {}, "two": {"cpu_devices": 2, "xla": True}, "half": {"precision": "mixed_float16"}}
    losses = {}
    for name, more in runs.items():
        support.finish(support.start(script, **flags | more, model_dir=tmp_path / name))
        losses[name] = support.read_json(tmp_path / name / "eval_results.json")["eval_loss"]
    assert losses["two"] == pytest.approx(losses["one"], abs=1e-4)
    assert losses["half"] == pytest.approx(losses["one"], abs=0.01)
