"""The client, against the built-in server and against TF Serving wherever there is one."""

import concurrent.futures
import contextlib
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from unittest import mock

import grpc
import numpy as np
import pytest
import requests
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tests import every_task, support
from tests.support import close
from xlnet_tf import Client, Model, XLNetError
from xlnet_tf.cli import query
from xlnet_tf.serving.repository import HarmfulRequest, Repository, Servable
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


@pytest.fixture(autouse=True)
def harmful(monkeypatch):
    """The requests that would have hurt TF Serving. A test that sends one on purpose takes it out again."""
    refusals = []

    def noted(error, message):
        refusals.append(message)
        XLNetError.__init__(error, message)

    monkeypatch.setattr(HarmfulRequest, "__init__", noted)
    yield refusals
    assert not refusals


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
        (json.dumps({"instances": ["a"] * 1025}).encode(), 400),
        (rb'{"instances": ["\ud800"]}', 400),
    ],
    ids=range(15),
)
def test_a_bad_rest_request_gets_a_4xx(builtin, body, status, harmful):
    reply = requests.post(f"{builtin[1]}/v1/models/xlnet:predict", body, timeout=30)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    harmful.clear()


def test_what_would_hurt_the_real_server_is_refused_with_a_warning(builtin, harmful, capfd):
    url = f"{builtin[1]}/v1/models/xlnet:predict"
    no_width = {"signature_name": "tokens", "inputs": {"input_ids": [[]], "segment_ids": [[]], "length": [0]}}
    for body in ({"inputs": []}, {"instances": []}, {"instances": [["a"]]}, no_width):
        assert requests.post(url, json=body, timeout=30).status_code == 400
        assert harmful.pop()
        assert "could hang or stop TF Serving" in capfd.readouterr().err
    assert requests.post(url + "?a=b", json={"instances": ["a"]}, timeout=30).status_code == 400


@pytest.mark.parametrize("kind", [0, 1], ids=["grpc", "rest"])
def test_the_client_sends_nothing_that_misfits(addresses, kind):
    with Client(addresses[kind], batch_size=5000) as client:
        for signature, inputs, message in (
            ("serving_default", {"text": [["a", "b"]]}, "text must hold one value for each row"),
            ("serving_default", {"text": [7]}, "row 0 has the wrong type"),
            ("tokens", {"input_ids": [1], "segment_ids": [0], "length": [1]}, "must hold a list of numbers"),
        ):
            with pytest.raises(XLNetError, match=message):
                client.predict(signature=signature, **inputs)
        nothing = client.predict([])
        assert (nothing["label"].shape, nothing["logits"].shape, nothing["truncated"].dtype) == ((0,), (0, 2), bool)
        assert client.predict(signature="tokens", input_ids=[], segment_ids=[], length=[])["logits"].shape == (0, 2)
        assert client.predict(signature="tokens", input_ids=[[]], segment_ids=[[]], length=[0])["invalid"].all()
        assert len(client.predict(["\ud800"] + ["a"] * 1030)["label"]) == 1031


def test_the_probability_and_the_embedding(addresses, model):
    with Client(addresses[0]) as client:
        answers = client.predict(TEXTS)
        vectors = client.predict(TEXTS, signature="embed")["embedding"]
    assert (answers.version, answers.labels) == (1, model.labels)
    close(answers["probability"], answers["probabilities"].max(axis=1))
    close(vectors[:7], model.embed(TEXTS[:7], pooling="cls"))
    weights = {name: weight.numpy() for name, weight in model._task.weights.items()}
    summary = np.tanh(vectors @ weights["summary/projection/kernel"] + weights["summary/projection/bias"])
    close(summary @ weights["logits/kernel"] + weights["logits/bias"], answers["logits"])


def test_a_bad_grpc_request_gets_its_status(builtin, harmful):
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
        for spec, code in (
            ({"name": "xlnet", "signature_name": "none"}, codes.FAILED_PRECONDITION),
            ({}, codes.INVALID_ARGUMENT),
        ):
            with pytest.raises(grpc.RpcError) as error:
                prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(
                    predict_pb2.PredictRequest(model_spec=spec), timeout=30
                )
            assert error.value.code() == code
    assert len(harmful) == 2  # the wrong type, and the wrong rank
    harmful.clear()


