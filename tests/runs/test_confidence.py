"""Calibration, abstaining and the measures beside them, against answers that are worked out apart."""

import csv
import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import xlnet_tf
from tests import every_task
from tests.support import QUICK, close, read_json, reviews, write_csv
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.batching import Examples
from xlnet_tf.tasks.base import with_settings
from xlnet_tf.tasks.labelling import confidence
from xlnet_tf.tasks.supervised import Prepared


def labelled(truth):
    return Prepared(None, Examples({}, np.ones(len(truth), int), {"label": truth}))


def noisy_reviews(path, count=120):
    other = {"pos": "neg", "neg": "pos"}
    rows = [(text, other[label] if n % 7 == 0 else label) for n, (text, label) in enumerate(reviews(count, seed=3))]
    return write_csv(path, rows), rows


@pytest.mark.parametrize("name", ["classification", "multi_label"])
def test_calibration_finds_the_temperature_that_the_labels_were_drawn_with(name):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (20000, 2)).astype(np.float32)
    if name == "classification":
        truth = (rng.random(len(logits)) < special.softmax(logits / 2.5, axis=1)[:, 1]).astype(np.int32)
    else:
        truth = rng.random(logits.shape) < special.expit(logits / 2.5)
    task, data = every_task.make(name), labelled(truth)
    before = task.results(logits, data)
    tuning = task.tune(logits, data, TuningOptions(calibrate=True), np.arange(len(truth)))
    assert task.results(logits, data) == before
    after = with_settings(task, tuning.settings).results(logits, data)
    assert tuning.settings["calibration_temperature"] == pytest.approx(2.5, abs=0.1)
    assert before["eval_calibration_error"] > 0.1 > 0.015 > after["eval_calibration_error"]
    assert after["eval_accuracy"] == before["eval_accuracy"]


def test_calibration_error_weighs_each_bin_by_its_rows():
    probabilities, outcomes = np.array([0.95, 0.95, 0.95, 0.55]), np.array([True, True, False, True])
    assert confidence.calibration_error(probabilities, outcomes) == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.45)


def test_the_threshold_is_the_lowest_that_reaches_the_precision():
    values = np.linspace(0.99, 0.6, 40).round(2)
    is_right = np.array([True] * 18 + [False] * 2 + [True, False] * 10)  # 19 of the first 21 are right
    assert confidence.lowest_threshold(values, is_right, 0.9) == pytest.approx(0.785)
    assert confidence.lowest_threshold(values, is_right, 0.5) == 0
    assert confidence.lowest_threshold(values, is_right[::-1], 0.9) is None


def test_binary_measures_are_about_the_positive_label():
    truth = np.array([1] * 8 + [0] * 2, np.int32)
    logits = np.stack([np.zeros(10), [9, 8, 7, 6, 5, 4, 3, 1, 2, 0.5]], axis=1).astype(np.float32)  # always "pos"
    default, rare = every_task.make("classification"), every_task.make("classification", positive_label="NEG")
    assert default.results(logits, labelled(truth))["eval_f1"] == pytest.approx(8 / 9)
    found = rare.results(logits, labelled(truth))
    assert (found["eval_f1"], found["eval_recall"]) == (0, 0)
    assert found["eval_roc_auc"] == pytest.approx(15 / 16)
    assert found["eval_average_precision"] == pytest.approx((1 + 2 / 3) / 2)
    assert "'neg'" in rare.metrics(labelled(truth)).notes["eval_f1"]
    with pytest.raises(xlnet_tf.XLNetError, match="positive_label"):
        every_task.make("classification", positive_label="spam")


def test_each_label_gets_a_threshold_of_its_own():
    truth = np.random.default_rng(0).random((200, 2)) < 0.3
    logits = np.where(truth, [-2.0, 5.0], [-4.0, 3.0]).astype(np.float32)
    task = every_task.make("multi_label")
    assert task.results(logits, labelled(truth))["eval_macro_f1"] < 0.3
    tuning = task.tune(logits, labelled(truth), TuningOptions(tune_thresholds=True), np.arange(len(truth)))
    assert tuning.settings == {"label_thresholds": [-3, 4]}
    task = with_settings(task, tuning.settings)
    assert task.results(logits, labelled(truth))["eval_macro_f1"] == 1
    assert task.decode(tf.constant([[-2.5, 3.5], [-3.5, 4.5]]))["labels"].numpy().tolist() == [b"neg", b"pos"]


