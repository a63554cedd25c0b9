"""Training, evaluating and predicting from Python."""

import csv
import json
import random
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task, support
from tests.support import FIXTURES, MICRO, close, read_json, read_jsonl, reviews
from xlnet_tf import XLNetError
from xlnet_tf.cli.console import as_flags
from xlnet_tf.data.shapes import Shape
from xlnet_tf.tasks.tagging.task import Tagging
from xlnet_tf.training.step import TrainStep
from xlnet_tf.weights import folder, saving

FRAME = pd.DataFrame(reviews(80), columns=["body", "mood"], index=range(100, 180)).assign(text="not this one")
QUICK = MICRO | {"text_column": "body", "label_column": "mood", "learning_rate": 0.01, "verbose": False}


def in_memory(path):
    if path.suffix == ".csv":
        with open(path, newline="") as file:
            return pd.DataFrame(csv.DictReader(file))
    return read_jsonl(path)


def same_weights(model, other):
    found, expected = saving.values(model._task), saving.values(other._task)
    return found.keys() == expected.keys() and all((found[name] == x).all() for name, x in expected.items())


def released_shapes(name):
    """Those of the release's batches, and whether it packed them. Dropout's masks follow the shape."""
    padded = {"multiple_choice": [24], "completion": [8]}
    packed = {"regression": [6, 7], "question_answering": [7, 8], "contrastive": [8, 9]}
    return [Shape(rows, 16) for rows in (padded | packed).get(name, [4, 5])], name not in padded


@pytest.mark.parametrize(
    "name", [x if x == "classification" else pytest.param(x, marks=pytest.mark.slow) for x in every_task.TRAINABLE]
)
def test_python_trains_as_the_command_does_and_did(command, name, tmp_path, monkeypatch):
    monkeypatch.setattr(Tagging, "start_head", lambda *_: None)  # the release started its tags' biases at 0
    monkeypatch.setattr("xlnet_tf.data.shapes.plan", lambda *_: released_shapes(name))
    script, flags = every_task.command_line(name, tmp_path, support.AS_IN_2019)
    flags |= {"train_steps": 4, "log_steps": 1, "learning_rate": 0.01}
    if name == "long_documents":  # the release read its segments in other shapes, and so with other masks
        flags |= {"dropout": 0, "dropatt": 0}
    command(script, **flags, model_dir=tmp_path / "run")
    expected = xlnet_tf.load(tmp_path / "run")
    close([line["loss"] for line in expected.history], read_json(FIXTURES / "released.json")["losses"][name], 1e-5)

    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    if name == "pretraining":
        found = xlnet_tf.pretrain(flags.pop("input_glob"), **flags)
    else:
        train, evaluation = in_memory(flags.pop("train_file")), in_memory(flags.pop("eval_file"))
        del flags["do_train"], flags["do_eval"]
        found = xlnet_tf.fine_tune(train, evaluation, **{"task_type": name} | flags)
        assert found.results == expected.results != {}
        own = {name: x for name, x in found.results.items() if not name.startswith(("baseline", "gain"))}
        assert expected.evaluate(evaluation) == pytest.approx(own)
        assert {len(x) for x in found.predict(evaluation).values()} == {len(evaluation)}
    assert same_weights(found, expected)
    assert [line["loss"] for line in found.history] == [line["loss"] for line in expected.history]
    assert [x for x in empty.iterdir() if "autograph" not in x.name and x.name != "__pycache__"] == []


@pytest.fixture(scope="module")
def model():
    return xlnet_tf.fine_tune(FRAME, **QUICK, train_steps=60, eval_fraction=0.25, best_metric="eval_loss")


