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

OLD = "a" * 40
LOAD = """
import json, sys, time, xlnet_tf
from xlnet_tf import startup
startup.import_tensorflow()
from xlnet_tf.weights.opening import open_model
waits = []
time.sleep = waits.append  # as the client does between its tries

def attempt(name):
    try:
        if "bert" in name:
            return vars(open_model(name).pooling)
        return xlnet_tf.load(name).predict(["the film was good", "a bad day"])["logits"].tolist()
    except xlnet_tf.XLNetError as error:
        return str(error)
results = {name: attempt(name) for name in sys.argv[1:]}
print(json.dumps(results | {"waits": len(waits)}))
assert not {"torch", "transformers"} & set(sys.modules)
"""


def stand_in(home, statuses, fetched):
    """Serves the folders under `home`. `statuses` has those of the models or files that fail.

    Each model has the commit `OLD`, which is also the tag v1. The branch of moved/bert leaves it after one download.
    """

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, _, rest = self.path.strip("/").partition("/resolve/")
            revision, _, file = rest.partition("/")
            self.file = f"{name}/{file}"
            has_moved = revision == "main" and "moved/bert/config.json" in fetched and name == "moved/bert"
            path = home / ("moved/later" if has_moved else name) / file
            path = path if revision in ("main", "v1", OLD) else home / "nothing"
            status = statuses.get(name) or statuses.get(f"{name}/{file}") or (200 if path.is_file() else 404)
            self.body = path.read_bytes() if status == 200 else b""
            self.send_response(status)
            headers = {"X-Repo-Commit": "b" * 40 if has_moved else OLD, "ETag": hashlib.sha1(self.body).hexdigest()}
            if status == 404 and not name.startswith("mirror/"):  # a mirror may say no more than 404
                headers["X-Error-Code"] = "EntryNotFound" if (home / name).exists() else "RepoNotFound"
                if revision == "v2":
                    headers["X-Error-Code"] = "RevisionNotFound"
            for key, value in (headers | {"Content-Length": len(self.body)}).items():
                self.send_header(key, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            fetched.extend([self.file] * bool(self.body))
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
    for name in ("owner/bert", "mirror/bert", "busy/bert", "moved/bert", "tagged/bert"):
        encoders.write(home / name, pooling="cls")
    encoders.write(home / "moved/later", pooling="max")
    encoders.write(home / "owner/t5", model_type="t5")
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
        "owner/t5": "These work",
        "tagged/bert@v2": "no such model at that revision",
        "bpe/bert": "These work",
    }
    good = ["owner/model", "owner/bert", "mirror/bert", "moved/bert", "tagged/bert@v1"]
    with stand_in(home, statuses, fetched) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        env |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache/hub")}
        env |= {"HF_HUB_ETAG_TIMEOUT": "10"}
        online = support.python(LOAD, *good, *causes, env=env)
        server.shutdown()
    close(online["owner/model"], model.predict(["the film was good", "a bad day"])["logits"])
    assert [online[name] for name in good[1:]] == [{"pooling": "cls", "normalize": True}] * 4
    assert {name: online[name] for name, cause in causes.items() if cause not in online[name]} == {}
    ours = sorted(path.rpartition("/")[2] for path in fetched if path.startswith("owner/model/"))
    assert ours == ["config.json", "model.safetensors", "spiece.model", "tokenizer_config.json"]
    weights = [f"{name.removesuffix('@v1')}/model.safetensors" for name in good]
    assert [path for path in fetched if path.endswith(hub.WEIGHT_FILES)] == weights

    # Another program's download leaves no word on the files that it had no use for.
    for cached in (tmp_path / "cache/hub/models--owner--bert").glob("*/*/*.json"):
        if cached.name != "config.json":
            cached.unlink()
    offline = support.python(LOAD, *good, f"tagged/bert@{OLD}", env=env)
    assert offline.pop("waits") == 0
    assert offline.pop("owner/bert")["pooling"] == "unknown"
    assert offline.pop(f"tagged/bert@{OLD}") == online["tagged/bert@v1"]
    assert offline == {name: online[name] for name in good if name != "owner/bert"}
    assert "cannot be reached" in support.python(LOAD, "owner/third", env=env)["owner/third"]


@pytest.mark.parametrize("filename", ["config.json", "added_tokens.json"])
def test_a_full_disk_is_neither_the_network_nor_an_absent_file(monkeypatch, tmp_path, filename):
    def download(name, wanted, revision):
        if wanted == filename:
            raise OSError(errno.ENOSPC, "No space left on device")
        return tmp_path / OLD / wanted

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(XLNetError, match=r"cannot be stored in .*No space left"):
        hub.Repository("owner/model").fetch(filename)
