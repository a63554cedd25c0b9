"""What the exporter refuses to publish."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import yaml

import xlnet_tf
from tests import every_task
from tests.plans import plan
from tests.support import FIXTURES, MICRO, read_json, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.api import evaluating
from xlnet_tf.config import ExportConfig, TableOptions
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.display import Display
from xlnet_tf.runs import exporting
from xlnet_tf.serving import checks, deployment, export, gate

ROWS = [{"text": text, "label": label} for text, label in reviews(60)]


@pytest.fixture(scope="module")
def in_service(tmp_path_factory):
    home = tmp_path_factory.mktemp("export")
    Model(every_task.make("classification", config={"n_layer": 1})).export(home, tokens=False)
    return home


@pytest.mark.parametrize(
    ("name", "settings", "config", "change"),
    [
        ("classification", {"labels": ("neg", "pos", "meh")}, {}, None),
        ("classification", {"labels": ("meh", "neg", "pos")}, {}, "(added: meh; moved or spelled anew: neg, pos)"),
        ("classification", {"labels": ("neg", "other")}, {}, "(added: other; removed 1 of 2: pos)"),
        ("classification", {"pair": True}, {}, "the inputs were text, and are text, text_pair"),
        ("classification", {}, {"export_inputs": "ids"}, "the inputs were text, and are input_ids"),
        ("classification", {}, {"export_format": "onnx"}, "the format was saved_model"),
        ("multi_label", {}, {}, "the task was classification"),
    ],
)
def test_a_version_may_only_add_labels(in_service, name, settings, config, change):
    found = gate.breaking_changes(every_task.make(name, **settings), str(in_service), ExportConfig(**config))
    assert [change in reason for reason in found] == [True] * bool(change)


def test_a_new_model_puts_its_added_labels_after_those_in_service(in_service, tmp_path):
    path = write_csv(tmp_path / "a.csv", [*reviews(8), ("a day", "meh")])
    assert plan(**MICRO, do_train=True, train_file=path, export_dir=in_service).task.settings.labels == (
        "neg",
        "pos",
        "meh",
    )


def test_a_version_must_keep_every_signature_and_output(tmp_path):
    """The second release's export has a threshold, and all the signatures of its time."""
    shutil.copytree(FIXTURES / "formats/second_release/export", tmp_path, dirs_exist_ok=True)
    with pytest.raises(XLNetError, match="lacks the output `confident`"):
        Model(every_task.make("classification")).export(tmp_path)
    model = Model(every_task.make("classification", min_probability=0.6, config={"n_layer": 1}))
    with pytest.raises(XLNetError, match="lacks the signature `tokenize` and it lacks the signature `tokens`"):
        model.export(tmp_path, tokens=False)
    assert not list(tmp_path.glob("*2*"))

    def traced(**outputs):
        return SimpleNamespace(structured_outputs={name: tf.TensorSpec(None, kind) for name, kind in outputs.items()})

    functions = {"serving_default": traced(label=tf.int32, logits=tf.float32, more=tf.bool)}
    [reason] = gate.lost_signatures(functions, str(tmp_path), ExportConfig())
    assert "`serving_default` lacks the output `probabilities`" in reason
    assert "the output `label` of `serving_default` has another type" in reason
    assert "`logits`" not in reason and "`more`" not in reason


def test_the_servers_files_merge_no_requests_and_released_ones_are_mended(tmp_path, capfd):
    shutil.copytree(FIXTURES / "formats/second_release/export", tmp_path, dirs_exist_ok=True)
    released = {name: (tmp_path / name).read_text() for name in ("compose.yaml", "batching.config")}
    deployment._write_server_files(str(tmp_path), ExportConfig())
    [service] = yaml.safe_load((tmp_path / "compose.yaml").read_text())["services"].values()
    assert "--grpc_max_threads=256" in service["command"]
    assert not any("batching" in flag for flag in service["command"])
    assert not re.search(r"(?m)^pad_", (tmp_path / "batching.config").read_text())
    assert "Warning" not in capfd.readouterr().err

    for name, text in released.items():
        (tmp_path / name).write_text(text + "# mine")
    deployment._write_server_files(str(tmp_path), ExportConfig())
    assert (tmp_path / "compose.yaml").read_text().endswith("# mine")
    output = capfd.readouterr().err
    assert "Remove pad_variable_length_inputs" in output
    assert "It turns batching on" in output