def test_any_table_or_column_gives_a_row_for_each_row(model, tmp_path):
    assert model.results["eval_accuracy"] == 1
    texts = list(FRAME.body)
    expected = model.predict(texts)["logits"]
    FRAME.to_csv(tmp_path / "a.csv")
    tables = [FRAME, FRAME[["body"]], FRAME.to_dict("list"), FRAME.to_dict("records"), FRAME.to_dict()]
    for data in [*tables, tmp_path / "a.csv", FRAME.body, np.array(texts), iter(texts), tf.constant(texts)]:
        close(model.predict(data)["logits"], expected)
    close(model.predict(texts, batch_size=7)["logits"], expected)
    assert model.embed(FRAME[["body"]]).shape == (80, 32)
    frame = model.predict(FRAME).to_pandas()
    assert (frame.label == FRAME.mood).all()
    close(frame[["probability_neg", "probability_pos"]].sum(axis=1), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(pd.Series(["a day", None])), "text, row 1 has the wrong type"),
        (lambda model: model.predict(text=["a"], text_pair=FRAME), "text_pair is a table"),
        (lambda model: model.evaluate(FRAME.replace("pos", "new")), "data, row 101: the label 'new' was not seen"),
        (lambda model: model.backbone([tf.ones([1, 3]), tf.ones([1, 3])]), "does not take its inputs as a list"),
        (lambda _: xlnet_tf.fine_tune(FRAME, learning_rat=1), "no setting learning_rat. Did you mean `learning_rate=`"),
        (lambda _: xlnet_tf.fine_tune(FRAME, train_steps="many"), "`train_steps=` must be a whole number"),
        (lambda _: xlnet_tf.fine_tune(FRAME, precision="half"), "precision must be one of"),
        (lambda _: xlnet_tf.fine_tune(FRAME), "Say where to start: `init_checkpoint=`"),
        (lambda _: xlnet_tf.fine_tune({"text": ["a"], "label": []}), "columns of different lengths"),
        (lambda _: xlnet_tf.pretrain(["a day", 7]), "corpus, document 1: it is a int"),
    ],
)
def test_a_mistake_names_its_row_or_keyword(model, call, message):
    with pytest.raises(XLNetError, match=message):
        call(model)


def test_each_front_end_spells_a_setting():
    error = XLNetError('Give `seed=`, `header=False`, `do_eval=True` or `keep="tail"`, not `tab`.')
    assert error.settings == ("seed", "header", "do_eval", "keep")
    assert as_flags(str(error)) == "Give --seed, --noheader, --do_eval or --keep=tail, not `tab`."


@pytest.mark.slow
def test_an_interrupt_saves_and_the_starting_model_is_left_alone(model, tmp_path, monkeypatch):
    before, launch = saving.values(model._task), TrainStep.launch
    settings = {name: x for name, x in QUICK.items() if name not in MICRO} | {"xla": False, "train_steps": 6}
    settings |= {"init_checkpoint": model, "model_dir": tmp_path}
    handler = signal.getsignal(signal.SIGINT)

    def interrupted(self, batches, first):
        if first == 2:
            signal.raise_signal(signal.SIGINT)
        return launch(self, batches, first)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match="saved at step 3"):
        patch.setattr(TrainStep, "launch", interrupted)
        xlnet_tf.fine_tune(FRAME, **settings)
    resumed = xlnet_tf.fine_tune(FRAME, **settings)
    state = random.getstate()
    assert resumed.history[-1]["resumed_from"] == 3
    assert same_weights(resumed, xlnet_tf.fine_tune(FRAME, **settings | {"model_dir": None}))
    assert folder.is_folder(str(tmp_path / "model"))
    assert not same_weights(resumed, model)
    assert all((x == before[name]).all() for name, x in saving.values(model._task).items())
    assert signal.getsignal(signal.SIGINT) == handler
    assert random.getstate() != state  # as it would be if each run's seed had replaced the caller's


def test_preprocess_gives_what_the_model_reads(model):
    texts = ["the film was good", "a day"]
    batch = model.preprocess(texts)
    assert batch["input_ids"].numpy().tolist()[1] == [5, 5, *model.tokenizer.encode(texts)[1], 4, 3]
    close(model.backbone(batch).hidden[:, -1], model.embed(texts, pooling="cls"))
    [in_dataset] = tf.data.Dataset.from_tensor_slices(texts).batch(2).map(model.preprocess)
    tf.nest.map_structure(np.testing.assert_array_equal, in_dataset, batch)
    assert model.preprocess("a day", "good")["segment_ids"].numpy().tolist() == [0, 0, 0, 1, 1, 2]


QUIET = """
import json, logging, os, sys
del os.environ["TF_CPP_MIN_LOG_LEVEL"]
import xlnet_tf
settings = json.loads(sys.argv[1])
model = xlnet_tf.fine_tune({"text": ["good day", "bad day"], "label": [1, 0]}, **settings, verbose=False)
model.export(sys.argv[2], inputs="ids")
loggers = [logging.getLogger(name) for name in ("", "xlnet_tf")]
assert [(logger.handlers, logger.level) for logger in loggers] == [([], logging.WARNING), ([], 0)]
"""


@pytest.mark.slow
def test_the_library_prints_nothing_and_leaves_logging_alone(tmp_path):
    settings = json.dumps(MICRO | {"train_steps": 40, "learning_rate": 0.01}, default=str)  # a bad verdict is printed
    done = subprocess.run([sys.executable, "-c", QUIET, settings, tmp_path], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    code = "import keras, xlnet_tf; print(int(bool(keras.saving.get_registered_object('xlnet_tf>XLNet'))))"
    assert support.python(code) == 1
