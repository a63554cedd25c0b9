"""The contract with TF Serving, for every registered task."""

import pickle
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

from tests import every_task, gpu_kernels, support
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.config import ExportConfig
from xlnet_tf.data import buckets
from xlnet_tf.serving import deployment, export
from xlnet_tf.serving.core import ChunkedCore
from xlnet_tf.serving.repository import WARM_UP, Servable, versions
from xlnet_tf.tasks.base import Embeds, reach
from xlnet_tf.weights import saving

TEXTS = [
    b"the film was very good",
    b"",
    b"bad \xff\xfe day \xe4\xb8",
    "明天 <mask> Zoë 🙂".encode(),
    support.prose(40)[:600].encode(),  # not a repetition, whose windows would tie
    b"a",
]
QUICK_TASKS = ("classification", "question_answering")
# tensorflow-text's ops that TF Serving links and that need no ICU data.
TEXT_OPS = {"SentencepieceOp", "SentencepieceTokenizeOp", "SentencepieceTokenizeWithOffsetsOp"}


def meta_graph(path):
    return saved_model_pb2.SavedModel.FromString(support.Path(path, "saved_model.pb").read_bytes()).meta_graphs[0]


def nodes(path):
    graph = meta_graph(path).graph_def
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def gpu_faults(path):
    return gpu_kernels.graph_faults(meta_graph(path).graph_def, 8 * gpu_kernels.OPEN_SIZE**2)


def arrays(inputs):
    return {name: np.array(x, np.int32 if name.endswith("count") else object) for name, x in inputs.items()}


def tokens(rows, width):
    rng = np.random.default_rng(width)
    length = rng.integers(4, width + 1, rows).astype(np.int32)
    segments = (np.arange(width) >= length[:, None] - 2).astype(np.int32)
    return {"input_ids": rng.integers(9, 99, (rows, width), np.int32), "segment_ids": segments, "length": length}


