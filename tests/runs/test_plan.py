"""What a run decides. Nothing here trains."""

import dataclasses

import pytest

from tests import every_task, support
from tests.plans import chosen, plan
from tests.support import FIXTURES, MICRO, reviews, write_csv
from xlnet_tf import XLNetError
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights import saving


@pytest.fixture
def training(tmp_path):
    return {"do_train": True, "train_file": write_csv(tmp_path / "train.csv", reviews(40))}


def saved(path, name, **settings):
    saving.save(every_task.make(name, **settings), path / "model")
    return path


def test_each_setting_has_its_origin_and_nothing_is_written(training, tmp_path):
    start = saved(tmp_path / "start", "classification", summary_type="mean", calibration_temperature=2.0)
    before = set(tmp_path.rglob("*"))
    made = plan(**training, init_checkpoint=start, epochs=2, model_dir=tmp_path / "run", export_dir=tmp_path / "export")
    assert set(tmp_path.rglob("*")) == before
    assert chosen(made, "epochs", "train_steps", "summary_type", "d_model", "labels", "clip") == [
        (2, "given"),
        (6, "data"),
        ("mean", "model"),
        (support.micro_config().d_model, "model"),
        (("neg", "pos"), "data"),
        (1, "default"),
    ]
    assert made.task.settings.calibration_temperature is None
    assert made.training.config.train_steps == 6
    assert "max_qa_length" not in made.settings.values  # which is another task's
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.training = None


def test_2019_aliases_are_gone_from_a_plan(tmp_path):
    path = every_task.write_data("regression", tmp_path)
    made = plan(**MICRO, do_train=True, train_file=path, is_regression=True, use_bfloat16=True, cls_scope="x")
    assert [x for x, _ in chosen(made, "task_type", "precision", "head")] == ["regression", "mixed_bfloat16", "x"]
    assert not made.settings.values.keys() & {"is_regression", "use_bfloat16", "cls_scope", "num_hosts"}
    path = every_task.write_data("question_answering", tmp_path)
    made = plan("squad", **MICRO, train_file=path, eval_file=path, do_eval=True, keep_best=True, target_eval_key="f1")
    assert made.training.config.best_metric == "f1"


def test_the_defaults_that_muon_and_lora_bring_can_be_overridden(training, tmp_path):
    text = {"input_glob": every_task.write_data("pretraining", tmp_path), "spiece_model_file": support.VOCABULARY}
    for given, expected in (({}, ("wsd", 3e-3)), ({"decay_method": "cos", "learning_rate": 1}, ("cos", 1))):
        config = plan("pretrain", **text, optimizer="muon", **given).training.config
        assert (config.decay_method, config.learning_rate) == expected
    lora = training | {"init_checkpoint": FIXTURES / "formats/model_v1", "lora_rank": 8}
    assert plan(**lora).settings["recompute"]
    assert not plan(**lora, recompute=False).settings["recompute"]


def test_a_fold_is_the_same_run_on_other_rows(training, tmp_path):
    made = plan(
        **training,
        **MICRO,
        do_eval=True,
        keep_best=True,
        epochs=1,
        find_label_errors=True,
        folds=2,
        model_dir=tmp_path / "run",
    )
    judged = [line for fold in made.folds for line in fold.evaluation.data.records.table.lines]
    assert sorted(judged) == list(range(2, 42))
    for fold in made.folds:
        assert set(fold.training.rows[0].records.table.lines).isdisjoint(fold.evaluation.data.records.table.lines)
        assert (fold.settings["model_dir"], fold.training.config.keeps_best) == (None, False)
        assert fold.training.config.train_steps == 2  # of 16 rows, for its 20


def test_a_threshold_is_tuned_by_a_run_that_trains_or_is_asked_to(tmp_path):
    path = every_task.write_data("question_answering", tmp_path)
    run = saved(tmp_path / "run", "question_answering")
    predicting = {"do_predict": True, "predict_file": path, "model_dir": run}
    assert plan("squad", **predicting).evaluation.tuning is None
    assert plan("squad", **predicting, do_eval=True).evaluation.tuning.retune
    assert plan("squad", **predicting, do_eval=True, null_threshold=1).evaluation.tuning is None
    trains = plan("squad", **predicting | {"model_dir": tmp_path / "new"}, init_checkpoint=run, train_file=path)
    assert not trains.evaluation.tuning.retune


