"""The client, against the built-in server and against TF Serving wherever there is one."""

import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time

import grpc
import numpy as np
import pytest
import requests
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests import every_task, support
from tests.support import close
from xlnet_tf import Client, Model, XLNetError
from xlnet_tf.serving.repository import Repository, Servable
from xlnet_tf.serving.server import Server

TEXTS = [text for text, _ in support.reviews(7)] + ["", "明天 Zoë"]


@pytest.fixture(scope="module")
def model():
    return Model(every_task.make("classification", labels=("neg", "好")))


@pytest.fixture(scope="module")
def export_dir(model, tmp_path_factory):
    model.export(folder := tmp_path_factory.mktemp("export"))
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def builtin(export_dir):
    with Server(str(export_dir), port=0, rest_port=0, max_request_bytes=2**16) as server:
        yield f"127.0.0.1:{server.port}", f"http://127.0.0.1:{server.rest_port}"


@pytest.fixture(scope="module", params=["builtin", "tensorflow_model_server"])
def addresses(request, export_dir):
    if request.param == "builtin":
        yield request.getfixturevalue("builtin")
        return
    if not shutil.which(request.param):
        pytest.skip("tensorflow_model_server is not on the PATH")
    ports = free_port(), free_port()
    process = support.start("serve", export_dir=export_dir, host="0.0.0.0", port=ports[0], rest_port=ports[1])
    try:
        for _ in range(240):
            with contextlib.suppress(XLNetError), Client(f"127.0.0.1:{ports[0]}", retries=0) as client:
                if client.status() == {1: "AVAILABLE"}:
                    break
            time.sleep(0.5)
        yield f"127.0.0.1:{ports[0]}", f"http://127.0.0.1:{ports[1]}"
    finally:
        process.terminate()


@pytest.mark.parametrize("kind", [0, 1], ids=["grpc", "rest"])
def test_the_client(addresses, model, kind):
    with Client(addresses[kind], batch_size=4) as client:
        assert client.status() == {1: "AVAILABLE"}
        assert client.metadata()["tokens"]["inputs"] == dict.fromkeys(("input_ids", "length", "segment_ids"), "int32")
        found, expected = client.predict(TEXTS), model.predict(TEXTS)
        assert found["label"].tolist() == expected["label"].tolist()
        close(found["logits"], expected["logits"])
        pieces = client.predict(TEXTS, signature="tokenize")
        rows = zip(pieces["input_ids"], pieces["length"], strict=True)
        assert [row[:n].tolist() for row, n in rows] == model.tokenizer.encode(TEXTS)
        ids = [[*row, 4, 3] for row in model.tokenizer.encode(TEXTS)]
        segments = [[0] * (len(row) - 1) + [2] for row in ids]
        found = client.predict(signature="tokens", input_ids=ids, segment_ids=segments, length=list(map(len, ids)))
        close(found["logits"], expected["logits"])
        with pytest.raises(XLNetError, match="takes text, not question"):
            client.predict(question=["Who?"])
    with (
        Client(addresses[kind], "other") as client,
        pytest.raises(XLNetError, match="does not serve the model 'other'"),
    ):
        client.predict(TEXTS)


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_a_server_that_is_down_or_silent(scheme):
    with (
        Client(f"{scheme}127.0.0.1:{free_port()}", retries=1) as client,
        pytest.raises(XLNetError, match="No server answers"),
    ):
        client.status()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"{scheme}127.0.0.1:{silent.getsockname()[1]}", timeout=0.3)
        with client, pytest.raises(XLNetError, match=r"did not answer in 0\.3 s"):
            client.status()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_cards_curl_line(addresses, export_dir, model):
    line = re.search(r"curl .*", (export_dir / "README.md").read_text())[0].replace(
        "http://localhost:8501", addresses[1]
    )
    reply = json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)
    close(reply["outputs"]["logits"], model.predict(["The ferry leaves at dawn."])["logits"])


def test_the_cards_signatures_and_program(export_dir, monkeypatch, capsys):
    card = (export_dir / "README.md").read_text()
    assert "| `tokenize` | `text` string[batch] |" in card
    monkeypatch.chdir(export_dir)
    exec("\n".join(re.findall(r"^    ((?:import|model|print)\b.*)", card, re.MULTILINE)), {})
    assert "'probabilities'" in capsys.readouterr().out