def test_a_released_export_is_protected_too(tmp_path):
    shutil.copytree(FIXTURES / "formats/second_release/export", tmp_path / "export")
    with pytest.raises(XLNetError, match="would break the clients"):
        Model(every_task.make("regression")).export(tmp_path / "export")
    assert not (tmp_path / "export/2").exists()


def test_a_model_with_no_evaluation_is_marked(in_service):
    assert read_json(in_service / "1/assets.extra/model.json")["score"] == {"status": "unscored"}


def test_a_model_that_has_learned_nothing_is_kept_but_not_published(tmp_path):
    flags = MICRO | {"train_steps": 1, "predict_threshold": 9, "verbose": False}
    with pytest.raises(XLNetError, match=r"has learned nothing.*The trained model is in"):
        xlnet_tf.fine_tune(ROWS[:30], ROWS[30:], **flags, export_dir=tmp_path / "export")
    assert not (tmp_path / "export").exists()
    model = xlnet_tf.load(tmp_path / "export-refused")
    model.evaluate(ROWS[30:])
    with pytest.raises(XLNetError, match="has learned nothing"):
        model.export(tmp_path / "export")
    model.export(tmp_path / "export", force=True, tokens=False)
    assert read_json(tmp_path / "export/1/assets.extra/model.json")["score"]["value"] == 0.5
    hashes = model._task.lineage.seen_texts[:16].encode()
    assert not any(hashes in path.read_bytes() for path in (tmp_path / "export").rglob("*") if path.is_file())


def test_a_run_with_no_evaluation_is_judged_on_its_training_rows(tmp_path):
    flags = MICRO | {"train_steps": 1, "predict_threshold": 9, "verbose": False}
    with pytest.raises(XLNetError, match="has learned nothing"):
        xlnet_tf.fine_tune(ROWS[:30], **flags, export_dir=tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(("wrong", "is_refused"), [(1, False), (12, True)])
def test_an_export_must_not_score_clearly_below_its_model(wrong, is_refused):
    task = every_task.make("classification", config={"n_layer": 1})
    texts = [f"{'day ' * n}" for n in range(1, 41)]  # each has a length of its own
    rows = as_input("rows", {"text": texts, "label": Model(task).predict(texts)["label"].tolist()})
    scores = evaluating.scores(task, evaluating.local_evaluator(task, 64), rows, TableOptions())
    spoiled = np.sort(scores.data.examples.lengths)[wrong - 1]

    def run(batch):
        logits = task.outputs(batch)["logits"].numpy()
        return {"logits": np.where(batch["length"][:, None] <= spoiled, -logits, logits)}

    results, is_below = exporting.score_export(task, run, scores, "Export", Display())
    assert results["export_eval_accuracy"] == 1 - wrong / 40
    assert is_below == is_refused


@pytest.mark.parametrize("name", ["classification", "tagging", "question_answering", "encoder"])
def test_a_scrambled_table_does_not_pass_for_rounding(name):
    task = every_task.make(name, config={"n_layer": 1})
    other = export.plain_copy(task)

    def run(batch):
        return {key: x.numpy() for key, x in other.outputs(batch).items()}

    for weight in other.weights.values():
        step = np.abs(weight.numpy()).max() / 127 or 1
        weight.assign(np.round(weight.numpy() / step) * step)
    checks.require_near(run, task, {}, is_rounded=True)
    table = next(weight for weight in other.weights.values() if weight.shape[0] == task.config.n_token)
    table.assign(np.concatenate([table.numpy()[:21], np.random.default_rng(0).permutation(table.numpy()[21:])]))
    with pytest.raises(XLNetError, match="differs from the model's"):
        checks.require_near(run, task, {}, is_rounded=True)
