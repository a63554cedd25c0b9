"""ONNX and LiteRT exports, in their own runtimes."""

import importlib.util
import json
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import InferenceSession
from tensorflow.python.eager import context

import xlnet_tf
from tests import every_task, support
from tests.support import QUICK, Path, close, read_json, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.config import ExportConfig
from xlnet_tf.serving import checks, export
from xlnet_tf.serving.formats import standalone
from xlnet_tf.serving.formats.common import one_pass

FILES = {"onnx": "model.onnx", "litert": "model.tflite"}
# In `tokens`, each other task of one pass computes what one of these does.
DISTINCT = ["classification", "tagging", "question_answering", "contrastive"]


def runner(folder, form):
    path = str(Path(folder) / FILES[form])
    if form == "litert":
        return Interpreter(path).get_signature_runner("tokens")
    session = InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **batch: dict(zip(names, session.run(names, batch), strict=True))


def random_batch(rows, width):
    rng = np.random.default_rng(width)
    length = np.array([width, *rng.integers(width // 2 + 1, width + 1, rows - 1)], np.int32)
    segments = (np.arange(width) >= length[:, None] // 2 + 3).astype(np.int32)
    return {"input_ids": rng.integers(9, 200, (rows, width), np.int32), "segment_ids": segments, "length": length}


def embedding_types(path, config):
    """Of each stored array that has the embedding table's shape."""
    if path.suffix == ".onnx":
        arrays = [(x.shape, x.dtype) for x in map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)]
    else:
        arrays = [(tuple(x["shape"]), np.dtype(x["dtype"])) for x in Interpreter(str(path)).get_tensor_details()]
    return [dtype.name.removeprefix("u") for shape, dtype in arrays if shape == (config.n_token, config.d_model)]


def cases():
    for name in DISTINCT:
        for form in FILES:
            yield pytest.param(name, form, marks=[] if name == "tagging" else pytest.mark.slow)


@pytest.mark.parametrize(("name", "form"), list(cases()))
def test_any_batch_and_length_gives_the_models_numbers(name, form, tmp_path):
    task = every_task.make(name)
    run = runner(Model(task).export(tmp_path, format=form), form)
    for shape in ((3, 20), (1, 14), (2, 70)):  # the last is past the stored positions
        batch = random_batch(*shape)
        found, expected = run(**batch), {key: x.numpy() for key, x in task.outputs(batch).items()}
        if name == "tagging":
            expected["logits"] *= (np.arange(shape[1]) < batch["length"][:, None])[..., None]
        assert form == "litert" or list(found)[-1] == "invalid"
        assert not found.pop("invalid").any()
        assert found.keys() == expected.keys()
        for key in expected:
            close(found[key], expected[key])
    batch["input_ids"][1, 2] = task.config.n_token
    assert run(**batch)["invalid"].tolist() == [False, True]
    description = read_json(tmp_path / "1/assets.extra/model.json")
    assert (description["format"], description["task"]) == (form, name)
    assert not (tmp_path / "compose.yaml").exists()
    if form == "onnx":
        nodes = onnx.load(tmp_path / "1/model.onnx").graph.node
        assert {node.domain for node in nodes} == {""}
        assert sum(node.op_type == "LayerNormalization" for node in nodes) >= 2 * task.config.n_layer
    else:
        assert b"Flex" not in (tmp_path / "1/model.tflite").read_bytes()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("formats")
    settings = QUICK | {"max_seq_length": 16, "keep": "both", "min_probability": 0.6, "verbose": False}
    xlnet_tf.fine_tune(write_csv(home / "train.csv", reviews(200)), **settings).save(home / "model")
    # One label is wrong, since the loss of sure and right answers is too small to show a change of precision.
    return home / "model", write_csv(home / "eval.csv", [*reviews(60, seed=1), ("a good film", "neg")])


@pytest.mark.parametrize(
    ("form", "precision"),
    [("onnx", "int8"), *(pytest.param(*x, marks=pytest.mark.slow) for x in (("litert", "int8"), ("onnx", "float16")))],
)
def test_a_smaller_export_is_scored_and_runs_without_tensorflow(trained, form, precision, command, tmp_path):
    source, rows = trained
    flags = {"export_dir": tmp_path / "export", "export_format": form, "export_precision": precision}
    output = command("classify", init_checkpoint=source, eval_file=rows, predict_dir=tmp_path, **flags)
    results = read_json(tmp_path / "eval_results.json")
    assert f"Export ({form}, {precision})" in output
    assert results["export_eval_accuracy"] == results["eval_accuracy"] > 0.9
    assert 0 < abs(results["export_eval_loss"] - results["eval_loss"]) < 0.01
    assert embedding_types(tmp_path / "export/1" / FILES[form], xlnet_tf.load(source).config) == [precision]

    model, script = xlnet_tf.load(source), tmp_path / "export/1/predict.py"
    texts = ["  Zoë's ``good'' film of 1987, was  fine", "the old house " * 9 + "was awful"]
    predictor = runpy.run_path(script)["Predictor"](script.parent)
    for text in texts:
        assert predictor.encode(text)["input_ids"].tolist() == model.preprocess([text])["input_ids"].numpy().tolist()
    code = "import runpy, sys; sys.modules['tensorflow'] = None; del sys.argv[0]\n"
    code += "runpy.run_path(sys.argv[0], None, '__main__')"
    found = json.loads(subprocess.check_output([sys.executable, "-c", code, script, texts[1]]))
    expected = model.predict(texts[1:])
    assert (found["label"], found["confident"]) == (expected["label"][0], expected["confident"][0])
    close(found["probabilities"], expected["probabilities"][0], 0.02)
    (tmp_path / "rows.json").write_text(json.dumps(texts), encoding="utf-8-sig")
    lines = subprocess.check_output([sys.executable, script, "--batch", tmp_path / "rows.json"]).splitlines()
    close([json.loads(line)["logits"] for line in lines], [predictor.predict(text)["logits"] for text in texts], 1e-5)
    for not_a_batch in ("one text", {"text": texts}, [{"text": "a"}], [[1]]):
        with pytest.raises(ValueError, match="list of rows"):
            predictor.predict_batch(not_a_batch)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("completion", {"format": "onnx"}, "needs a loop"),
        ("long_documents", {"format": "litert"}, "long_documents"),
        ("classification", {"precision": "int8"}, 'needs `format="onnx"` or `format="litert"`'),
        ("classification", {"format": "onnx", "precision": "bfloat16"}, "saved_model"),
        ("classification", {"format": "onnx", "xla": True}, "`xla=True`"),
    ],
)
def test_what_a_format_lacks_is_refused(name, options, message, tmp_path):
    with pytest.raises(XLNetError, match=message):
        Model(every_task.make(name)).export(tmp_path / "export", **options)
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize("precision", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_weights_that_an_onnx_file_cannot_hold_go_beside_it(precision, tmp_path, monkeypatch):
    monkeypatch.setattr("xlnet_tf.serving.formats.onnx._MOST_BYTES", 1000)
    model = Model(every_task.make("classification", config={"n_layer": 1}))
    folder = Path(model.export(tmp_path, format="onnx", precision=precision))
    assert sorted(path.name for path in folder.glob("*onnx*")) == ["model.onnx", "model.onnx.data"]
    assert standalone.Predictor(folder).predict("a good day")["label"] == model.predict(["a good day"])["label"][0]


def test_an_export_is_compared_with_what_the_host_computes(monkeypatch):
    task = every_task.make("classification", config={"n_layer": 1})
    run, outputs, devices = one_pass(task).get_concrete_function(), task.outputs, []
    monkeypatch.setattr(task, "outputs", lambda batch: devices.append(context.context().device_name) or outputs(batch))
    checks.require_near(lambda x: {k: v.numpy() for k, v in run(**x).items()}, task, {}, is_rounded=False)
    assert [name.rpartition("device:")[2] for name in devices] == ["CPU:0"]


def test_a_character_of_several_pieces_is_one_entity():
    task = every_task.make("tagging", config={"n_layer": 1})
    task.linear.bias.assign([99.0 * tag.startswith("B-") * (n + 1) for n, tag in enumerate(task.labels)])
    assert Model(task).predict(["a ½ day"])["entities"].tolist() == [["a", "½", "day"]]


def test_a_missing_converter_is_named_before_training(command, tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tf2onnx" else find_spec(name))
    flags = {"train_file": write_csv(tmp_path / "a.csv", support.reviews(20)), "model_dir": tmp_path / "run"}
    output = command("classify", **QUICK, **flags, export_dir=tmp_path / "e", export_format="onnx", fails=True)
    assert 'needs tf2onnx. In xlnet-tf\'s folder, run: pip install ".[onnx]"' in output
    assert not (tmp_path / "run").exists()


TEXTS = [
    "  Zoë's ``good'' film of 1987, was  fine.",
    "the old-house we saw; then 583mg of ﬁne river " * 5 + "was awful",
    "好 day 好好 ½ 1½ ㎏…",
    "",
    *(text for text, _ in reviews(6)),
]
TUNED = {
    "multi_label": {"label_thresholds": (0.4, -0.6), "calibration_temperature": 2.0, "min_probability": 0.6},
    "multiple_choice": {"calibration_temperature": 0.5, "min_probability": 0.4},
    "regression": {"target_mean": 100.0, "target_scale": 20.0},
    "question_answering": {"null_threshold": 99.0},
    "tagging": {"max_seq_length": 20},
    "contrastive": {},
    "classification": {"predict_threshold": 0.3, "min_probability": 0.6},
}


@pytest.mark.parametrize("name", TUNED)
def test_the_script_answers_as_the_saved_model_does(name, tmp_path, monkeypatch):
    """The model's numbers come from TensorFlow here. The tests above show that each runtime's are the same."""
    task = every_task.make(name, config={"n_layer": 1}, **TUNED[name])
    (tmp_path / "assets.extra").mkdir()
    description = export._description(task, ExportConfig(export_format="onnx"), {})
    (tmp_path / "assets.extra/model.json").write_text(json.dumps(description))
    (tmp_path / "spiece.model").write_bytes(task.tokenizer.proto)
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda _: SimpleNamespace(get_outputs=list))
    predictor = standalone.Predictor(tmp_path)
    tokens = one_pass(task)
    predictor.run = lambda **batch: {key: x.numpy() for key, x in tokens(**batch).items()}
    inputs = {"question": ["it was _ then", "was good"] * 5, "options": [["bad", "good", "an old day"]] * 10}
    inputs = {key: inputs.get(key, TEXTS) for key in task.inputs() if key != "option_count"}
    wanted = Model(task).predict(**inputs)
    rows = [(*row[:2], *row[2]) if name == "multiple_choice" else row for row in zip(*inputs.values(), strict=True)]
    for n, row, found in [
        *zip(range(10), rows, predictor.predict_batch(rows), strict=True),
        (1, rows[1], predictor.predict(*rows[1])),
    ]:
        assert "invalid" not in found
        for key in wanted.keys() - ({"truncated"} if name == "tagging" else set()):
            value = wanted[key][n][: wanted["count"][n]] if name == "tagging" and key != "count" else wanted[key][n]
            if np.asarray(value).dtype.kind == "f":
                close(found[key], value, 1e-3)
            else:
                assert found[key] == np.asarray(value).tolist(), (key, row)


def test_an_8_bit_answer_is_the_same_alone_and_in_any_batch(tmp_path):
    run = runner(Model(every_task.make("tagging")).export(tmp_path, format="onnx", precision="int8"), "onnx")
    batch = random_batch(8, 20)
    together = run(**batch)["logits"]
    for n, length in enumerate(batch["length"]):
        alone = run(**{key: x[n : n + 1, :length] if x.ndim == 2 else x[n : n + 1] for key, x in batch.items()})
        close(alone["logits"][0], together[n, :length], 1e-5)
