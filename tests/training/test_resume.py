"""Runs that are stopped, damaged, changed or started twice."""

import errno
import os
import random
import signal
import time

import pytest

from tests import every_task, support
from tests.support import MICRO, read_jsonl
from xlnet_tf import files
from xlnet_tf.runs import run_dir
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import folder
from xlnet_tf.weights.model_dir import checkpoint_steps, newest_checkpoint


@pytest.fixture(scope="module")
def pretrain(tmp_path_factory):
    text = every_task.write_data("pretraining", tmp_path_factory.mktemp("text"))
    flags = {
        "input_glob": text,
        "seq_len": 24,
        "mem_len": 16,
        "train_batch_size": 4,
        "learning_rate": 0.003,
        "do_eval": False,
    }
    return MICRO | flags | {"train_steps": 12, "log_steps": 3, "save_steps": 4}


@pytest.fixture
def classify(tmp_path):
    flags = {"train_file": every_task.write_data("classification", tmp_path), "do_train": True}
    return MICRO | flags | {"train_steps": 4, "save_steps": 2, "model_dir": tmp_path / "run"}


def weights(run):
    return files.read_bytes(f"{run}/model/model.safetensors")


def logged(run):
    return [(line["step"], line["loss"]) for line in read_jsonl(run / "train_log.jsonl")]


def signal_at(monkeypatch, step, number):
    real = TrainStep.launch

    def call(self, batches, first):
        if first == step - 1:
            signal.raise_signal(number)
        return real(self, batches, first)

    monkeypatch.setattr(TrainStep, "launch", call)


def test_a_stopped_and_then_a_damaged_run_end_bit_for_bit_the_same(command, pretrain, tmp_path, monkeypatch):
    command("pretrain", **pretrain, model_dir=tmp_path / "whole")
    run = tmp_path / "broken"
    for step, number in ((5, signal.SIGTERM), (10, signal.SIGINT)):
        with monkeypatch.context() as patch:
            signal_at(patch, step, number)
            assert f"saved at step {step}" in command("pretrain", **pretrain, model_dir=run, fails=True)
    state = run / "checkpoints/step-10/adam_v.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"?")
    output = command("pretrain", **pretrain, model_dir=run, max_save=2)
    assert "step-10 is damaged" in output
    assert "Resuming from step 8" in output
    assert weights(run) == weights(tmp_path / "whole")
    assert logged(run) == logged(tmp_path / "whole")
    assert [line["resumed_from"] for line in read_jsonl(run / "train_log.jsonl")] == [0, 5, 8, 8]
    assert checkpoint_steps(str(run)) == [8, 12]


def test_changed_settings_are_named(command, classify):
    command("classify", **classify | {"train_steps": 3})
    assert checkpoint_steps(str(classify["model_dir"])) == [2, 3]  # the last step is always saved
    output = command("classify", **classify, seed=1, max_seq_length=64, fails=True)
    assert "seed was 0, is 1" in output
    assert "max_seq_length was 128, is 64" in output
    assert "train_steps was 3, is 4" in command("classify", **classify)
    support.write_csv(classify["train_file"], support.reviews(22, seed=1))
    assert "training data was" in command("classify", **classify, fails=True)


def test_a_stray_index_file_is_named(command, classify):
    classify["model_dir"].mkdir()
    (classify["model_dir"] / "search.index").touch()
    assert "run/search.index" in command("classify", **classify, fails=True)


def test_a_second_run_is_locked_out(command, classify):
    with run_dir.locked(str(classify["model_dir"])):
        assert "Another run is writing" in command("classify", **classify, fails=True)


def test_a_full_disk_and_a_wild_loss_harm_no_checkpoint(command, classify, monkeypatch):
    command("classify", **classify)
    run, longer = classify["model_dir"], classify | {"train_steps": 8}
    before, real = weights(run), folder.write_tensors

    def write(path, tensors):
        real(path, tensors)
        if path.endswith("adam_m.safetensors"):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_tensors", write)
        assert "The disk is full" in command("classify", **longer, fails=True)
    assert "not finite at step 6" in command("classify", **longer, learning_rate=1e30, fails=True)
    assert sorted(x.name for x in (run / "checkpoints").iterdir()) == ["step-2", "step-4"]
    assert newest_checkpoint(str(run)).endswith("step-4")
    assert weights(run) == before


@pytest.mark.slow
def test_a_model_dir_that_is_no_local_path(command, classify, monkeypatch):
    """TensorFlow's ram:// goes through the code that gs:// does, but appends where a bucket replaces."""
    copy = files.gfile.copy
    monkeypatch.setattr(files.gfile, "copy", lambda source, to, overwrite=False: files.remove(to) or copy(source, to))
    command("classify", **classify)
    remote = classify | {"model_dir": "ram://bucket/run", "export_dir": "ram://bucket/export", "export_inputs": "ids"}
    remote["force_export"] = True  # it learns nothing in four steps
    command("classify", **remote)
    files.remove("ram://bucket/run/checkpoints/step-4/progress.json")  # as if the upload were cut short
    assert "Resuming from step 2" in command("classify", **remote)
    assert weights("ram://bucket/run") == weights(classify["model_dir"])
    assert files.gfile.exists("ram://bucket/export/2/saved_model.pb")


def kill_and_restart(flags, run, kills, rng):
    """SIGKILLs a run at random steps, every other time during a save. Returns how many saves were cut short."""
    cut_short = 0
    for n in range(kills):
        process = support.start("pretrain", **flags, model_dir=run)
        wanted = (n + rng.random()) * flags["train_steps"] * 0.8 / kills
        for line in process.stdout:
            if line.startswith("step ") and int(line[5:].partition("/")[0].replace(",", "")) >= wanted:
                break
        while n % 2 and process.poll() is None and not list(run.glob("checkpoints/.partial-*")):
            time.sleep(0.0005)
        time.sleep(rng.random() * 0.004)
        process.kill()
        support.finish(process, -9)
        cut_short += bool(list(run.glob("checkpoints/.partial-*")))
    support.finish(support.start("pretrain", **flags, model_dir=run))
    return cut_short


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again(pretrain, tmp_path):
    kills = int(os.environ.get("XLNET_TF_TEST_KILLS", 4))
    flags = pretrain | {"train_steps": 40 * kills, "log_steps": 2, "save_steps": 7, "xla": True}
    support.finish(support.start("pretrain", **flags, model_dir=tmp_path / "whole"))
    cut_short = kill_and_restart(flags, tmp_path / "broken", kills, random.Random(0))
    print(f"{cut_short} of {kills} kills cut a save short")
    assert cut_short
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")