def test_a_bare_stub_and_rest_instances(addresses, model):
    request = predict_pb2.PredictRequest(
        model_spec={"name": "xlnet"}, inputs={"text": tf.make_tensor_proto(["good day"])}
    )
    with grpc.insecure_channel(addresses[0]) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)
    close(reply.outputs["logits"].float_val, expected := model.predict(["good day"])["logits"][0])
    for rows in (["good day"], [{"text": "good day"}], [{"b64": "Z29vZCBkYXk="}]):
        reply = requests.post(
            f"{addresses[1]}/v1/models/xlnet/versions/1:predict", json={"instances": rows}, timeout=30
        )
        close(reply.json()["predictions"][0]["logits"], expected)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 5000, 400),
        (b'{"instances": [1]}', 400),
        (b'{"instances": "text"}', 400),
        (b'{"instances": [["a"], "b"]}', 400),
        (b'{"instances": [{"text": "a"}, 3]}', 400),
        (b'{"instances": [{"b64": "!"}]}', 400),
        (b'{"inputs": {"other": ["a"]}}', 400),
        (b'{"inputs": ["a"], "instances": ["a"]}', 400),
        (b'{"inputs": ["a"], "signature_name": "none"}', 400),
        (
            b'{"signature_name": "tokens", "inputs": {"input_ids": [[1]], "segment_ids": [[0], [0]], "length": [1]}}',
            400,
        ),
        (b'{"signature_name": "tokens", "inputs": {"input_ids": [[1e99]], "segment_ids": [[0]], "length": [1]}}', 400),
        (b'{"instances": ["' + b"a" * 2**16 + b'"]}', 413),
    ],
    ids=range(13),
)
def test_a_bad_rest_request_gets_a_4xx(builtin, body, status):
    reply = requests.post(f"{builtin[1]}/v1/models/xlnet:predict", body, timeout=30)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_a_bad_grpc_request_gets_its_status(builtin):
    claims_much = tf.make_tensor_proto(["a"])
    claims_much.tensor_shape.dim[0].size = 2**40
    codes = grpc.StatusCode
    with grpc.insecure_channel(builtin[0]) as channel:
        for tensor, code in (
            (tf.make_tensor_proto([1]), codes.INVALID_ARGUMENT),
            (tf.make_tensor_proto("a"), codes.INVALID_ARGUMENT),
            (claims_much, codes.INVALID_ARGUMENT),
            (tf.make_tensor_proto(["a" * 2**17]), codes.RESOURCE_EXHAUSTED),
        ):
            request = predict_pb2.PredictRequest(model_spec={"name": "xlnet"}, inputs={"text": tensor})
            with pytest.raises(grpc.RpcError) as error:
                prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)
            assert error.value.code() == code


@pytest.mark.slow
def test_a_new_version_under_load_fails_no_request(export_dir, model, tmp_path):
    shutil.copytree(export_dir / "1", tmp_path / "1")
    newer, seen, stop = Model(every_task.make("classification", seed=1)), [], threading.Event()

    def ask(address):
        with Client(address, retries=0) as client:
            while not stop.wait(0.02):
                seen.append(None)
                seen.append(client.predict(TEXTS[:1])["logits"])

    with Server(str(tmp_path), port=0, rest_port=0) as server, Client(f"127.0.0.1:{server.port}") as client:
        threads = [
            threading.Thread(target=ask, args=[x]) for x in (client.address, f"http://127.0.0.1:{server.rest_port}")
        ]
        for thread in threads:
            thread.start()
        # As a slow copy would bring it: first without the end of its weights.
        newer.export(tmp_path / "elsewhere")
        data = next(tmp_path.glob("elsewhere/1/variables/*.data-*"))
        whole = data.read_bytes()
        data.write_bytes(whole[:100])
        (tmp_path / "elsewhere/1").rename(tmp_path / "2")
        time.sleep(2)
        assert client.status() == {1: "AVAILABLE"}
        (tmp_path / "2/variables" / data.name).write_bytes(whole)
        for _ in range(600):
            if client.status() == {2: "AVAILABLE"}:
                break
            time.sleep(0.1)
        time.sleep(0.3)
        stop.set()
        for thread in threads:
            thread.join()
    answers = [x for x in seen if x is not None]
    assert len(answers) * 2 == len(seen)
    matches = np.array(
        [np.abs(np.array(answers) - x.predict(TEXTS[:1])["logits"]).max(axis=(1, 2)) < 1e-4 for x in (model, newer)]
    )
    assert matches.any(axis=0).all()
    assert matches.any(axis=1).all()


def test_the_query_command(builtin, model, command, tmp_path):
    (tmp_path / "texts.txt").write_text("good day\nbad, old film\n")
    lines = command("query", server=builtin[1], input_file=tmp_path / "texts.txt").splitlines()
    close(
        [json.loads(x)["logits"] for x in lines if x[0] == "{"], model.predict(["good day", "bad, old film"])["logits"]
    )
    assert json.loads(lines[1])["text"] == "bad, old film"
    assert json.loads(lines[1])["label_names"] == ["neg", "好"]
    assert "AVAILABLE" in command("query", "status", server=builtin[0])


def test_serve_starts_the_official_server_only_for_every_interface(export_dir, command, tmp_path, monkeypatch):
    (program := tmp_path / "tensorflow_model_server").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    def execv(_, arguments):
        raise XLNetError("would run " + " ".join(arguments))

    def builtin_server(_, __, host, *rest):
        raise XLNetError(f"would listen on {host}")

    monkeypatch.setattr(os, "execv", execv)
    monkeypatch.setattr("xlnet_tf.cli.serve.Server", builtin_server)
    assert "would listen on 127.0.0.1" in command("serve", export_dir=export_dir, fails=True)
    assert f"would run {program} --model_name=xlnet --model_base_path={export_dir}" in command(
        "serve", export_dir=export_dir, host="0.0.0.0", fails=True
    )
    assert "Name the folder above it" in command("serve", export_dir=export_dir / "1", fails=True)