def test_a_list_stays_a_list(tmp_path):
    rows = [(text, int(label == "pos")) for text, label in reviews(8)]
    training = MICRO | {"do_train": True, "train_file": write_csv(tmp_path / "a.csv", rows)}
    names = ("bad, awful", "good")
    made = plan(**training, label_names=list(names), class_weights={"bad, awful": 3})
    assert made.task.settings.labels == names
    assert made.training.rows[0].examples.fields["class_weight"].tolist() == [3, 1] * 4
    assert plan(**training, label_names='"bad, awful",good').task.settings.labels == names
    assert plan(**training, label_names="neg, pos").task.settings.labels == ("neg", "pos")

    write_csv(tmp_path / "a.csv", [(text, x, 1 - x) for text, x in rows], ("text", *names))
    assert plan(**training, label_column=list(names)).task.settings.labels == names
    write_csv(tmp_path / "a.csv", [*reviews(8), ("a day", "no, idea"), ("a film", "no")])
    assert plan(**training, skip_labels=["no, idea"]).task.settings.labels == ("neg", "no", "pos")
    write_csv(tmp_path / "a.csv", [("it was _", "bad", "good", "B")] * 2, ("question", *names, "answer"))
    made = plan(**training, task_type="multiple_choice", option_columns=list(names))
    assert made.training.rows[0].records.inputs["options"][0] == ["bad", "good"]


def test_a_model_remembers_its_column_for_each_label(tmp_path):
    rows = [(text, n % 2, n % 3 == 0) for n, (text, _) in enumerate(reviews(30))]
    path = write_csv(tmp_path / "a.csv", rows, ("text", "a", "b"))
    first = plan(**MICRO, do_train=True, do_eval=True, train_file=path, label_column="a,b")
    task = every_task.make("multi_label", labels=("a", "b"))
    task.lineage = first.task.lineage
    saving.save(task, tmp_path / "run/model")
    again = plan(do_eval=True, train_file=path, model_dir=tmp_path / "run")
    assert again.evaluation.data.records.labels == first.evaluation.data.records.labels
    whole = plan(do_eval=True, eval_file=path, model_dir=tmp_path / "run")
    assert whole.evaluation.data.records.labels[:4] == [["b"], ["a"], [], ["a", "b"]]


def test_a_start_that_is_not_used_is_said_to_be(training, tmp_path, capfd):
    run = saved(tmp_path / "run", "classification")
    other = saved(tmp_path / "other", "classification", seed=1)
    scoring = {"do_eval": True, "eval_file": training["train_file"], "init_checkpoint": other}
    assert plan(**scoring, model_dir=tmp_path / "empty").start.source.origin == str(other / "model")
    assert "is not used" not in capfd.readouterr().err
    assert plan(**scoring, model_dir=run).start.source.origin == str(run / "model")
    assert (
        f"--init_checkpoint is not used: nothing is trained, and --model_dir names the model, {run}"
        in capfd.readouterr().err
    )


def test_a_model_with_no_head_is_refused_for_that_and_not_for_its_labels(training, tmp_path):
    with pytest.raises(XLNetError, match="has no trained head"):
        plan(do_eval=True, eval_file=training["train_file"], init_checkpoint=saved(tmp_path, "pretraining"))


def test_the_task_contract_stays_small():
    members = {name for cls in (Task, Supervised) for name in (*vars(cls), *cls.__annotations__)}
    assert len([name for name in members if not name.startswith("_")]) <= 30


@pytest.mark.parametrize("parts", ["category,body", "1,2"])
def test_a_part_of_the_text_is_never_guessed_to_be_the_label(tmp_path, parts):
    rows = [(f"kind {n % 3}", text, label) for n, (text, label) in enumerate(reviews(30))]
    path = write_csv(tmp_path / "a.csv", rows, ("category", "body", "mood"))
    assert plan(**MICRO, do_train=True, train_file=path, text_column=parts).task.labels == ("neg", "pos")


def test_a_part_of_the_prompt_is_never_guessed_to_be_the_completion(tmp_path):
    rows = [(text, "a draft", label) for text, label in reviews(30)]
    path = write_csv(tmp_path / "a.csv", rows, ("body", "completion", "response"))
    made = plan(**MICRO, do_train=True, train_file=path, task_type="completion", text_column="body,completion")
    assert made.task.lineage.reading.columns["label"] == "response"
