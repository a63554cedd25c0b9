"""What a run gives with no flag: a strong baseline, honest probabilities and usable labels; and "none of these"."""

import dataclasses
import random

import numpy as np
import pytest

import xlnet_tf
from tests import every_task, support
from tests.plans import chosen, plan, pretend_to_train
from tests.support import close, read_json, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.runs import defaults
from xlnet_tf.serving.formats.standalone import Predictor
from xlnet_tf.serving.repository import Servable
from xlnet_tf.tasks.labelling import familiarity
from xlnet_tf.training.loop import Loop
from xlnet_tf.weights import saving


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "model"
    saving.save(every_task.make("encoder", config={"init_std": 0.1, "n_layer": 1}), path)
    return path


@pytest.fixture
def files(tmp_path):
    def write(evaluated=120, rows=reviews):
        training, evaluation = (
            write_csv(tmp_path / "a.csv", rows(60)),
            write_csv(tmp_path / "b.csv", rows(evaluated, 1)),
        )
        return {"train_file": training, "eval_file": evaluation, "do_train": True, "do_eval": True}

    return write


# What a run is compared with


def test_the_default_baseline_follows_the_start(pretrained, files):
    def baseline(**settings):
        return plan(**files(), **settings).evaluation.baseline

    assert baseline(model_size="tiny").title == "TF-IDF"
    assert baseline(init_checkpoint=pretrained).yields_to_tf_idf
    assert baseline(init_checkpoint=pretrained, baseline="tfidf").encoder is None
    asked = baseline(init_checkpoint=pretrained, baseline="frozen")
    assert asked.encoder and not (asked.yields_to_tf_idf or asked.is_binding)
    with pytest.raises(XLNetError, match="an `init_checkpoint=`"):
        baseline(model_size="tiny", baseline="frozen")


@pytest.mark.parametrize("name", ["classification", "tagging", "question_answering", "contrastive"])
def test_a_continued_run_is_compared_with_its_start(name, tmp_path, pretrained):
    script, flags = every_task.command_line(name, tmp_path, {"init_checkpoint": pretrained})
    first = plan(script, **flags)
    assert first.evaluation.parent is None
    second = plan(script, **flags | {"init_checkpoint": pretend_to_train(first, tmp_path / "first")}).evaluation
    compared = second.parent if name == "classification" else second.baseline
    assert (compared.model.origin, compared.is_binding) == (str(tmp_path / "first"), False)
    assert not second.may_keep_start


def test_search_is_compared_with_the_untouched_encoder(pretrained, tmp_path):
    rows = [{"query": text, "document": " ".join(text.split()[2:])} for text, _ in reviews(40)]
    settings = {"init_checkpoint": pretrained, "task_type": "contrastive", "max_seq_length": 8, "train_steps": 1}
    untouched = xlnet_tf.fine_tune(rows[:8], rows[8:], **settings, xla=False, learning_rate=1e-12).results
    assert untouched["baseline_mrr"] == pytest.approx(untouched["eval_mrr"])


def by_word_order(count, seed=0):
    """TF-IDF's pairs of words see the label, and a mean of states hardly does."""
    rng = random.Random(seed)
    rows = []
    for label in rng.choices(["good bad", "bad good"], k=count):
        rows.append((" ".join([*rng.sample(support.FILLER, 4), label]), label))
    return rows


def by_unseen_words(count, seed=0):
    """Each word is new, so only its pieces show the label."""
    rng = random.Random(seed)
    return [(word * 3 + "".join(rng.choices("abcdefgh", k=5)), word) for word in rng.choices(["good", "old"], k=count)]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "title"), [(by_word_order, "TF-IDF"), (by_unseen_words, "the frozen encoder")])