def through_the_c_loader(path, requests, tmp_path, text_ops=True):
    definitions = meta_graph(path).signature_def
    wired = [
        (
            {definitions[name].inputs[k].name: v for k, v in inputs.items()},
            {k: v.name for k, v in definitions[name].outputs.items()},
        )
        for name, inputs in requests
    ]
    (tmp_path / "in.pkl").write_bytes(pickle.dumps((str(path), text_ops, wired)))
    command = [sys.executable, support.ROOT / "tests/serving/c_loader.py", tmp_path / "in.pkl", tmp_path / "out.pkl"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads((tmp_path / "out.pkl").read_bytes())


def same(found, expected, rows=slice(None)):
    """`found` may be wider than `expected`, as a reply to a merged batch is."""
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        value = np.asarray(value)
        part = found[name][(rows, *map(slice, value.shape[1:]))]
        if value.dtype.kind == "f":
            close(part, value, 2e-4)
        elif not name.endswith("top_index"):  # among impossible places, any may be listed
            np.testing.assert_array_equal(part, value, name)


def as_exported(task):
    """A model that embeds texts reads them whole."""
    return task.for_long_documents() if isinstance(task, Embeds) else task


def in_memory(task, signature, inputs):
    function = export.signatures(task, task.outputs, ExportConfig())[signature].function
    return {name: x.numpy() for name, x in function(**{k: tf.constant(v) for k, v in inputs.items()}).items()}


def real_tokens_only(task, outputs, batch):
    real = np.arange(batch["input_ids"].shape[1]) < batch["length"][:, None]
    return outputs | {name: outputs[name] * real[..., None] for name in task.facts.per_token}


@pytest.mark.skipif(sys.platform != "linux", reason="the C loader is found by its Linux name")
@pytest.mark.parametrize(
    "name", [x if x in QUICK_TASKS else pytest.param(x, marks=pytest.mark.slow) for x in every_task.NAMES]
)
def test_the_contract(name, tmp_path):
    task = every_task.make(name)
    path = Model(task).export(tmp_path / "export")
    assert path == str(tmp_path / "export/1")
    task = as_exported(task)

    # Only ops that the server has, and nothing that it would need XLA or Python for.
    ops = {node.op for node in nodes(path)}
    assert not {op for op in ops if "Py" in op or op.startswith("Xla")}
    assert {op for op in ops if "entencepiece" in op} <= TEXT_OPS
    assert not any(node.attr["_XlaMustCompile"].b for node in nodes(path) if "_XlaMustCompile" in node.attr)

    assert gpu_faults(path) == []

    # Each weight once, beside the projected positions and a row that tells whether they are current, and no optimizer.
    stored = sum(np.prod(shape) for _, shape in tf.train.list_variables(f"{path}/variables/variables") if shape)
    positions = task.config.n_layer * (2 * reach(task) + 1) * task.config.n_head * task.config.d_head
    assert stored == sum(np.prod(weight.shape) for weight in task.weights.values()) + positions

    records = [
        prediction_log_pb2.PredictionLog.FromString(x.numpy()).predict_log.request
        for x in tf.data.TFRecordDataset(f"{path}/{WARM_UP}")
    ]
    requests = [(x.model_spec.signature_name, {k: tf.make_ndarray(v) for k, v in x.inputs.items()}) for x in records]
    assert {signature for signature, _ in requests} == set(meta_graph(path).signature_def) - {"__saved_model_init_op"}
    assert {"serving_default", "tokens", "tokenize"} <= {signature for signature, _ in requests}

    # The server pads a merged request on the right, with the tensor's first element.
    whole, batch = arrays(every_task.request(task, TEXTS)), tokens(5, 61)

    def widened(inputs):
        return {k: np.pad(v, [(0, 0), (0, 3)], "wrap") if v.ndim == 2 else v for k, v in inputs.items()}

    junk = batch | {"input_ids": batch["input_ids"] * 10**6 - 7, "length": np.array([0, -3, 99, 1, 2], np.int32)}
    huge = arrays(every_task.request(task, [b" " * 2**20 + b"\xe6\x98" * 20]))
    checks = [
        ("serving_default", whole),
        ("serving_default", widened(whole)),
        ("tokens", batch),
        ("tokens", widened(batch)),
    ]
    checks += [("serving_default", {k: v[n : n + 1] for k, v in whole.items()}) for n in range(len(TEXTS))]
    robust = [
        ("tokens", junk),
        ("serving_default", huge),
        *((x, {k: v[:0] for k, v in inputs.items()}) for x, inputs in requests),
    ]
    robust += [(x, {"text": np.array(TEXTS, object)}) for x, _ in requests if x in ("fill", "tokenize")]
    results = through_the_c_loader(path, checks + robust + requests, tmp_path)

    for (_, inputs), result in zip(checks + robust + requests, results, strict=True):
        assert {len(x) for x in result.values()} == {len(next(iter(inputs.values())))}
        assert all(np.isfinite(x).all() for x in result.values() if x.dtype.kind == "f")
    same(results[0], in_memory(task, "serving_default", whole))
    assert results[0]["truncated"].tolist() == [False] * 4 + [not task.long_documents and name != "tagging", False]
    same(results[1], results[0])
    same(results[2], real_tokens_only(task, in_memory(task, "tokens", batch), batch))
    same(results[3], results[2])
    for n in range(len(TEXTS)):
        same(results[0], results[4 + n], slice(n, n + 1))


@pytest.mark.parametrize("name", ["classification", "tagging", "question_answering", "encoder"])
def test_short_sequences_share_rows_and_get_their_own_answers(name):
    task = every_task.make(name, config={"n_layer": 1, "d_model": 64})
    core, batch = ChunkedCore(task), tokens(8, 30)
    batch["length"] = np.array([5, 26, 16, 6, 15, 9, 5, 7], np.int32)
    first, second = core._paired(tf.constant(batch["length"]))
    assert list(zip(first.numpy(), second.numpy(), strict=True)) == [(1, -1), (2, 6), (4, 0), (5, 3), (7, -1)]
    found = {key: x.numpy() for key, x in core(batch).items()}
    same(found, real_tokens_only(task, {key: x.numpy() for key, x in task.outputs(batch).items()}, batch))


def test_an_ids_export_needs_no_text_ops(tmp_path):
    task, batch = every_task.make("classification"), tokens(3, 20)
    path = Model(task).export(tmp_path / "export", inputs="ids")
    [found] = through_the_c_loader(path, [("serving_default", batch)], tmp_path, text_ops=False)
    same(found, in_memory(task, "tokens", batch))


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "classification")) for x in every_task.NAMES]
)
def test_a_compiled_export_gives_the_same(name, tmp_path):
    length = {"classification": {}, "pretraining": {}, "long_documents": {}}.get(name, {"max_seq_length": 32})
    task, batch = every_task.make(name, config={"n_layer": 1}, **length), tokens(11, 30)  # few shapes to compile
    path = Model(task).export(tmp_path, xla=True)
    assert any(node.attr["_XlaMustCompile"].b for node in nodes(path) if "_XlaMustCompile" in node.attr)
    assert gpu_faults(path) == []
    assert "--xla_cpu_compilation_enabled=true" in (tmp_path / "compose.yaml").read_text()
    assert len(list(tf.data.TFRecordDataset(f"{path}/{WARM_UP}"))) >= 3 + len(buckets.CPU.shapes(task.max_length))
    task = as_exported(task)
    same(Servable(path).predict("tokens", batch), real_tokens_only(task, in_memory(task, "tokens", batch), batch))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision", "device"),
    [
        ("classification", "bfloat16", "gpu"),
        ("question_answering", "float16", "gpu"),
        ("completion", "bfloat16", "gpu"),
        ("pretraining", "float16", "cpu"),
    ],
)
def test_a_half_precision_export(name, precision, device, tmp_path):
    task = every_task.make(name, config={"n_layer": 1, "init_std": 0.1})
    (tmp_path / "export").mkdir()
    deployment._write_server_files(str(tmp_path / "export"), ExportConfig())  # as an earlier version left them
    path = Model(task).export(tmp_path / "export", device=device, precision=precision)
    assert gpu_faults(path) == []
    stored = tf.train.load_checkpoint(f"{path}/variables/variables")
    shapes, types = stored.get_variable_to_shape_map(), stored.get_variable_to_dtype_map()
    table = [task.config.n_token, task.config.d_model]
    assert [types[key].name for key, shape in shapes.items() if shape == table] == [precision]

    inputs = arrays(every_task.request(task, TEXTS))
    [found] = through_the_c_loader(path, [("serving_default", inputs)], tmp_path)
    for key, value in in_memory(as_exported(task), "serving_default", inputs).items():
        assert found[key].dtype == value.dtype
        if value.dtype.kind == "f":
            np.testing.assert_allclose(found[key], value, rtol=0.02, atol=0.02)
    if device == "gpu":
        [service] = yaml.safe_load((tmp_path / "export/compose.yaml").read_text())["services"].values()
        assert service["image"].endswith("-gpu")
        assert "--xla_gpu_compilation_enabled=true" in service["command"]
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        warm_up = map(
            prediction_log_pb2.PredictionLog.FromString,
            tf.data.TFRecordDataset(f"{path}/{WARM_UP}").as_numpy_iterator(),
        )
        sent = [x.predict_log.request.inputs for x in warm_up]
        assert {1, 8, 64} <= {x["length"].tensor_shape.dim[0].size for x in sent if "length" in x}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_compiled_export_meets_only_the_shapes_that_it_warms_up(device):
    core = ChunkedCore(every_task.make("classification", max_seq_length=512), True, device)
    cases = [(rows, width) for rows in (1, 2, 3, 5, 16, 17, 300) for width in (1, 32, 33, 64, 129, 400, 512)]
    found = {(rows, width): tuple(map(int, core._compiled_shape(tf.fill([rows], width)))) for rows, width in cases}
    assert set(found.values()) <= set(core.buckets.shapes(512))
    assert all(shape[1] >= width for (_, width), shape in found.items())
    assert found[300, 129] == {"cpu": (4, 256), "gpu": (64, 256)}[device]


