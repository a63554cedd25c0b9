import csv
import html.parser
import shutil

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task, support
from tests.support import MICRO, QUICK, close, read_json, read_jsonl, reviews, write_csv
from xlnet_tf.weights import saving
from xlnet_tf.weights.model_dir import checkpoint_steps


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_what_a_run_writes(trained):
    assert read_json(trained / "eval_results.json")["eval_accuracy"] == 1
    assert sorted(x.name for x in (trained / "model").iterdir()) == ["config.json", "model.safetensors", "spiece.model"]
    assert read_json(trained / "model/config.json")["task"]["labels"] == ["neg", "pos"]
    log = read_jsonl(trained / "train_log.jsonl")
    assert [line["step"] for line in log] == [20, 40, 60, 80]
    assert set(log[0]) == {"step", "loss", "learning_rate", "tokens_per_second", "replicas", "resumed_from"}
    assert list((trained / "tensorboard").glob("events.*"))


def test_one_prediction_for_each_row_and_no_live_formula(trained, command, tmp_path):
    rows = [("=1+1", "-5"), ("@good day", "+cmd|x"), ("", "é"), *reviews(7, seed=1)]
    path = write_csv(tmp_path / "new.csv", rows, ("text", "prediction"))
    command("classify", "do_predict", model_dir=trained, predict_file=path, predict_dir=tmp_path)
    expected, found = xlnet_tf.load(trained).predict([text for text, _ in rows]), table(tmp_path / "predictions.csv")
    assert [(row["text"], row["prediction"]) for row in found[:3]] == [
        ("'=1+1", "-5"),
        ("'@good day", "'+cmd|x"),
        ("", "é"),
    ]
    assert [row["model_prediction"] for row in found] == expected["label"].tolist()
    assert expected["label"].tolist()[3:] == [label for _, label in rows[3:]]
    close([float(row["probability"]) for row in found], expected["probabilities"].max(axis=1))
    close(read_json(tmp_path / "custom.logits.json"), expected["logits"])
    lines = (tmp_path / "custom.tsv").read_text().splitlines()
    assert lines == ["index\tprediction", *(f"{n}\t{label}" for n, label in enumerate(expected["label"]))]

    # No feature is cached: an edited file, in another form, gives its own predictions.
    path.write_text("Title\nID;TEXT\n1;bad day\n2;good day\n", encoding="utf-16")
    command("classify", "do_predict", model_dir=trained, predict_file=path, predict_dir=tmp_path)
    assert [row["prediction"] for row in table(tmp_path / "predictions.csv")] == ["neg", "pos"]
    command("classify", "do_predict", model_dir=trained, predict_file=path, predict_dir=tmp_path, predict_threshold=99)
    assert [row["prediction"] for row in table(tmp_path / "predictions.csv")] == ["neg", "neg"]


def test_the_report_shows_mistakes_as_text_and_warnings_are_given(trained, command, tmp_path):
    hostile = "good <script>alert(1)</script> & \x1b[2J good"
    path = write_csv(tmp_path / "eval.csv", [(hostile, "neg"), ("good day", "pos"), ("great film", "neg")])
    output = command(
        "classify", "do_eval", init_checkpoint=trained, eval_file=path, model_dir=tmp_path, predict_threshold=-99
    )
    assert "predicts a single class, 'pos'" in output
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert "script" not in tags
    assert hostile.replace("\x1b", "\\x1b") in "".join(texts)  # each word has its own colour
    assert "good day" not in "".join(texts)
    assert "<polyline" in (trained / "report.html").read_text()
    path = write_csv(tmp_path / "eval.csv", [("bad day", "pos"), ("good day", "neg"), ("great film", "pos")])
    assert "no better than a constant answer" in command("classify", "do_eval", init_checkpoint=trained, eval_file=path)


def test_the_best_checkpoint_and_early_stopping(command, tmp_path):
    """The evaluation labels are the wrong way round, so its loss only gets worse."""
    flipped = [(text, "neg" if label == "pos" else "pos") for text, label in reviews(20)]
    flags = QUICK | {
        "train_file": write_csv(tmp_path / "a.csv", reviews(64)),
        "eval_file": write_csv(tmp_path / "b.csv", flipped),
    }
    flags |= {"model_dir": tmp_path / "run", "do_eval": True, "best_metric": "eval_loss"}
    assert "Stopping early" in command("classify", **flags, eval_steps=10, patience=3, max_save=1)
    history = read_jsonl(tmp_path / "run/eval_log.jsonl")
    best = min(history, key=lambda line: line["eval_loss"])
    assert history[-1]["step"] == best["step"] + 30 < 80
    assert checkpoint_steps(str(tmp_path / "run")) == [best["step"], history[-1]["step"]]
    close(read_json(tmp_path / "run/eval_results.json")["eval_loss"], best["eval_loss"], 1e-6)
    command("classify", "eval_all_ckpt", **flags | {"do_train": False})
    assert read_json(tmp_path / "run/eval_results.json")["step"] == best["step"]