def test_the_stronger_simple_model_is_the_baseline(pretrained, files, command, tmp_path, rows, title):
    output = command(
        "classify", **files(rows=rows), init_checkpoint=pretrained, train_steps=1, model_dir=tmp_path / "x"
    )
    assert title in next(line for line in output.splitlines() if line.startswith("baseline_accuracy"))
    assert read_json(tmp_path / "x/eval_results.json")["baseline_accuracy"] > 0.9


@pytest.mark.slow
def test_a_run_that_clearly_loses_to_its_start_keeps_the_start(pretrained, files, command, tmp_path, monkeypatch):
    run = Loop.run

    def ruin(loop, *arguments):
        run(loop, *arguments)
        loop.task.linear.kernel.assign(-loop.task.linear.kernel)

    monkeypatch.setattr(Loop, "run", ruin)
    flags = files(rows=by_unseen_words) | {"init_checkpoint": pretrained, "baseline": "none"}
    command("classify", **flags, epochs=1, model_dir=tmp_path / "asked")
    assert "the weights that it began with are kept" in command("classify", **flags, model_dir=tmp_path / "x")
    assert read_json(tmp_path / "x/eval_results.json")["eval_accuracy"] > 0.9

    # The model stays when the finished run is run again, with or without an evaluation.
    monkeypatch.setattr(Loop, "run", run)
    before = (tmp_path / "x/model/model.safetensors").read_bytes()
    for do_eval in (True, False):
        command("classify", **flags | {"do_eval": do_eval}, model_dir=tmp_path / "x")
        assert (tmp_path / "x/model/model.safetensors").read_bytes() == before
    assert read_json(tmp_path / "asked/eval_results.json")["eval_accuracy"] < 0.1
    assert not plan(**flags, model_dir=tmp_path / "asked").evaluation.may_keep_start
    (tmp_path / "x/model").rename(tmp_path / "x/as if it had been killed")
    assert plan(**flags, model_dir=tmp_path / "x").evaluation.may_keep_start
    other = flags | {"init_checkpoint": support.MICRO["init_checkpoint"]}
    assert plan(**other, model_dir=tmp_path / "x").start.initial is None


def test_many_classes_get_more_steps(pretrained, tmp_path):
    def steps(classes):
        rows = [(text, f"intent {n % classes}") for n, (text, _) in enumerate(reviews(400))]
        return plan(init_checkpoint=pretrained, do_train=True, train_file=write_csv(tmp_path / "a.csv", rows))

    assert [steps(classes).training.config.train_steps for classes in (2, 50)] == [100, 200]


# Probabilities


def test_a_run_that_trains_calibrates_from_enough_rows(pretrained, files, tmp_path):
    def calibrates(rows=100, **settings):
        tuning = plan(**files(rows) | {"init_checkpoint": pretrained} | settings).evaluation.tuning
        return bool(tuning and tuning.calibrates_unasked)

    assert calibrates()
    assert not calibrates(99)
    assert not calibrates(calibrate=False)
    made = plan(**files(), init_checkpoint=pretrained)
    assert chosen(made, "calibrate") == [(True, "data")]
    model = pretend_to_train(made, tmp_path / "model")
    assert not calibrates(init_checkpoint=model, do_train=False)
    child = plan(init_checkpoint=model, train_file=files()["train_file"], do_train=True)
    assert child.evaluation is None


@pytest.mark.slow
def test_running_a_finished_run_again_calibrates_nothing(pretrained, files, command, tmp_path, monkeypatch):
    flags = files() | {"init_checkpoint": pretrained, "train_steps": 2, "model_dir": tmp_path / "run"}

    def temperature(**more):
        command("classify", **flags | more)
        return read_json(tmp_path / "run/model/config.json")["task"]["calibration_temperature"]

    with monkeypatch.context() as patch:  # as an earlier release
        patch.setattr(defaults, "LEAST_ROWS_TO_TUNE", 10**9)
        assert temperature() is None
    assert temperature() is None
    fitted = temperature(train_steps=3)
    assert fitted is not None
    assert temperature(train_steps=3) == fitted


# Several labels