@pytest.fixture(scope="module")
def two_versions(export_dir, tmp_path_factory):
    """The second has another label and a threshold."""
    home = shutil.copytree(export_dir, tmp_path_factory.mktemp("versions") / "export")
    newer = Model(
        every_task.make("classification", labels=("neg", "好", "new"), min_probability=0.5, config={"n_layer": 1})
    )
    newer.export(home)
    return home, newer


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_one_version_answers_a_whole_call_across_a_swap(two_versions, model, scheme, monkeypatch):
    home, newer = two_versions
    with Server(str(home), port=0, rest_port=0) as server:
        monkeypatch.setattr(server.models, "refresh", lambda: None)
        second = server.models._current
        server.models._current = Servable(str(home / "1"), 1)
        answer = server._answer
        calls = itertools.count()

        def swapping(*request):
            if next(calls) == 2:
                server.models._current = second
            return answer(*request)

        monkeypatch.setattr(server, "_answer", swapping)
        address = f"{scheme}127.0.0.1:{server.rest_port if scheme else server.port}"
        with Client(address, batch_size=2, retries=0) as client:
            answers = client.predict(iter(TEXTS))
        assert (answers.version, answers.labels, len(answers["confident"])) == (2, newer.labels, len(TEXTS))
        close(answers["logits"], newer.predict(TEXTS)["logits"])
        with Client(address, version=1) as client, pytest.raises(XLNetError, match="does not serve"):
            client.predict(TEXTS)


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

    expected = model.predict(["good day"])
    [label], [probability] = expected["label"], expected["probability"]
    [other] = set(model.labels) - {label}
    with mock.patch("sys.stdout.isatty", return_value=True):
        output = command("query", server=builtin[0], text="good day")
    assert output == f"{label} ({probability:.2f}); next: {other} {1 - probability:.2f}\n"


@pytest.mark.parametrize(
    ("row", "line"),
    [
        ({"score": 3.14159, "truncated": True}, "score: 3.14; the text was cut"),
        ({"label": "a", "probability": 0.5, "confident": False}, "a (0.50); not confident"),
        ({"entities": ["Oslo", ""], "labels": ["LOC", ""], "count": 1}, "Oslo = LOC"),
        ({"embedding": [0.5] * 384, "truncated": False}, "embedding: 0.5, 0.5, 0.5, 0.5, 0.5 and 379 more"),
    ],
)
def test_a_short_answer_for_every_task(row, line):
    assert query._short_answer(row, ()) == line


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
    output = command("serve", export_dir=export_dir, host="0.0.0.0", fails=True)
    assert f"would run {program} --model_name=xlnet --model_base_path={export_dir}" in output
    assert "--grpc_max_threads=256" in output
    assert "batching" not in output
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
    assert set(Servable(newer).signatures) == {"serving_default", "embed", "label_names"}
    assert "--rest_api_timeout_in_ms=60000" in (tmp_path / "compose.yaml").read_text()


@pytest.mark.parametrize(
    ("code", "details", "message", "tries"),
    [
        (grpc.StatusCode.UNAVAILABLE, "The batch scheduling queue is full", "is overloaded", 2),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "Server Threadpool Exhausted", "is overloaded", 2),
        (grpc.StatusCode.RESOURCE_EXHAUSTED, "Received message larger than max", "refused the request", 1),
    ],
)
def test_a_busy_server_is_tried_again_and_not_called_missing(code, details, message, tries):
    calls = []

    def refuse(_, context):
        calls.append(context)
        context.abort(code, details)

    methods = {"GetModelStatus": grpc.unary_unary_rpc_method_handler(refuse)}
    handler = grpc.method_handlers_generic_handler("tensorflow.serving.ModelService", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", retries=1) as client, pytest.raises(XLNetError, match=message):
        client.status()
    server.stop(0)
    assert len(calls) == tries


def test_the_client_is_safe_from_the_servers_batching(tmp_path, monkeypatch):
    """This server batches as TF Serving does: it cannot pad an empty tensor, and it replies at the merged width."""
    model, predict = Model(every_task.make("multiple_choice")), Servable.predict
    model.export(tmp_path, tokens=False)

    def merged(self, signature, inputs):
        assert inputs["options"].shape[1] > 0
        return predict(self, signature, inputs | {"options": np.pad(inputs["options"], [(0, 0), (0, 3)], "wrap")})

    monkeypatch.setattr(Servable, "predict", merged)
    raw = {
        name: np.array(x, object) for name, x in {"context": [b"a"], "question": [b"b"], "options": [[b"\xff"]]}.items()
    }
    reply = Servable(str(tmp_path / "1")).predict("serving_default", raw | {"option_count": np.ones(1, np.int32)})
    assert reply["label"].tolist() == ["\ufffd".encode()]  # a reply is UTF-8, whatever was sent
    with Server(str(tmp_path), port=0, rest_port=0) as server:
        for address in (f"127.0.0.1:{server.port}", f"http://127.0.0.1:{server.rest_port}"):
            with Client(address, retries=0) as client:
                inputs = {"context": ["a day"], "question": ["good?"], "options": [["fine", "poor"]]}
                close(client.predict(**inputs)["probabilities"], model.predict(**inputs)["probabilities"])
                assert client.predict(**inputs | {"options": [[]]})["probabilities"].shape == (1, 1)
