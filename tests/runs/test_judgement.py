"""A model's judgement belongs to its weights: which rows add a refusal, which lift one, and that no route loses it."""

import dataclasses
import errno
import pickle
import shutil
import tempfile

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task
from tests.support import MICRO, close, read_json, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.api import evaluating
from xlnet_tf.config import TableOptions
from xlnet_tf.data.lineage import Lineage
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.runs import evaluate, run_dir
from xlnet_tf.runs.scoring import baselines, checks, verdict
from xlnet_tf.runs.scoring.scores import compared, score
from xlnet_tf.serving import export
from xlnet_tf.tasks.tally import mean_of
from xlnet_tf.weights import saving
from xlnet_tf.weights.judgement import Check, Judgement, Refusal

CONSTANT = MICRO | {"train_steps": 1, "predict_threshold": 99, "verbose": False}
NOTHING_LEARNED = Judgement((Refusal(Check.LEARNED_NOTHING, 40),))


def as_rows(pairs):
    return [{"text": text, "label": label} for text, label in pairs]


def scored(task, labels, logits):
    rows = {"text": [f"day {n}" for n in range(len(labels))], "label": labels}
    data = task.prepare(evaluating.labelled_rows(task, as_input("rows", rows), TableOptions()))
    return score(task, np.float32(logits), data, TableOptions())


def classified(truth, chosen, seen=0):
    """The model has learned from the first `seen` rows."""
    task = every_task.make("classification", build=False)
    labels = [task.labels[n] for n in truth]
    if seen:
        task.lineage = Lineage().child(rows=scored(task, labels[:seen], np.eye(2)[chosen[:seen]]).data.records)
    return scored(task, labels, np.eye(2)[chosen])


@pytest.mark.parametrize(
    ("truth", "chosen", "seen", "adds", "lifts"),
    [
        ([0, 1] * 15, [0] * 30, 0, True, False),
        ([0, 1] * 15, [0, 1] * 15, 0, False, True),
        ([0, 1], [0, 0], 0, False, False),  # two hard rows
        ([0, 1], [0, 1], 0, False, False),  # or two easy ones
        ([0] * 30, [0] * 30, 0, False, False),  # any model may answer these alike
        ([1] * 30, [0] * 30, 0, False, False),  # such as a file of its mistakes
        ([0] * 99 + [1], [0] * 100, 0, False, False),
        ([0, 1] * 15, [0, 1] * 15, 30, False, False),  # which it may know by heart
        ([0, 1] * 30, [0, 1] * 15 + [0] * 30, 30, True, False),
    ],
)
def test_only_enough_unseen_rows_change_a_judgement(truth, chosen, seen, adds, lifts):
    findings = checks.of_evaluation(classified(truth, chosen, seen))
    assert bool(Judgement().after(findings).refusals) == adds
    assert (not NOTHING_LEARNED.after(findings).refusals) == lifts


def test_only_the_same_baseline_lifts_a_loss_to_it():
    models = [saving.as_source(every_task.make("classification", seed=seed), "a model") for seed in (0, 1)]

    def against(model, rows, ours, theirs):
        truth = np.arange(rows) % 2
        scores = classified(truth, np.where(np.arange(rows) < ours * rows, truth, 1 - truth))
        tally = mean_of("eval_accuracy", np.arange(rows) < theirs * rows)
        return checks.of_evaluation(compared(scores, baselines.Baseline("it", model=model, is_binding=True), tally))

    refused = Judgement().after(against(models[0], 200, 0.8, 0.9))
    assert [refusal.check for refusal in refused.refusals] == [Check.BELOW_BASELINE]
    assert refused.after(checks.of_evaluation(classified([0, 1] * 100, [0, 1] * 100))) == refused
    assert refused.after(against(models[1], 200, 0.8, 0.6)) == refused
    assert refused.after(against(models[0], 20, 0.8, 0.9)) == refused  # too few rows to see the same gap
    assert refused.after(against(models[0], 200, 0.9, 0.9)) == Judgement()
    assert refused.after(against(models[0], 60, 0.9, 0.6)) == Judgement()
    assert Judgement().after(against(models[0], 6, 0, 1)) == Judgement()


