"""Hugging Face folders, with no PyTorch."""

import json
import os
import pickle

import numpy as np
import pytest

import xlnet_tf
from tests import every_task, support
from tests.support import close
from xlnet_tf import Model, XLNetConfig, XLNetError
from xlnet_tf.weights import huggingface, torch_file

TEXTS = ["the film was good", "a bad day"]


@pytest.fixture
def saved(tmp_path):
    model = Model(every_task.make("classification"))
    model.save(tmp_path / "hub", "huggingface")
    return model, tmp_path / "hub"


def test_the_released_configs_open(shared):
    english, chinese = (
        huggingface.read_config(str(shared / f"data/hf_{x}/config.json"))[0]
        for x in ("xlnet-base-cased", "chinese-xlnet-base")
    )
    assert english == XLNetConfig()
    assert chinese == XLNetConfig(ff_activation="relu")


def test_old_keys_nulls_and_unknown_keys(saved):
    model, home = saved
    values = support.read_json(home / "config.json")
    values |= {"n_token": values.pop("vocab_size"), "clamp_len": None, "finetuning_task": None, "novelty": [1]}
    del values["model_type"], values["d_head"]
    (home / "config.json").write_text(json.dumps(values))
    loaded = xlnet_tf.load(home)
    assert loaded.labels == ("neg", "pos")
    close(loaded.predict(TEXTS)["logits"], model.predict(TEXTS)["logits"])


def test_a_truncated_file(saved):
    path = saved[1] / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(XLNetError, match="cut short"):
        xlnet_tf.load(saved[1])


@pytest.mark.parametrize("name", ["pytorch_zip.bin", "pytorch_legacy.bin"])
def test_both_pytorch_layouts(name, tmp_path):
    """The files hold a 3 x 4 range as float32, its transpose, a slice of it, and half-precision copies."""
    tensors, grid = torch_file.read_tensors(str(support.FIXTURES / name)), np.arange(12).reshape(3, 4)
    expected = {"plain": grid, "transposed": grid.T, "slice": grid[1:, ::2], "half": grid, "bfloat": grid}
    assert {key: read().astype(int).tolist() for key, read in tensors.items()} == {
        k: v.tolist() for k, v in expected.items()
    }
    (tmp_path / name).write_bytes((support.FIXTURES / name).read_bytes()[:-30])
    with pytest.raises(XLNetError, match="cut short"):
        torch_file.read_tensors(str(tmp_path / name))


def test_a_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.bin").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(XLNetError, match=r"asks for posix\.mkdir"):
        torch_file.read_tensors(str(tmp_path / "a.bin"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"config": {"d_head": 4}}, "n_head"),
        ({"config": {"d_embed": 8}}, "factorised"),
        ({"summary_type": "attn"}, "`attn` summary"),
    ],
)
def test_what_transformers_cannot_express_is_refused(tmp_path, options, reason):
    with pytest.raises(XLNetError, match=reason):
        Model(every_task.make("classification", **options)).save(tmp_path / "hub", "huggingface")
    assert not list(tmp_path.iterdir())
