"""Hub names, through the real client and a stand-in hub on loopback."""

import errno
import hashlib
import http.server
import threading

import huggingface_hub
import pytest

from tests import encoders, every_task, support
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.weights import hub

LOAD = """
import json, sys, time, xlnet_tf
from xlnet_tf import startup
startup.import_tensorflow()
from xlnet_tf.weights.opening import open_model
time.sleep = lambda seconds: None  # the client waits between its tries

def attempt(name):
    try:
        if "bert" in name:
            return vars(open_model(name).pooling)
        return xlnet_tf.load(name).predict(["the film was good", "a bad day"])["logits"].tolist()
    except xlnet_tf.XLNetError as error:
        return str(error)
print(json.dumps({name: attempt(name) for name in sys.argv[1:]}))
assert not {"torch", "transformers"} & set(sys.modules)
"""


def stand_in(home, statuses, fetched):
    """Serves the folders under `home`. `statuses` has those of the models or files that fail."""

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, _, file = self.path.strip("/").partition("/resolve/main/")
            path = home / name / file
            status = statuses.get(name) or statuses.get(f"{name}/{file}") or (200 if path.is_file() else 404)
            self.body = path.read_bytes() if status == 200 else b""
            self.send_response(status)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(self.body).hexdigest()}
            if status == 404 and not name.startswith("mirror/"):  # a mirror may say no more than 404
                headers["X-Error-Code"] = "EntryNotFound" if (home / name).exists() else "RepoNotFound"
            for key, value in (headers | {"Content-Length": len(self.body)}).items():
                self.send_header(key, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            fetched.extend([self.path.replace("/resolve/main", "").strip("/")] * bool(self.body))
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    return http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)


@pytest.mark.slow
def test_hub_names_and_each_cause_of_failure(tmp_path):
    home, fetched = tmp_path / "hub", []
    model = Model(every_task.make("classification"))
    model.save(home / "owner/model", "huggingface")
    (home / "owner/model/pytorch_model.bin").write_bytes(b"not needed")
    for name in ("owner/bert", "mirror/bert", "busy/bert"):
        encoders.write(home / name, pooling="cls")
    encoders.write(home / "owner/mpnet", model_type="mpnet")
    (encoders.write(home / "bpe/bert") / "tokenizer.json").write_text('{"model": {"merges": []}}')
    (home / "owner/adapter").mkdir()
    statuses = {"owner/limited": 429, "owner/down": 503, "owner/denied": 403, "busy/bert/modules.json": 503}
    causes = {
        "owner/other": "has no such model",
        "owner/adapter": "has no config.json",
        "owner/limited": "limits the rate of your requests",
        "owner/down": "HTTP 503",
        "owner/denied": "refuses it",
        "busy/bert": "HTTP 503",  # and not a model that has no such file
        "owner/mpnet": "These work",
        "bpe/bert": "These work",
    }
    good = ["owner/model", "owner/bert", "mirror/bert"]
    with stand_in(home, statuses, fetched) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache/hub")}
        env |= {"HF_HUB_ETAG_TIMEOUT": "10"}
        online = support.python(LOAD, *good, *causes, env=env)
        server.shutdown()
    close(online["owner/model"], model.predict(["the film was good", "a bad day"])["logits"])
    assert online["owner/bert"] == online["mirror/bert"] == {"pooling": "cls", "normalize": True}
    assert {name: online[name] for name, cause in causes.items() if cause not in online[name]} == {}
    ours = sorted(path.rpartition("/")[2] for path in fetched if path.startswith("owner/model/"))
    assert ours == ["config.json", "model.safetensors", "spiece.model", "tokenizer_config.json"]
    assert [path for path in fetched if path.endswith(hub.WEIGHT_FILES)] == [f"{x}/model.safetensors" for x in good]

    offline = support.python(LOAD, *good, "owner/third", env=env)
    assert "cannot be reached" in offline.pop("owner/third")
    assert offline == {name: online[name] for name in good}


@pytest.mark.parametrize("filename", ["config.json", "added_tokens.json"])
def test_a_full_disk_is_neither_the_network_nor_an_absent_file(monkeypatch, filename):
    def download(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(XLNetError, match=r"cannot be stored in .*No space left"):
        hub.fetch("owner/model", filename)