def test_a_baseline_with_unknown_rows_refuses_nothing_on_a_training_file():
    model = saving.as_source(every_task.make("classification"), "a copy")
    model.lineage = Lineage(lists_all_seen=False)
    baseline = baselines.Baseline("it", model=model, is_binding=True)
    scores = classified([0, 1] * 30, [0, 1, 1, 0] * 15)
    for held_out in (False, True):
        data = scores.data._replace(records=dataclasses.replace(scores.data.records, held_out=held_out))
        beside = compared(scores._replace(data=data), baseline, mean_of("eval_accuracy", np.ones(60)))
        assert bool(Judgement().after(checks.of_evaluation(beside)).refusals) != held_out
        assert "unknown which rows the baseline" in verdict.of_scores(beside, None).text


def test_the_rare_rows_are_checked_however_the_usual_label_is_spelled():
    task = every_task.make("classification", build=False)
    labels = ["pos"] * 2 + ["neg", "neg", "NEG"] * 1000
    sample, _ = checks.training_sample(task, scored(task, labels, np.zeros((len(labels), 2))).data)
    assert sample.records.labels.count("pos") == 2


def test_a_constant_is_scored_on_the_same_rows_as_the_model():
    scores = classified([0] * 400 + [0, 1] * 50, [0] * 400 + [0, 1] * 40 + [1, 0] * 10, seen=400)
    assert "better than a constant answer (accuracy 0.8 against 0.5" in verdict.of_scores(scores, None).text


def test_one_mistyped_target_does_not_condemn_a_regression():
    task = every_task.make("regression", pair=False, build=False)
    predicted = np.linspace(1, 5, 40)
    scores = scored(task, [*predicted[:-1].tolist(), 999], predicted[:, None])
    assert [finding.passed for finding in checks.of_evaluation(scores)] == [True]
    assert "one target decides it, 999" in scores.notes["eval_pearsonr"]
    for truth in (predicted.tolist(), [0] * 34 + [3] * 6):
        constant = scored(task, truth, 3 + predicted[:, None] / 1000)
        assert [finding.passed for finding in checks.of_evaluation(constant)] == [False]


def test_a_refusal_holds_by_every_route(tmp_path, command, gate_passes):
    run = tmp_path / "run"
    model = xlnet_tf.fine_tune(as_rows(reviews(30)), **CONSTANT, model_dir=run)
    model.evaluate(as_rows([("a good day", "pos"), ("a fine day", "pos")]))
    model.save(tmp_path / "saved")
    model.save(tmp_path / "hub", format="huggingface")
    copies = [xlnet_tf.load(x) for x in (run, run / "checkpoints/step-1", tmp_path / "saved", tmp_path / "hub")]
    for copy in (model, pickle.loads(pickle.dumps(model)), *copies):
        with pytest.raises(XLNetError, match=r"has learned nothing\. `force=True` publishes"):
            copy.export(tmp_path / "export")
    assert gate_passes(lambda: model.export(tmp_path / "export", force=True))
    output = command("classify", model_dir=run, export_dir=tmp_path / "export", fails=True)
    assert "has learned nothing. --force_export publishes" in output

    # Without its threshold it tells the classes apart, but that is not the model that is stored.
    flags = {"model_dir": run, "eval_file": write_csv(tmp_path / "a.csv", reviews(40, seed=1))}
    command("classify", "do_eval", **flags, predict_threshold=0)
    assert not gate_passes(lambda: xlnet_tf.load(run).export(tmp_path / "export"))
    mended = xlnet_tf.load(run, predict_threshold=0)
    assert not gate_passes(lambda: mended.export(tmp_path / "export"))
    mended.evaluate(flags["eval_file"])
    assert gate_passes(lambda: mended.export(tmp_path / "export"))


def test_a_later_command_stores_the_refusal_that_it_finds(tmp_path, command, gate_passes):
    run = tmp_path / "run"
    saving.save(every_task.make("classification", predict_threshold=99, config={"n_layer": 1}), run / "model")
    flags = {"model_dir": run, "eval_file": write_csv(tmp_path / "a.csv", reviews(40))}
    with run_dir.locked(str(run)):
        assert "is not stored with the model. Another run" in command("classify", "do_eval", **flags)
    assert gate_passes(lambda: xlnet_tf.load(run).export(tmp_path / "export"))
    command("classify", "do_eval", **flags)
    assert not gate_passes(lambda: xlnet_tf.load(run).export(tmp_path / "export"))


