"""The tests that need a GPU: `pytest -m gpu`. Each has a process of its own, since this one hides the GPUs."""

import os
import subprocess
import sys

import pytest

from tests import every_task, support
from tests.support import finish, read_json

pytestmark = pytest.mark.gpu
COUNT_GPUS = "import xlnet_tf, tensorflow as tf; print(len(tf.config.list_physical_devices('GPU')))"


@pytest.fixture(scope="module")
def gpu():
    """The environment in which a process sees the GPU."""
    env = {"XLNET_TF_TEST_GPU": "1", "CUDA_VISIBLE_DEVICES": os.environ["XLNET_TF_TEST_VISIBLE_GPUS"], "XLA_FLAGS": ""}
    if not support.python(COUNT_GPUS, env=env):
        pytest.skip("TensorFlow finds no GPU")
    return env


def test_the_check_passes(gpu):
    output = finish(support.start("check", env=gpu))
    assert "GPU 0" in output
    assert "All checks passed" in output


def test_the_2019_numbers_hold(gpu):
    command = [sys.executable, "-m", "pytest", "-q", "tests/model/test_reference.py"]
    done = subprocess.run(command, cwd=support.ROOT, env=os.environ | gpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.mark.parametrize("name", every_task.TRAINABLE)
def test_every_task_trains_evaluates_and_exports(gpu, command, name, tmp_path):
    script, flags = every_task.command_line(name, tmp_path)
    flags |= {"train_steps": 5, "log_steps": 5, "learning_rate": 1e-3, "strategy": "single"}
    command(script, **flags, model_dir=tmp_path / "cpu")
    flags |= {"xla": True, "precision": "auto", "export_dir": tmp_path / "export", "export_device": "gpu"}
    flags["force_export"] = True  # a few steps may learn nothing
    output = finish(support.start(script, **flags, export_precision="float16", model_dir=tmp_path / "gpu", env=gpu))
    assert "on the GPU" in output
    assert "Exported" in output
    found, expected = (read_json(tmp_path / run / "train_log.jsonl")["loss"] for run in ("gpu", "cpu"))
    assert found == pytest.approx(expected, rel=0.03)