def test_every_answer_has_a_label_where_every_row_had_one(pretrained, tmp_path):
    def made(labels, **settings):
        rows = [{"text": text, "labels": labels[n % len(labels)]} for n, (text, _) in enumerate(reviews(100))]
        file = support.write_jsonl(tmp_path / "a.jsonl", rows)
        return plan(
            init_checkpoint=pretrained, train_file=file, eval_file=file, do_train=True, do_eval=True, **settings
        )

    def answers(plan):
        return plan.task.choose(np.float32([[-2, -1], [1, 2]])).numpy().tolist()

    usual = made([["a"], ["b"], ["a", "b"]])
    assert answers(usual) == [[False, True], [True, True]]
    assert usual.evaluation.tuning.shares_threshold
    assert answers(made([["a"], ["a", "b"], []])) == [[False, False], [True, True]]
    given = made([["a"], ["b"], ["a", "b"]], predict_threshold=0)
    assert answers(given) == [[False, False], [True, True]]
    assert not given.evaluation.tuning.shares_threshold


def test_a_given_threshold_replaces_what_a_stored_model_fitted_unasked(command, tmp_path):
    saving.save(
        every_task.make("multi_label", at_least_one_label=True, label_thresholds=(-99.0, -99.0)), tmp_path / "run/model"
    )
    assert xlnet_tf.load(tmp_path / "run").predict(["a day"])["labels"].tolist() == ["neg,pos"]
    assert xlnet_tf.load(tmp_path / "run", predict_threshold=50).predict(["a day"])["labels"].tolist() == [""]
    flags = {"model_dir": tmp_path / "run", "eval_file": write_csv(tmp_path / "a.csv", reviews(20))}
    command("classify", "do_eval", "calibrate", **flags, predict_threshold=50)
    assert read_json(tmp_path / "run/eval_results.json")["eval_micro_f1"] == 0
    assert read_json(tmp_path / "run/model/config.json")["task"]["label_thresholds"] == [-99, -99]


@pytest.mark.slow
def test_every_export_falls_back_to_the_likeliest_label(tmp_path):
    task = every_task.make("multi_label", at_least_one_label=True, label_thresholds=(50.0, 50.0))
    model = Model(task)
    texts = [text for text, _ in reviews(4)]
    answers = model.predict(texts)
    assert answers["labels"].tolist() == [task.labels[n] for n in answers["logits"].argmax(axis=1)]
    predictor = Predictor(support.Path(model.export(tmp_path, format="onnx")))
    assert [x["labels"] for x in predictor.predict_batch(texts)] == answers["labels"].tolist()


# None of these

OFF_TOPIC = [" ".join(random.Random(n).choices("xyzqkjvw", k=12)) for n in range(30)]


@pytest.fixture(scope="module")
def router(pretrained, tmp_path_factory):
    """Its run, and the flags that made it."""
    home = tmp_path_factory.mktemp("router")
    flags = {"train_file": write_csv(home / "a.csv", reviews(60)), "init_checkpoint": pretrained, "train_steps": 2}
    flags["eval_file"] = write_csv(home / "b.csv", reviews(100, 1) + [(text, "other") for text in OFF_TOPIC])
    xlnet_tf.fine_tune(None, **flags, xla=False, do_eval=True, unfamiliar_rate=0.1, model_dir=home / "run")
    return home / "run", flags


def test_off_topic_rows_are_caught_and_count_in_nothing_else(router):
    run, flags = router
    model = xlnet_tf.load(run)
    results = read_json(run / "eval_results.json")
    texts, labels = zip(*reviews(100, 1), strict=True)
    assert results["eval_accuracy"] == pytest.approx(np.mean(model.predict(texts)["label"] == np.array(labels)))
    assert results["eval_off_topic_caught"] == np.mean(~model.predict(OFF_TOPIC)["familiar"]) > 0.9
    assert 0.8 < model.predict([text for text, _ in reviews(300, 2)])["familiar"].mean() < 0.99
    assert model.evaluate(flags["eval_file"])["eval_off_topic_caught"] == results["eval_off_topic_caught"]