def test_versions_count_up_and_the_files_beside_them_parse(tmp_path, monkeypatch):
    task = every_task.make("classification", labels=("<b>neg</b>", "pos"))
    (tmp_path / "7").mkdir()
    (tmp_path / "batching.config").write_text("# mine")
    assert Model(task).export(tmp_path, inputs="ids").endswith("/8")
    config = text_format.Parse((tmp_path / "models.config").read_text(), model_server_config_pb2.ModelServerConfig())
    assert config.model_config_list.config[0].base_path in (tmp_path / "compose.yaml").read_text()
    assert (tmp_path / "batching.config").read_text() == "# mine"
    assert '\n    ["<b>neg</b>", "pos"]\n' in (tmp_path / "README.md").read_text()

    shutil.rmtree(tmp_path / "8")
    assert Model(task).export(tmp_path, inputs="ids").endswith("/9")  # a number is never used twice

    real = Servable.predict
    monkeypatch.setattr(Servable, "predict", lambda *x: {name: value + 1 for name, value in real(*x).items()})
    with pytest.raises(XLNetError, match="not published"):
        Model(task).export(tmp_path, inputs="ids")
    assert sorted(x.name for x in tmp_path.iterdir() if x.is_dir()) == ["7", "9"]


@pytest.mark.slow
def test_a_killed_export_leaves_no_version(tmp_path):
    saving.save(every_task.make("classification"), tmp_path / "model")
    process = support.start("classify", init_checkpoint=tmp_path / "model", export_dir=tmp_path / "export")
    while not list(tmp_path.glob("export/.partial-*/saved_model.pb")):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)
    process.kill()
    support.finish(process, -9)
    assert versions(str(tmp_path / "export")) == []