def test_closing_waits_for_the_servers_threads(export_dir, monkeypatch):
    looking, done = threading.Event(), threading.Event()
    with Server(str(export_dir), port=0, rest_port=0) as server:
        monkeypatch.setattr(server.models, "refresh", lambda: (looking.set(), time.sleep(1.5), done.set()))
        assert looking.wait(30)
    assert done.is_set()


def test_the_newest_good_version_is_served_and_a_half_copied_one_is_tried_again(export_dir, tmp_path, capfd):
    for version in "123":
        shutil.copytree(export_dir / "1", tmp_path / version)
    data = next(tmp_path.glob("2/variables/*.data-*"))
    whole = data.read_bytes()
    data.write_bytes(bytes(len(whole)))  # as a copy that takes its room first
    (tmp_path / "3/saved_model.pb").write_bytes(b"\xff" * 9)
    models, output = Repository(str(tmp_path), "xlnet"), capfd.readouterr().err
    assert models.version == 1
    assert re.search(r"/3 does not load.*pars.*\n(.*\n)*.*/2 does not load.*[Cc]hecksum", output), output
    models.refresh()
    assert "does not load" not in capfd.readouterr().err
    data.write_bytes(whole)
    models.refresh()
    assert models.version == 2


def test_a_bad_row_is_flagged_and_spoils_no_other(export_dir):
    signatures = tf.saved_model.load(export_dir / "1").signatures
    found = signatures["tokenize"](text=tf.constant([b"old river " * 15000] + [b"a"] * 1000))
    assert found["input_ids"].shape == (1001, 4096)
    assert found["truncated"].numpy().tolist() == [True] + [False] * 1000

    ids = np.full((5, 20_000), 20, np.int32)
    ids[2, 1] = 10**6
    ids[4, 5] = -1  # which is padding
    length = [5, 20_000, 5, 0, 5]
    request = {"input_ids": ids, "segment_ids": ids * 0, "length": np.array(length, np.int32)}
    found = Servable(str(export_dir / "1")).predict("tokens", request)
    assert found["invalid"].tolist() == [False, True, True, True, False]
    row = tf.constant(ids[:1, :5])
    alone = signatures["tokens"](input_ids=row, segment_ids=tf.zeros_like(row), length=tf.constant([5]))["logits"]
    support.close(found["logits"][[0, 4]], [alone[0]] * 2)


def test_each_version_has_its_own_labels(export_dir, tmp_path):
    shutil.copytree(export_dir, tmp_path, dirs_exist_ok=True)
    newer = Model(every_task.make("classification", labels=("好", "neg"))).export(tmp_path, tokens=False, force=True)
    found = [support.read_json(tmp_path / f"{version}/assets.extra/model.json") for version in (1, 2)]
    assert [x["labels"] for x in found] == [["neg", "好"], ["好", "neg"]]
    assert (found[0]["task"], found[0]["tokenizer"]["uncased"]) == ("classification", False)
    assert set(Servable(newer).signatures) == {"serving_default", "label_names"}
    assert "--rest_api_timeout_in_ms=60000" in (tmp_path / "compose.yaml").read_text()


def test_a_full_queue_is_not_called_a_missing_server():
    def refuse(_, context):
        context.abort(grpc.StatusCode.UNAVAILABLE, "The batch scheduling queue is full")

    methods = {"GetModelStatus": grpc.unary_unary_rpc_method_handler(refuse)}
    handler = grpc.method_handlers_generic_handler("tensorflow.serving.ModelService", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", retries=1) as client, pytest.raises(XLNetError, match="is overloaded"):
        client.status()
    server.stop(0)


def test_the_client_is_safe_from_the_servers_batching(tmp_path, monkeypatch):
    """This server batches as TF Serving does: it cannot pad an empty tensor, and it replies at the merged width."""
    model, predict = Model(every_task.make("multiple_choice")), Servable.predict
    model.export(tmp_path, tokens=False)

    def merged(self, signature, inputs):
        assert inputs["options"].shape[1] > 0
        return predict(self, signature, inputs | {"options": np.pad(inputs["options"], [(0, 0), (0, 3)], "wrap")})

    monkeypatch.setattr(Servable, "predict", merged)
    with Server(str(tmp_path), port=0, rest_port=0) as server:
        for address in (f"127.0.0.1:{server.port}", f"http://127.0.0.1:{server.rest_port}"):
            with Client(address, retries=0) as client:
                inputs = {"context": ["a day"], "question": ["good?"], "options": [["fine", "poor"]]}
                close(client.predict(**inputs)["probabilities"], model.predict(**inputs)["probabilities"])
                assert client.predict(**inputs | {"options": [[]]})["probabilities"].shape == (1, 1)