@pytest.mark.slow
def test_class_weights_move_the_decision(command, tmp_path):
    path = write_csv(tmp_path / "a.csv", [("the same text", "rare")] * 2 + [("the same text", "usual")] * 6)
    for weights, rare in (("balanced", 0.5), ("Rare=9", 0.75)):
        command(
            "classify",
            **QUICK,
            train_file=path,
            model_dir=tmp_path / weights,
            class_weights=weights,
            dropout=0,
            dropatt=0,
        )
        close(xlnet_tf.load(tmp_path / weights).predict(["the same text"])["probabilities"][0, 0], rare, 0.02)


@pytest.mark.slow
def test_a_2019_core_count_multiplies_the_batch(command, tmp_path):
    flags = QUICK | {
        "train_file": write_csv(tmp_path / "a.csv", reviews(40)),
        "train_steps": 3,
        "dropout": 0,
        "dropatt": 0,
    }
    output = command("classify", **flags | {"train_batch_size": 4}, num_core_per_host=4, model_dir=tmp_path / "a")
    assert "16 rows a step, in 4 accumulated parts" in output
    command("classify", **flags, model_dir=tmp_path / "b")
    close(*(read_jsonl(tmp_path / x / "train_log.jsonl")[0]["loss"] for x in "ab"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_file": "missing.csv"}, "missing.csv: no such file"),
        ({"train_file": "empty.csv"}, "empty.csv is empty"),
        ({"text_column": "body"}, "has no column 'body'"),
        ({"eval_file": "unseen.csv", "do_eval": True}, "unseen.csv, line 3: the label 'meh' was not seen in training"),
        ({"train_file": "blank.csv"}, "blank.csv has only rows with nothing in label"),
        ({"learning_rat": 1}, "Did you mean: learning_rate"),
        ({"max_seq_length": 2}, "max_seq_length must be at least"),
        ({"train_steps": 0}, "train_steps must be at least 1"),
        ({"train_batch_size": "many"}, "--train_batch_size=many"),
        ({"is_regression": True}, "line 2: the label 'neg' is not a plain number"),
        ({"init_checkpoint": ""}, "Say where to start"),
        ({"init_checkpoint": "no/such/place"}, "no such file, folder or checkpoint"),
        ({"spiece_model_file": "empty.csv"}, "not a SentencePiece model"),
        ({"do_train": False}, "Nothing to do"),
        ({"best_metric": "eval_luck", "do_eval": True}, "--best_metric=eval_luck is not among"),
    ],
)
def test_a_mistake_gets_a_short_message_before_any_training(command, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_csv("train.csv", reviews(20))
    write_csv("unseen.csv", [("good day", "pos"), ("a day", "meh")])
    write_csv("blank.csv", [("good day", "")])
    (tmp_path / "empty.csv").touch()
    output = command("classify", **QUICK | {"train_file": "train.csv", "model_dir": "run"} | flags, fails=True)
    assert message in output.splitlines()[-1]
    assert not (tmp_path / "run/train_log.jsonl").exists()


@pytest.mark.slow
def test_a_model_remembers_its_columns_and_its_held_out_part(command, tmp_path):
    path = write_csv(
        tmp_path / "a.csv", [(text, "the same old words", x) for text, x in reviews(40)], ("Title", "body", "Mood")
    )
    flags = QUICK | {"train_file": path, "text_column": "title", "label_column": "mood", "train_steps": 2}
    from_random_weights = flags | support.AS_IN_2019 | {"init_checkpoint": ""}
    command("classify", "do_eval", **from_random_weights, seed=3, model_dir=tmp_path / "run")
    results, later = read_json(tmp_path / "run/eval_results.json"), {"model_dir": tmp_path / "run", "train_file": path}
    assert "text: Title, label: Mood" in command("classify", "do_eval", **later)
    assert read_json(tmp_path / "run/eval_results.json").items() <= results.items()
    (tmp_path / "new.csv").write_text('Title\ngood day\n""\nbad day\n')
    assert "Wrote 3 predictions" in command("classify", "do_predict", **later, predict_file=tmp_path / "new.csv")

    # With nothing held out. Neither a new source nor a loss of its checkpoints may replace this model.
    flags = flags | {"model_dir": tmp_path / "all", "init_checkpoint": tmp_path / "run"}
    command("classify", **flags)
    assert "init_checkpoint was" in command(
        "classify", **flags | {"init_checkpoint": tmp_path / "run/checkpoints/step-2"}, fails=True
    )
    swapped = {key: value for key, value in flags.items() if key not in MICRO} | {"model_dir": tmp_path / "run"}
    assert "began from random weights" in command(
        "classify", **swapped | {"init_checkpoint": tmp_path / "all"}, fails=True
    )
    swapped |= {"init_checkpoint": "", "model_size": "tiny", "model_dir": tmp_path / "all"}
    assert f"began from {tmp_path / 'run'}" in command("classify", **swapped, fails=True)
    shutil.rmtree(tmp_path / "all/checkpoints")
    assert "training would replace it" in command("classify", **flags, fails=True)
    assert "needs an --eval_file" in command(
        "classify", "do_eval", **later | {"model_dir": tmp_path / "all"}, fails=True
    )


def test_text_that_the_vocabulary_lacks_is_reported(trained, command, tmp_path):
    def predict(text):
        path = write_csv(tmp_path / "new.csv", [(text, "pos")])
        return command("classify", "do_predict", model_dir=trained, predict_file=path, predict_dir=tmp_path)

    assert "Warning" not in predict("a good day")
    assert "new.csv: 50% of the tokens are <unk>" in predict("ՀԱՅ")  # a word-start mark, and one <unk>
    (tmp_path / "a.txt").write_text("ՀԱՅ\n")
    vocabulary = trained / "model/spiece.model"
    output = command("prepare", input_glob=tmp_path / "a.txt", spiece_model_file=vocabulary, save_dir=tmp_path / "a")
    assert "a.txt: 50% of the tokens are <unk>" in output


def test_a_head_that_was_never_trained_predicts_nothing(command, tmp_path):
    saving.save(every_task.make("pretraining"), tmp_path / "model")
    flags = {
        "init_checkpoint": tmp_path / "model",
        "predict_file": write_csv(tmp_path / "a.csv", reviews(4)),
        "predict_dir": tmp_path,
    }
    assert "has no trained head" in command("classify", "do_predict", **flags, fails=True)


@pytest.mark.parametrize(
    ("name", "metric", "shown"),
    [
        ("regression", "eval_pearsonr", None),
        ("multi_label", "eval_micro_f1", "labels"),
        ("multiple_choice", "eval_accuracy", None),
        ("tagging", "eval_f1", None),
        ("completion", "eval_exact_match", "completion"),
    ],
)
def test_every_task_trains_evaluates_and_predicts(command, tmp_path, name, metric, shown):
    path = every_task.write_data(name, tmp_path, 200)
    flags = QUICK | {"task_type": name, "train_file": path, "predict_file": path, "model_dir": tmp_path / "run"}
    command(
        "classify",
        "do_eval",
        "do_predict",
        **flags | support.lively() | {"train_steps": 200},
        dropout=0,
        dropatt=0,
    )
    assert read_json(tmp_path / "run/eval_results.json")[metric] > 0.9
    found, model = table(tmp_path / "run/predictions.csv"), xlnet_tf.load(tmp_path / "run")
    assert (len(found), model.task) == (200, name)
    if shown:
        assert model.predict([text for text, _ in reviews(200)])[shown].tolist() == [row["prediction"] for row in found]
    if name == "tagging":
        spans = model.predict(["the  great, awful story", "the story"])
        assert spans["count"].tolist() == [2, 0]
        assert [spans[key][0].tolist() for key in ("entities", "labels", "starts", "ends")] == [
            ["great", "awful"],
            ["good", "bad"],
            [5, 12],
            [10, 17],
        ]
    if name == "multiple_choice":
        rows = read_jsonl(path)
        served = model.predict(**{key: [row[key] for row in rows] for key in ("context", "question", "options")})
        assert ["ABC"[n] for n in served["choice"]] == [row["prediction"] for row in found]
        assert [len(x) for x in read_json(tmp_path / "run/custom.logits.json")] == [len(row["options"]) for row in rows]


@pytest.mark.slow
def test_tensorflow_says_nothing_and_a_tiny_file_trains(tmp_path):
    flags = {"train_file": write_csv(tmp_path / "a.csv", reviews(4)), "model_dir": tmp_path / "run", "train_steps": 2}
    output = support.finish(support.start("classify", "do_train", **flags, model_size="tiny"))
    starts = ("Read ", "Training ", "The text is small", "step ", "The model is in")
    starts += ("The first examples", "  ", "Labels: ", "Chosen for", "Verdict: ")
    if tf.__version__.startswith("2.20."):  # which ignores TF_CPP_MIN_LOG_LEVEL in this one message
        starts += ("WARNING: All log messages before absl", "I0000")
    assert [line for line in output.splitlines() if not line.startswith(starts)] == []
    assert "steps of 32" in output
    assert [np.isfinite(line["loss"]) for line in support.read_jsonl(tmp_path / "run/train_log.jsonl")] == [True, True]
