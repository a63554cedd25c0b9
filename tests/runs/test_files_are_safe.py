"""No command destroys a file of the user's, and a refused one changes nothing."""

import concurrent.futures
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlnet_tf
from tests import every_task, support
from tests.support import QUICK, VOCABULARY, read_json, reviews, write_csv
from xlnet_tf import XLNetError, cli
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.weights.model_dir import checkpoint_steps


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(command, tmp_path):
    def run(*arguments, **flags):
        before = contents(tmp_path)
        output = command(*arguments, **flags, fails=True)
        assert contents(tmp_path) == before
        return output

    return run


@pytest.fixture
def text(tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/a.txt").write_text(support.prose(300))
    return tmp_path / "books"


def test_preparing_replaces_no_models_vocabulary(own_run, command, refused, text, tmp_path):
    assert "would be replaced" in refused("prepare", input_glob=text, save_dir=tmp_path / "run/model")
    (tmp_path / "mine").mkdir()
    shutil.copy(VOCABULARY, tmp_path / "mine")
    assert "would be replaced" in refused("prepare", input_glob=text, save_dir=tmp_path / "mine")
    flags = {"input_glob": text, "model_dir": tmp_path / "new", "corpus_dir": tmp_path / "mine"}
    assert "Choose another --corpus_dir" in refused("pretrain", **flags)

    # Once a corpus lies beside it, it cannot be told from a corpus's own, so a copy is kept.
    command("prepare", input_glob=text, save_dir=tmp_path / "mine", spiece_model_file=tmp_path / "mine/spiece.model")
    assert "is now" in command("prepare", "overwrite", input_glob=text, save_dir=tmp_path / "mine", vocab_size=200)
    assert VOCABULARY.read_bytes() in contents(tmp_path / "mine").values()


def test_a_vocabulary_that_is_not_the_models_own_is_refused(own_run, tmp_path):
    other = train_vocabulary(support.prose(200).splitlines(), 5000)
    (tmp_path / "run/model/spiece.model").write_bytes(other.proto)
    with pytest.raises(XLNetError, match="trained with another vocabulary"):
        xlnet_tf.load(tmp_path / "run")
    assert xlnet_tf.load(tmp_path / "run", spiece_model_file=VOCABULARY).predict(["good day"])["label"][0] == "pos"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_predictions_replace_no_input(own_run, refused, tmp_path, link):
    run, rows = tmp_path / "run", write_csv(tmp_path / "run/predictions.csv", reviews(4))
    if link:
        link(rows, rows := tmp_path / "linked.csv")
    flags = {"model_dir": run, "eval_file": rows, "predict_file": tmp_path / "train.csv"}
    assert "would replace the input" in refused("classify", "do_eval", "do_predict", **flags)
    flags = {"model_dir": run, "predict_file": rows.rename(tmp_path / "custom.tsv"), "predict_dir": tmp_path}
    assert "would replace the input" in refused("classify", "do_predict", **flags)


def test_nothing_is_written_into_the_middle_of_something_else(own_run, refused, tmp_path):
    model, new = tmp_path / "run/model", own_run | {"model_dir": tmp_path / "new/run"}
    assert "which is a model folder" in refused("classify", model_dir=tmp_path / "run", export_dir=model / "export")
    assert "which this run replaces" in refused("classify", **new, export_dir=tmp_path / "new/run/model")
    assert "cannot write in" in refused("classify", **new, export_dir=tmp_path / "train.csv/export")
    assert "read as data" in refused("classify", **new | {"train_file": tmp_path})
    assert "no such file" in refused("classify", **new | {"init_checkpoint": "./typo"})
    assert "no column" in refused("classify", **new, text_column="absent")
    assert "a weight of 0" in refused("classify", **new, class_weights="pos=0,neg=0")
    assert "at least 0" in refused("classify", **new, seed=-1)
    assert "at least 1" in refused("classify", **new, predict_batch_size=0)


def test_a_replaced_model_is_kept_unless_told_otherwise(own_run, command, tmp_path):
    xlnet_tf.Model(every_task.make("classification")).save(tmp_path / "b")
    weights = (tmp_path / "b/model.safetensors").read_bytes()
    flags = {"init_checkpoint": tmp_path / "run", "output_dir": tmp_path / "b"}
    assert "which is now" in command("convert", **flags)
    assert "which is now" not in command("convert", **flags)
    xlnet_tf.load(tmp_path / "b.replaced-1").save(tmp_path / "b", overwrite=True)
    assert [x.name for x in sorted(tmp_path.glob("b*"))] == ["b", "b.replaced-1"]
    assert {(x / "model.safetensors").read_bytes() for x in tmp_path.glob("b*")} == {weights}


def test_overwrite_starts_afresh_and_removes_only_its_own(own_run, command, refused, tmp_path):
    run = tmp_path / "run"
    (run / "notes.txt").write_text("mine")
    assert "--overwrite" in refused("classify", **own_run | {"learning_rate": 0.001})
    assert "no column" in refused("classify", "overwrite", **own_run, text_column="absent")
    for start in (run, run / "model", run / "checkpoints/step-80"):
        assert "would remove" in refused("classify", "overwrite", **own_run | {"init_checkpoint": start})
    command("classify", "overwrite", **own_run | {"train_steps": 2, "log_steps": 2, "do_eval": False, "seed": 5})
    assert checkpoint_steps(str(run)) == [line["step"] for line in support.read_jsonl(run / "train_log.jsonl")] == [2]
    assert not (run / "eval_results.json").exists()
    assert (run / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_the_best_checkpoint_is_checked_and_follows_the_evaluation_rows(command, refused, tmp_path):
    run, rows = tmp_path / "run", reviews(40, seed=1)
    flags = QUICK | {"train_file": write_csv(tmp_path / "train.csv", reviews(200)), "model_dir": run, "do_eval": True}
    flags |= {"best_metric": "eval_loss", "eval_steps": 10, "save_steps": 10, "train_steps": 30}
    assert "Keeping step 30" in command("classify", **flags, eval_file=write_csv(tmp_path / "a.csv", rows))
    # With the labels turned round, the least trained checkpoint is the best.
    flags["eval_file"] = write_csv(tmp_path / "b.csv", [(x, "pos" if label == "neg" else "neg") for x, label in rows])
    assert "Keeping step 10" in command("classify", **flags | {"train_steps": 31})

    weights = run / "checkpoints/step-10/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-400] + bytes(400))
    assert "The best checkpoint" in refused("classify", **flags | {"train_steps": 31})
    with pytest.raises(XLNetError, match="is damaged"):
        xlnet_tf.load(weights.parent)


def test_a_corpus_among_its_texts_and_one_that_a_run_depends_on(command, refused, text, tmp_path):
    preparing = {"input_glob": text, "save_dir": text / "corpus", "vocab_size": 200}
    command("prepare", **preparing)
    assert "from 1 file (already prepared)" in command("prepare", **preparing)
    flags = {"model_size": "tiny", "n_layer": 1, "xla": False, "corpus_dir": text / "corpus", "seq_len": 16}
    flags |= {"spiece_model_file": text / "corpus/spiece.model"}
    flags |= {"train_steps": 1, "train_batch_size": 2, "do_eval": False, "model_dir": text / "run"}
    command("pretrain", **flags)
    (tmp_path / "other.txt").write_text(support.prose(300, seed=1))
    assert "training data has changed" in refused("pretrain", **flags, input_glob=tmp_path / "other.txt")
    assert "from 1 file (already prepared)" in command("pretrain", **flags, input_glob=text)


def test_a_pipe_is_written_to(trained, command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        keeps_it_open = os.open(pipe, os.O_RDWR)
        reading = pool.submit(pipe.read_text)
        try:
            command("embed", init_checkpoint=trained, text="good day", output_file=pipe)
        finally:
            os.close(keeps_it_open)
        assert json.loads(reading.result())["text"] == "good day"
    assert pipe.is_fifo()
    assert '{"text": "a", "embedding"' in command("embed", init_checkpoint=trained, text="a", output_file="/dev/stdout")


ROWS = ["rows.csv", "d/custom.tsv", "d/predictions.csv", "run/predictions.csv", "run/checkpoints/rows.csv", "link.csv"]
FOLDERS = [".", "d", "d-link", "run", "run/model", "model-link", "run/checkpoints/step-80", "run/model/in"]


@settings(max_examples=30)
@given(rows=st.sampled_from(ROWS), target=st.sampled_from(FOLDERS), other=st.sampled_from(FOLDERS), data=st.data())
def test_outputs_aimed_at_inputs_change_none(trained, rows, target, other, data):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        shutil.copytree(trained, home / "run")
        (home / "d").mkdir()
        for path, linked in (("d-link", "d"), ("model-link", "run/model"), ("link.csv", "d/predictions.csv")):
            (home / path).symlink_to(linked)
        rows, target, other, model = write_csv(home / rows, reviews(8)), home / target, home / other, home / "run/model"
        start = {"init_checkpoint": model}
        training = {"do_train": True, "train_file": rows, "train_steps": 1, "xla": False, "overwrite": True}
        commands = [
            ("classify", start | {"do_predict": True, "predict_file": rows, "predict_dir": target}),
            ("classify", start | training | {"model_dir": target, "do_predict": True, "predict_file": rows}),
            ("classify", start | training | {"model_dir": target, "export_dir": target / "model" / other.name}),
            ("convert", start | {"output_dir": target, "overwrite": True}),
            ("prepare", {"input_glob": rows, "save_dir": target, "spiece_model_file": model / "spiece.model"}),
            *(("embed", start | {"input_file": rows, "output_file": target / x}) for x in (rows.name, "config.json")),
        ]
        command, flags = data.draw(st.sampled_from(commands))
        inputs, everything = contents(model) | {rows: rows.read_bytes()}, contents(home)
        if cli.run(support.arguments(command, **flags)):
            assert contents(home) == everything
        assert contents(model) | {rows: rows.read_bytes()} == inputs
        assert read_json(model / "config.json")["task"]["labels"] == ["neg", "pos"]