@pytest.mark.parametrize(("weights", "expected"), [("balanced", [3, 1]), ("neg=5", [5, 1])])
def test_multi_label_class_weights_scale_the_loss_of_present_labels(weights, expected):
    task = every_task.make("multi_label", class_weights=weights)
    records = dataclasses.make_dataclass("Rows", ["labels"])([["neg", "pos"], ["pos"], [], []])
    fields, logits = task.label_fields(records, training=True), tf.constant([[1.0, -1], [2, 0], [0, 3], [1, 1]])
    wanted = tf.nn.weighted_cross_entropy_with_logits(fields["label"].astype(np.float32), logits, np.float32(expected))
    close(task.losses(logits, fields), np.mean(wanted, axis=1), 1e-6)


@pytest.mark.slow
def test_python_the_files_and_the_export_abstain_alike(own_run, command, tmp_path):
    run, (path, rows) = own_run["model_dir"], noisy_reviews(tmp_path / "noisy.csv")
    texts = [text for text, _ in rows]
    plain = xlnet_tf.load(run).predict(texts)
    assert "confident" not in plain
    output = command("classify", "do_eval", "calibrate", model_dir=run, eval_file=path, target_precision=0.5)
    assert "each row is scored with a fit to the others" in output
    assert "eval_f1 = " in output
    assert "for the class 'pos'" in output
    temperature = read_json(run / "model/config.json")["task"]["calibration_temperature"]
    probabilities = special.softmax(plain["logits"] / temperature, axis=1)
    threshold = float(np.median(probabilities.max(axis=1)))

    files = {"predict_file": path, "export_dir": tmp_path / "export"}
    command("classify", "do_predict", model_dir=run, min_probability=threshold, **files)
    loaded = xlnet_tf.load(run, min_probability=threshold).predict(texts)
    served = tf.saved_model.load(tmp_path / "export/1").signatures["serving_default"](text=tf.constant(texts))
    written = list(csv.DictReader((run / "predictions.csv").open()))
    clear = np.abs(probabilities.max(axis=1) - threshold) > 1e-5
    expected = probabilities.max(axis=1) >= threshold
    assert 0.3 < expected[clear].mean() < 0.7
    for found in (loaded["confident"], served["confident"], [row["confident"] == "true" for row in written]):
        assert (np.asarray(found) == expected)[clear].all()
    close(served["probabilities"], probabilities)
    close(loaded["logits"], plain["logits"])
    close([float(row["probability"]) for row in written], probabilities.max(axis=1))
    assert loaded["label"].tolist() == plain["label"].tolist()

    # A later evaluation fits nothing, and a finished run that is repeated keeps what was fitted.
    assert "Calibrated" not in command("classify", **own_run)
    stored = read_json(run / "model/config.json")["task"]
    assert (stored["calibration_temperature"], stored["min_probability"]) == (temperature, 0)


def test_a_run_that_calibrates_stores_the_threshold_that_it_is_given(own_run, command, tmp_path):
    run = own_run["model_dir"]
    path, _ = noisy_reviews(tmp_path / "noisy.csv")
    command("classify", "do_eval", "calibrate", model_dir=run, eval_file=path, min_probability=0.8)
    assert read_json(run / "model/config.json")["task"]["min_probability"] == 0.8
    assert "is_stored_model" not in read_json(run / "eval_results.json")


def test_every_mistake_is_listed_with_its_line_and_the_report_explains_them(own_run, command, tmp_path):
    run, (path, rows) = own_run["model_dir"], noisy_reviews(tmp_path / "noisy.csv", 250)
    command("classify", "do_eval", model_dir=run, eval_file=path)
    predicted = xlnet_tf.load(run).predict([text for text, _ in rows])["label"]
    wrong = {n + 2: text for n, (text, label) in enumerate(rows) if predicted[n] != label}
    listed = list(csv.DictReader((run / "mistakes.csv").open()))
    assert len(wrong) > 25
    assert {int(row["row"]): row["text"] for row in listed} == wrong
    probabilities = [float(row["probability"]) for row in listed]
    assert probabilities == sorted(probabilities, reverse=True)
    report = (run / "report.html").read_text()
    assert all(x in report for x in ("Reliability diagram", "Precision against coverage", "rgba(22,163,74,0.6)"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"calibrate": True, "do_eval": False}, "--calibrate is fitted on the evaluation rows"),
        ({"min_probability": 0.5, "target_precision": 0.9}, "not both"),
        ({"target_precision": 90}, "at most 1"),
        ({"tune_thresholds": True}, "--tune_thresholds does not go with the task classification"),
        ({"negative_column": "x"}, "--negative_column is for"),
        ({"group_column": "customer"}, "no column 'customer'"),
        ({"export_long_documents": True, "export_dir": "export"}, "for models that embed texts"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_before_training(flags, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = QUICK | {"do_eval": True, "train_file": write_csv("a.csv", reviews(20)), "model_dir": "run"} | flags
    assert message in command("classify", **flags, fails=True)
    assert not (tmp_path / "run").exists()