def test_a_class_with_no_evaluation_row_is_named_and_the_gate_still_judges(tmp_path, command):
    rows = [(f"the story of day {n}", "usual" if n >= 4 else "urgent") for n in range(300)]
    flags = MICRO | {"train_file": write_csv(tmp_path / "a.csv", rows), "train_steps": 1, "predict_threshold": -99}
    flags |= {"model_dir": tmp_path / "run", "export_dir": tmp_path / "export"}
    output = command("classify", "do_train", "do_eval", **flags, fails=True)
    results = read_json(tmp_path / "run/eval_results.json")
    assert (results["eval_accuracy"], results["eval_unscored_labels"]) == (1, 1)
    assert results["eval_unscored_share"] == 4 / 270
    assert "of its training rows, the model predicts a single class, 'usual'" in output
    assert "says nothing of 1 label with no evaluation row: urgent" in output
    assert "has learned nothing" in output.splitlines()[-1]


def test_a_score_says_how_much_of_the_data_its_labels_leave_out():
    task = every_task.make("classification", labels=("a", "b", *map(str, range(40))), build=False)
    rows = {"text": ["a day"] * 80, "label": ["a", "b"] * 20 + list(map(str, range(40)))}
    training = evaluating.labelled_rows(task, as_input("rows", rows), TableOptions())
    first = scored(task, ["a", "b"] * 4, np.eye(42)[[0, 1] * 4])
    scores = score(task, first.outputs, first.data, TableOptions(), training)
    assert (scores.results["eval_unscored_labels"], scores.results["eval_unscored_share"]) == (40, 0.5)
    assert "leaves out 50.0% of the training rows" in verdict.of_scores(scores, None).text


def test_a_refusal_from_export_names_its_own_keywords(tmp_path):
    with pytest.raises(XLNetError, match=r'`precision="int8"` needs `format="onnx"`'):
        Model(every_task.make("classification")).export(tmp_path, precision="int8")


def test_tuning_takes_the_lock_and_never_stores_old_weights(own_run, command, monkeypatch):
    run = own_run["model_dir"]
    flags = {"model_dir": run, "do_eval": True, "train_file": own_run["train_file"], "calibrate": True}
    with run_dir.locked(str(run)):
        assert "Another run is writing" in command("classify", **flags, fails=True)

    newer = every_task.make("classification")
    tune = evaluate.tuning.tune

    def overtaken(*arguments):  # as it can be in an object store
        saving.save(newer, run / "model")
        return tune(*arguments)

    monkeypatch.setattr(evaluate.tuning, "tune", overtaken)
    assert "has replaced the model" in command("classify", **flags, fails=True)
    close(xlnet_tf.load(run)._task.linear.kernel, newer.linear.kernel, 0)


def test_no_failure_after_training_loses_the_model_or_the_callers_seed(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    def lost_export(folder):
        flags = MICRO | {"train_steps": 1, "verbose": False, "export_dir": tmp_path / folder / "export"}
        with pytest.raises((OSError, XLNetError), match="No space left") as failure:
            xlnet_tf.fine_tune(as_rows(reviews(16)), **flags)
        return failure.value

    monkeypatch.setattr(export, "_write_saved_model", full)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tf.random.set_seed(7)
    expected = [tf.random.uniform([]).numpy() for _ in range(2)]
    tf.random.set_seed(7)
    drawn = [tf.random.uniform([]).numpy()]
    assert lost_export("a").__notes__ == [f"The trained model is in {tmp_path / 'a/export-refused'}."]
    assert [*drawn, tf.random.uniform([]).numpy()] == expected
    kernel = xlnet_tf.load(tmp_path / "a/export-refused")._task.linear.kernel

    shutil.rmtree(tmp_path / "a")
    save = saving.save
    monkeypatch.setattr(saving, "save", lambda task, path, **x: (full if "/a/" in path else save)(task, path, **x))
    [note] = lost_export("a").__notes__
    close(xlnet_tf.load(note.split()[-1].removesuffix("."))._task.linear.kernel, kernel, 0)
    monkeypatch.setattr(saving, "save", full)
    close(lost_export("a").model._task.linear.kernel, kernel, 0)
