"""A model that replaces another is compared with it label by label, and learns the labels that it adds."""

import numpy as np
import pytest

import xlnet_tf
from tests import every_task
from tests.plans import plan
from tests.support import FILLER, MICRO, reviews, write_csv
from xlnet_tf.api import evaluating
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.labels import describe_change
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.runs.reports import report
from xlnet_tf.runs.scoring import baselines, checks, verdict
from xlnet_tf.runs.scoring.scores import compared, score
from xlnet_tf.runs.train import build
from xlnet_tf.weights import saving
from xlnet_tf.weights.judgement import Judgement

LABELS = tuple(f"intent_{n:02}" for n in range(30))


def scored(truth, chosen):
    task = every_task.make("classification", labels=LABELS, build=False)
    rows = {"text": [f"day {n}" for n in range(len(truth))], "label": [LABELS[n] for n in truth]}
    data = task.prepare(evaluating.labelled_rows(task, as_input("rows", rows), TableOptions()))
    return score(task, np.eye(30, dtype=np.float32)[chosen], data, TableOptions())


@pytest.fixture(scope="module")
def against():
    """Compares two models' answers. The old one lacks the last label."""
    old = saving.as_source(every_task.make("classification", labels=LABELS[:-1], config={"n_layer": 1}), "v1")

    def compare(truth, now, before):
        theirs = scored(truth, before).review
        baseline = baselines.Baseline("v1", model=old, is_binding=True)
        return compared(scored(truth, now), baseline, theirs.tally, theirs.marks())

    return compare


def test_a_better_mean_does_not_hide_a_lost_label(against):
    truth = np.repeat(np.arange(30), 10)
    before = np.where((truth >= 20) & (np.arange(300) % 10 < 6) | (truth == 29), 2, truth)
    now = truth.copy()
    now[:10] = 5  # never given
    now[10:17] = 5  # clearly worse
    now[30:32] = 5  # as chance might have it
    scores = against(truth, now, before)
    said = verdict.of_scores(scores, None)
    assert said.is_bad
    assert said.text.startswith("Verdict: better than v1")
    assert said.text.endswith(
        "It never gives: intent_00 (0 of 10 right, from 10). Clearly fell: intent_01 (3 of 10 right, from 10). "
        "New: intent_29 (10 of 10 right)."
    )
    refused = Judgement().after(checks.of_evaluation(scores))
    assert refused.reasons() == ["it never gave the label 'intent_00', which its `baseline=` had right"]
    assert refused.after(checks.of_evaluation(against(truth[10:], now[10:], before[10:]))) == refused
    assert refused.after(checks.of_evaluation(against(truth, truth, before))) == Judgement()

    changed, worst, confused = report._leading_tables(scores, scores.review)
    assert changed.rows == [("intent_00", 10, 10, 0), ("intent_01", 10, 10, 3), ("intent_29", 10, "new", 10)]
    assert [row.label for row in worst.rows] == ["intent_00", "intent_01", "intent_05", "intent_03"]
    assert confused.rows == [
        ("intent_00", "intent_05", 10),
        ("intent_01", "intent_05", 7),
        ("intent_03", "intent_05", 2),
    ]


@pytest.mark.parametrize(("right", "is_refused"), [(4, False), (5, True)])
def test_a_label_counts_as_lost_from_five_rows(against, right, is_refused):
    truth = np.repeat(np.arange(29), 10)
    before = np.where(np.arange(290) < 10 - right, 1, truth)
    findings = checks.of_evaluation(against(truth, np.maximum(truth, 1), before))
    assert any(not finding.passed and finding.subject == "intent_00" for finding in findings) == is_refused


def test_a_change_of_labels_is_told_as_a_change(tmp_path, capfd):
    assert describe_change(LABELS, (*LABELS, "order_checks")) == "added: order_checks"
    assert describe_change(LABELS, LABELS[:-2]) == "removed 2 of 30: intent_28, intent_29"
    assert describe_change(("a", "b", "c"), ("a", "c", "b")) == "moved or spelled anew: b, c"
    saving.save(every_task.make("classification", labels=LABELS), tmp_path / "v1")
    rows = [(text, [*LABELS[:6], "order_checks"][n % 7]) for n, (text, _) in enumerate(reviews(21))]
    plan(do_train=True, train_file=write_csv(tmp_path / "a.csv", rows), init_checkpoint=tmp_path / "v1")
    output = capfd.readouterr().err
    assert "added: order_checks" in output
    assert "24 of the model's 30 labels are missing from" in output


@pytest.mark.parametrize("task_type", ["classification", "multi_label"])
def test_an_added_label_is_fitted_before_training_however_few_of_the_rows_have_it(task_type, tmp_path):
    def of_a_new_kind(count, seed):
        rng = np.random.default_rng(seed)
        return [(" ".join([*rng.choice(FILLER[:5], 3), "明天", "明天"]), "new") for _ in range(count)]

    path = write_csv(tmp_path / "a.csv", reviews(100))
    saving.save(build(plan(**MICRO, do_train=True, train_file=path, task_type=task_type)), tmp_path / "v1")
    write_csv(path, [*reviews(3000, seed=1), *of_a_new_kind(16, seed=0)])
    model = xlnet_tf.Model(build(plan(do_train=True, train_file=path, init_checkpoint=tmp_path / "v1")))

    def recall(model, rows):
        likeliest = model.predict([text for text, _ in rows])["probabilities"].argmax(axis=1)
        return np.mean([model.labels[n] == label for n, (_, label) in zip(likeliest, rows, strict=True)])

    assert recall(model, reviews(40, seed=2)) >= recall(xlnet_tf.load(tmp_path / "v1"), reviews(40, seed=2)) > 0.8
    old, new = (model.predict([text for text, _ in rows])["logits"] for rows in (reviews(40, 2), of_a_new_kind(10, 1)))
    assert new[:, -1].min() > old[:, -1].max()
    if task_type == "classification":  # where labels compete, it already wins its rows
        assert recall(model, of_a_new_kind(10, seed=1)) >= 0.9
