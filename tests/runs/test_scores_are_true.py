"""No run reports a score, or hands over a model, that is not what it seems."""

import csv
import json

import numpy as np
import pyarrow.parquet
import pytest

import xlnet_tf
from tests import every_task
from tests.support import MICRO, close, read_json, read_jsonl, write_csv
from xlnet_tf import XLNetError
from xlnet_tf.tasks import supervised
from xlnet_tf.tasks.qa.squad_metrics import chinese_tokens, longest_match_f1

ONE_STEP = {"train_steps": 1, "xla": False, "verbose": False}


def test_the_held_out_rows_are_found_again_in_a_changed_file(own_run, command, tmp_path):
    run, path = tmp_path / "run", tmp_path / "train.csv"
    results, (header, *lines) = read_json(run / "eval_results.json"), path.read_text().splitlines()
    path.write_text("\n".join([header, "a new good row,pos", *reversed(lines)]))
    command("classify", "do_eval", model_dir=run, train_file=path)
    again = read_json(run / "eval_results.json")
    assert results.keys() - again.keys() == {"baseline_accuracy", "gain_low", "gain_high"}  # which need training
    assert again == pytest.approx({name: results[name] for name in again}, abs=1e-7)

    config = read_json(run / "model/config.json")
    config["lineage"]["held_out"] = None
    (run / "model/config.json").write_text(json.dumps(config))
    assert "needs an --eval_file" in command("classify", "do_eval", model_dir=run, train_file=path, fails=True)


def test_wild_weights_are_never_saved(own_run, command, tmp_path):
    flags = own_run | {"model_dir": tmp_path / "new", "learning_rate": 1e30, "train_steps": 1}
    output = command("classify", **flags, fails=True)
    assert "too large to compute with at step 1" in output
    assert not (tmp_path / "new").exists()


def test_nothing_that_is_not_finite_leaves_a_model(tmp_path):
    task = every_task.make("classification", labels=("neg", "pos"))
    task.linear.bias.assign([np.nan, 0])
    model = xlnet_tf.Model(task)
    for call in (
        lambda: model.predict(["good day"]),
        lambda: model.evaluate({"text": ["good day"], "label": ["pos"]}),
        lambda: model.save(tmp_path / "model"),
    ):
        with pytest.raises(XLNetError, match="not finite"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_training_on_keeps_the_task_and_its_settings(capfd):
    rows = {"text": ["bad day", "good film", "old house", "new story"], "label": ["anger,urgent", "anger", "", "calm"]}
    first = xlnet_tf.fine_tune(
        rows, task_type="multi_label", summary_type="mean", max_seq_length=16, **MICRO | ONE_STEP
    )
    fewer = {name: values[:2] * 2 for name, values in rows.items()}
    second = xlnet_tf.fine_tune(fewer, init_checkpoint=first, learning_rate=0.0, **ONE_STEP)
    assert (second.task, list(second.labels)) == ("multi_label", ["anger", "calm", "urgent"])
    close(second.predict(rows["text"])["logits"], first.predict(rows["text"])["logits"], 1e-6)

    other = rows | {"label": ["x,y", "x", "y", "x"]}
    xlnet_tf.fine_tune(other, init_checkpoint=first, task_type="multi_label", **ONE_STEP)
    assert "max_seq_length from 16 to 128" in capfd.readouterr().err
    assert (
        xlnet_tf.fine_tune(rows | {"label": list("xyxy")}, init_checkpoint=first, **ONE_STEP).task == "classification"
    )
    assert "is a model for multi_label, and this run trains it for classification" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("found", "wanted", "f1"),
    [
        ("1998", "1989", 0),
        ("2009年", "2008年", 0.5),
        ("京北", "北京", 0.5),
        ("《Big Data》一书", "big data", 2 / 3),
        ("3.5米", "3.6米", 0.5),
    ],
)
def test_chinese_f1_is_cmrcs(found, wanted, f1):
    assert longest_match_f1(chinese_tokens(found), chinese_tokens(wanted)) == pytest.approx(f1)


def test_prediction_files_in_each_format_and_in_parts(trained, command, tmp_path, monkeypatch):
    monkeypatch.setattr(supervised, "_PART_ROWS", 2)
    rows = [("good day", "+44 20 7946"), ("bad film", "@support"), ("fine", "+"), ("poor", "-"), ("great", "é")]
    flags = {"init_checkpoint": trained, "predict_file": write_csv(tmp_path / "a.csv", rows, ("text", "prediction"))}
    flags |= {"do_predict": True, "predict_dir": tmp_path}
    assert "2 cells got an apostrophe" in command("classify", **flags)
    _, *written = csv.reader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines())
    assert [row[1] for row in written] == ["'+44 20 7946", "'@support", "+", "-", "é"]

    expected = xlnet_tf.load(trained).predict([text for text, _ in rows])
    close(read_json(tmp_path / "custom.logits.json"), expected["logits"])
    for format, read in (("jsonl", read_jsonl), ("parquet", lambda x: pyarrow.parquet.read_table(x).to_pylist())):
        command("classify", **flags, predict_format=format)
        found = read(tmp_path / f"predictions.{format}")
        assert [(row["text"], row["prediction"]) for row in found] == rows
        assert [row["model_prediction"] for row in found] == expected["label"].tolist()
        close([[row["probability_neg"], row["probability_pos"]] for row in found], expected["probabilities"])


def test_a_setting_with_no_effect_is_said(command, tmp_path):
    output = command("classify", model_dir=tmp_path, export_dir=tmp_path / "x", precision="mixed_bfloat16", fails=True)
    assert "--precision: no effect on an export. For that, pass --export_precision" in output
