"""Groups, wrong labels and new labels."""

import csv

import numpy as np
import pytest

import xlnet_tf
from tests.support import AS_IN_2019, QUICK, close, reviews, write_csv
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.classes import read_classes
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.runs.data import held_out


@pytest.fixture
def grouped(tmp_path):
    rows = [(text, f"c{n % 23}", label) for n, (text, label) in enumerate(reviews(200))]
    options = TableOptions(group_column="who")
    return read_classes(
        str(write_csv(tmp_path / "a.csv", rows, ("said", "who", "mood"))), options, Wanted(True)
    ), options


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_on_one_side(grouped, seed):
    records, options = grouped
    assert records.columns == {"text": "said", "label": "mood"}
    training, evaluation = held_out.split(records, options, 0.25, seed)
    assert set(training.table.column(1)).isdisjoint(evaluation.table.column(1))
    assert sorted(training.table.lines + evaluation.table.lines) == records.table.lines
    assert abs(len(evaluation) - 50) <= 5


def test_groups_that_cannot_be_kept_apart_are_reported(grouped, capfd):
    records, options = grouped
    held_out.warn_of_shared_groups(*records.split(range(30)), options)
    assert "30 rows share their who" in capfd.readouterr().err
    with pytest.raises(xlnet_tf.XLNetError, match="all the rows of a label"):
        held_out.split(records, TableOptions(group_column="mood"), 0.25, 0)


@pytest.mark.parametrize("fits_the_new_label", [True, False])
def test_a_new_label_leaves_the_others_their_answers(trained, fits_the_new_label):
    rows = [*reviews(30), ("the old river", "neutral")]  # it sorts between the two
    texts = [text for text, _ in reviews(30, seed=4)]
    model = xlnet_tf.fine_tune(
        [{"text": text, "label": label} for text, label in rows],
        init_checkpoint=trained,
        model_config_path=None if fits_the_new_label else AS_IN_2019["model_config_path"],
        train_steps=1,
        learning_rate=0,
        xla=False,
        verbose=False,
    )
    before, after = xlnet_tf.load(trained).predict(texts), model.predict(texts)
    assert model.labels == ("neg", "pos", "neutral")
    assert after["label"].tolist() == before["label"].tolist()
    if not fits_the_new_label:  # the fit moves every label's weights, since they compete in one softmax
        close(after["logits"][:, :2], before["logits"], 1e-5)


@pytest.mark.slow
def test_flipped_labels_come_first(command, tmp_path):
    other, flipped = {"pos": "neg", "neg": "pos"}, np.arange(5, 400, 21)
    rows = [(text, other[label] if n in flipped else label) for n, (text, label) in enumerate(reviews(400))]
    flags = QUICK | {"train_file": write_csv(tmp_path / "a.csv", rows), "model_dir": tmp_path / "run", "folds": 2}
    command("classify", "find_label_errors", **flags | {"train_steps": 120})
    listed = [int(row["row"]) - 2 for row in csv.DictReader((tmp_path / "run/label_errors.csv").open())]
    assert np.isin(listed[: len(flipped)], flipped).mean() > 0.8