def test_the_refusal_of_an_unknown_label_leads_there(router, tmp_path):
    run, flags = router
    flags = flags | {"do_train": True, "do_eval": True}
    with pytest.raises(XLNetError, match=r"'other' was not seen in training.*`unfamiliar_rate=0.05`"):
        plan(**flags)
    made = plan(**flags, unfamiliar_rate=0.05)
    assert (len(made.evaluation.data.records), len(made.evaluation.off_topic)) == (100, 30)
    with pytest.raises(XLNetError, match="takes 199 evaluation rows"):
        plan(**flags, unfamiliar_rate=0.005)
    without_means = pretend_to_train(made, tmp_path / "model")
    with pytest.raises(XLNetError, match="needs the training rows"):
        plan(init_checkpoint=without_means, eval_file=flags["eval_file"], do_eval=True, unfamiliar_rate=0.05)
    child = plan(**flags | {"init_checkpoint": run})
    assert (child.task.settings.class_means, child.evaluation.tuning.unfamiliar_rate) == (None, 0.1)


def test_with_few_classes_it_says_that_it_may_not_tell(router, capfd):
    xlnet_tf.load(router[0]).evaluate([{"text": text, "label": label} for text, label in reviews(20, 3)])
    assert "may say little about what is off-topic" in capfd.readouterr().err


@pytest.mark.slow
def test_every_route_says_what_is_familiar(router, command, tmp_path):
    model = xlnet_tf.load(router[0])
    texts = [*OFF_TOPIC[:3], *(text for text, _ in reviews(5))]
    expected = model.predict(texts)
    assert set(expected["familiar"]) == {False, True}
    served = Servable(model.export(tmp_path / "saved", force=True))
    found = served.predict("serving_default", {"text": np.array([x.encode() for x in texts], object)})
    assert found["familiar"].tolist() == expected["familiar"].tolist()
    for form in ("onnx", "litert"):
        predictor = Predictor(support.Path(model.export(tmp_path / form, format=form, force=True)))
        assert [x["familiar"] for x in predictor.predict_batch(texts)] == expected["familiar"].tolist()
    close(model.as_keras()(model.preprocess(texts)), expected["logits"])

    file = write_csv(tmp_path / "new.csv", zip(texts), ["text"])
    command(
        "classify", "do_predict", model_dir=router[0], predict_file=file, predict_dir=tmp_path, predict_format="jsonl"
    )
    assert [x["familiar"] for x in support.read_jsonl(tmp_path / "predictions.jsonl")] == expected["familiar"].tolist()

    model._task.settings = dataclasses.replace(model._task.settings, class_means=None, min_familiarity=None)
    with pytest.raises(XLNetError, match="lacks the output `familiar`"):
        model.export(tmp_path / "onnx", format="onnx")


@pytest.mark.parametrize(("logit", "is_corrected"), [(0.5, True), (5.0, False)])
def test_a_model_with_no_mistakes_is_made_no_surer_than_its_rows_allow(logit, is_corrected):
    task = every_task.make("classification", config={"n_layer": 1})
    truth = np.arange(98) % 2
    logits = np.eye(2, dtype=np.float32)[truth] * logit
    temperature = task._unasked_temperature(logits, {"label": truth})
    assert (temperature is not None) == is_corrected
    if is_corrected:
        assert 1 / (1 + np.exp(-logit / temperature)) == pytest.approx(99 / 100, abs=1e-3)


def test_a_text_between_two_classes_is_familiar():
    axes = np.eye(16, dtype=np.float32)
    means = familiarity.class_means(axes[:3], np.arange(3))
    states = np.stack([axes[0], axes[0] + axes[1], axes[0] + axes[9], axes[9]])
    close(familiarity.of_states(states, means), [1, 1, 0.5**0.5, 0])