REUSE = """
import json, sys
import tensorflow as tf, tensorflow_text
model = tf.saved_model.load(sys.argv[1])
batch = {"input_ids": [[20, 30, 40, 4, 3]], "segment_ids": [[0, 0, 0, 0, 2]], "length": [5]}
batch = {name: tf.constant(value) for name, value in batch.items()}
before = model(batch)["embedding"]
with tf.GradientTape() as tape:
    first = model(batch, training=True)["embedding"]
    loss = tf.reduce_sum(first ** 3)
gradients = [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_variables)]
differs = float(tf.norm(first - model(batch, training=True)["embedding"]))
for variable, gradient in zip(model.trainable_variables, gradients):
    variable.assign_sub(0.01 * gradient)
moved = float(tf.norm(before - model(batch)["embedding"]))
assert "xlnet_tf" not in sys.modules
norms = [float(tf.norm(gradient)) for gradient in gradients]
print(json.dumps([before.numpy().tolist(), differs, moved, norms, len(model.variables)]))
"""


@pytest.mark.slow
def test_another_program_can_train_through_a_pretrained_export(tmp_path):
    task = every_task.make("pretraining")
    embedding, differs, moved, norms, count = support.python(REUSE, Model(task).export(tmp_path))
    batch = {"input_ids": [[20, 30, 40, 4, 3]], "segment_ids": [[0, 0, 0, 0, 2]], "length": [5]}
    close(embedding, in_memory(task, "tokens", batch)["embedding"])
    assert min(differs, moved) > 0.01
    assert len(norms) == len(task.backbone.weights) - 1  # all but the query stream's mask_emb
    assert min(norms) > 0
    assert count == len(task.weights)
