"""Folders and hub names, with no PyTorch."""

import hashlib
import http.server
import json
import os
import pickle
import threading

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


LOAD = """
import json, sys, xlnet_tf
def attempt(name):
    try:
        return xlnet_tf.load(name).predict(["the film was good", "a bad day"])["logits"].tolist()
    except xlnet_tf.XLNetError as error:
        return str(error)
print(json.dumps([attempt(name) for name in sys.argv[1:]]))
assert not {"torch", "transformers"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_hub_name_through_the_real_client(saved, tmp_path):
    (model, home), fetched = saved, []
    (home / "pytorch_model.bin").write_bytes(b"not needed")

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path, ours = home / self.path.rpartition("/")[2], self.path.startswith("/owner/model/resolve/")
            self.body = path.read_bytes() if ours and path.is_file() else b""
            self.send_response(200 if self.body else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": hashlib.sha1(self.body).hexdigest(),
                "Content-Length": len(self.body),
            }
            headers |= {} if self.body else {"X-Error-Code": "EntryNotFound" if ours else "RepoNotFound"}
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            fetched.extend([self.path.rpartition("/")[2]] * bool(self.body))
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
        }
        env |= {"HF_HUB_CACHE": str(tmp_path / "cache/hub"), "HF_HUB_ETAG_TIMEOUT": "10"}
        logits, unknown = support.python(LOAD, "owner/model", "owner/other", env=env)
        server.shutdown()
    close(logits, model.predict(TEXTS)["logits"])
    assert sorted(fetched) == ["config.json", "model.safetensors", "spiece.model", "tokenizer_config.json"]
    assert "has no such model" in unknown
    cached, unreachable = support.python(LOAD, "owner/model", "owner/third", env=env)
    assert cached == logits
    assert "cannot be reached" in unreachable
