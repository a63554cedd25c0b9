"""Scores are of what is served, stand beside a baseline, and end in a verdict."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn.metrics import f1_score

import xlnet_tf
from tests import every_task
from tests.plans import plan
from tests.support import AS_IN_2019, MICRO, lively, read_json, read_jsonl, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.api import evaluating
from xlnet_tf.config import TableOptions
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.readers import spans
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.runs.scoring import baselines, checks, tuning, verdict
from xlnet_tf.runs.scoring.scores import compared, score
from xlnet_tf.serving.formats import standalone
from xlnet_tf.tasks import measures
from xlnet_tf.tasks.labelling import multiple_choice, thresholds
from xlnet_tf.tasks.qa import squad_metrics
from xlnet_tf.tasks.tally import mean_of
from xlnet_tf.weights import saving


def prepared(task, labels, texts=None):
    rows = {"text": texts or [f"day {n}" for n in range(len(labels))], "label": labels}
    return task.prepare(evaluating.labelled_rows(task, as_input("rows", rows), TableOptions()))


def scored(task, logits, data):
    return score(task, np.float32(logits), data, TableOptions())


def test_thresholds_that_fit_noise_gain_nothing_now_or_later(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "each_earns_its_place", lambda *_: True)
    rng = np.random.default_rng(0)
    names = tuple(f"l{n:02}" for n in range(40))
    task = every_task.make("multi_label", labels=names)
    truth = rng.random((60, 40)) < 0.15
    data = prepared(task, [",".join(np.array(names)[row]) for row in truth])
    logits = rng.normal(size=truth.shape).astype(np.float32)
    tuned, _ = tuning.tune(task, logits, data, TuningOptions(tune_thresholds=True))
    fresh = f1_score(
        rng.random((6000, 40)) < 0.15, tuned.choose(rng.normal(size=(6000, 40)).astype("f")), average="micro"
    )
    assert tuned.results(logits, data)["eval_micro_f1"] > fresh + 0.08
    found = scored(tuned, logits, data).results
    assert found["eval_micro_f1_low"] < fresh < found["eval_micro_f1_high"]

    saving.save(tuned, tmp_path / "model")
    assert scored(xlnet_tf.load(tmp_path / "model")._task, logits, data).results == found
    others = data._replace(records=dataclasses.replace(data.records, inputs={"text": list(map(str, range(60)))}))
    assert scored(tuned, logits, others).results["eval_micro_f1"] == tuned.results(logits, data)["eval_micro_f1"]


def test_the_precision_of_confident_rows_is_what_new_rows_would_get():
    rng = np.random.default_rng(0)
    task = every_task.make("classification")
    data = prepared(task, ["neg", "pos"] * 30)
    fitted = []
    reported = []
    for _ in range(12):
        lead = rng.normal(0, 2, 60) + np.tile([-0.4, 0.4], 30)
        logits = np.stack([0 * lead, lead], axis=1).astype(np.float32)
        tuned, names = tuning.tune(task, logits, data, TuningOptions(calibrate=True, target_precision=0.7))
        if "min_probability" in names:
            fitted.append(tuned.results(logits, data)["eval_confident_precision"])
            results = scored(tuned, logits, data).results
            reported.append(results["eval_confident_precision"])
            assert results["min_probability"] == tuned.settings.min_probability
    assert min(fitted) >= 0.7 > np.mean(reported)


def test_a_regressions_error_is_in_the_users_units():
    task = every_task.make("regression", pair=False)
    truth = np.linspace(-100, 100, 21)
    found = scored(task, truth[:, None] * 0.03, prepared(task, truth.tolist()))
    assert found.results["eval_pearsonr"] == pytest.approx(1)
    assert found.results["eval_mean_absolute_error"] == pytest.approx(0.97 * np.abs(truth).mean())
    assert "predicts nearly one number" in verdict.of_scores(found, None).text


def test_a_completion_is_compared_with_the_target_as_written():
    task = every_task.make("completion")
    data = prepared(task, ["café", "a\nb", " good "])
    outputs = {"texts": ["cafe", "a b", "good"], "loss": 0.0}
    assert task.results(outputs, data)["eval_exact_match"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("splits_words", [False, True])
def test_a_tagger_is_scored_on_the_spans_that_it_serves(splits_words, tmp_path):
    task = every_task.make("tagging", labels=("B-DOSE", "I-DOSE", "O"), splits_words=splits_words)
    marked = [[5, 8, "DOSE"], [5, 6, "DIGIT"]]
    data = task.prepare(
        evaluating.labelled_rows(task, as_input("x", [{"text": "Take 583mg daily", "spans": marked}]), TableOptions())
    )
    assert task.settings_from(data.records)["splits_words"]
    perfect = [10 * np.eye(3, dtype=np.float32)[data.extra[0].tags - 1]]
    assert task.results(perfect, data)["eval_f1"] == pytest.approx(2 / 3 if splits_words else 0)  # one is nested


def test_a_marked_span_has_a_tag_for_each_word_however_its_vowels_are_written():
    assert spans.as_tags("नई दिल्ली में", [spans.Span(0, 9, "LOC")]) == ([0, 3, 10], ["B-LOC", "I-LOC", "O"])
    assert spans.splits_a_word("दिल्ली", spans.Span(0, 2, "LOC"))


def test_a_tagger_predicts_a_file_from_its_texts_as_they_are():
    task = every_task.make("tagging")
    texts = ["他于2019年was good加入", "สมชาย ใจดี"]
    data = task.prepare(READERS["tags"](as_input("x", {"text": texts}), TableOptions(), Wanted(False)))
    assert (
        data.examples.tokens["input_ids"].tolist()
        == task.windows(tf.constant(texts)).row.input_ids.values.numpy().tolist()
    )


def test_a_completion_must_beat_the_commonest_one_and_gets_credit_in_any_script():
    task = every_task.make("completion")
    data = prepared(task, ["yes", "yes", "yes", "no"])
    assert task.review({"texts": ["yes", "no", "no", "no"], "log_probability": np.zeros(4)}, data).tally.chance == 0.75
    outputs = {"texts": ["ありがと", "hello , world ."], "loss": 0.0}
    found = task.results(outputs, prepared(task, ["ありがとう", "Hello, world."]))
    assert found["eval_f1"] == pytest.approx((8 / 9 + 3 / 4) / 2)


def test_a_search_must_beat_a_random_order():
    task = every_task.make("contrastive")
    rows = {"query": ["a", "b", "c"], "document": ["x", "y", "z"]}
    data = task.prepare(evaluating.labelled_rows(task, as_input("rows", rows), TableOptions()))
    assert task.review(np.ones((3, 2, 4)), data).tally.chance == pytest.approx((1 + 1 / 2 + 1 / 3) / 3)


@pytest.mark.parametrize(
    ("question", "read"),
    [
        ("He ____ home", "He is home"),
        ("_ it_?", "is itis?"),
        ("他_学生", "他is学生"),
        ("The user_id", "The user_id is"),
    ],
)
def test_an_option_fills_each_blank_once(question, read):
    assert multiple_choice._with_option(tf.constant([question]), tf.constant(["is"]))[0].numpy().decode() == read
    assert len(standalone._BLANK.split(question)) - 1 == read.removesuffix(" is").count("is")


def test_a_word_of_several_parts_is_one_entity_in_any_scheme():
    task = every_task.make("tagging", labels=("I-LOC", "O", "S-LOC"), valid_tags_only=True)
    rows = [{"tokens": ["the", "U.S.", "river"], "tags": ["O", "S-LOC", "O"]}]
    data = task.prepare(evaluating.labelled_rows(task, as_input("rows", rows), TableOptions()))
    assert task.results([10 * np.eye(3, dtype=np.float32)[data.extra[0].tags - 1]], data)["eval_f1"] == 1


def served_score(name, rows, ask):
    """The main metric, from an export's answers alone."""

    def column(key):
        return [row[key] for row in rows]

    def strings(values):
        return [value.decode() for value in values.numpy()]

    if name == "classification":
        return "eval_accuracy", np.mean(np.array(strings(ask(text=column("text"))["label"])) == column("label"))
    if name == "multi_label":
        found = [set(x.split(",")) - {""} for x in strings(ask(text=column("text"))["labels"])]
        right = sum(label in given for label, given in zip(column("label"), found, strict=True))
        return "eval_micro_f1", 2 * right / (len(rows) + sum(map(len, found)))
    if name == "regression":
        found = ask(text=column("text"), text_pair=column("text_pair"))["score"]
        return "eval_pearsonr", stats.pearsonr(found, column("label"))[0]
    if name == "multiple_choice":
        options = [[*x, ""][:3] for x in column("options")]
        counts = list(map(len, column("options")))
        found = ask(context=column("context"), question=column("question"), options=options, option_count=counts)
        return "eval_accuracy", np.mean(np.array(list("ABC"))[found["choice"]] == column("label"))
    if name == "tagging":
        found = {key: x.numpy() for key, x in ask(text=[" ".join(x) for x in column("tokens")]).items()}
        served = {
            (n, found["starts"][n, k], found["ends"][n, k], "B-" + found["labels"][n, k].decode())
            for n in range(len(rows))
            for k in range(found["count"][n])
        }
        gold = {
            (n, len(" ".join([*row["tokens"][:k], ""])), len(" ".join(row["tokens"][: k + 1])), tag)
            for n, row in enumerate(rows)
            for k, tag in enumerate(row["tags"])
            if tag != "O"
        }
        return "eval_f1", 2 * len(served & gold) / (len(served) + len(gold))
    if name == "contrastive":
        queries, passages = (ask(text=column(key))["embedding"].numpy() for key in ("text", "text_pair"))
        cosines = queries @ passages.T
        return "eval_mrr", np.mean(1 / (cosines >= np.diag(cosines)[:, None]).sum(axis=1))
    if name == "completion":
        pairs = zip(strings(ask(text=column("prompt"))["completion"]), column("completion"), strict=True)
        return "eval_f1", np.mean([squad_metrics.overlap_f1(a.split(), b.split()) for a, b in pairs])
    answers = strings(ask(question=column("question"), context=column("context"))["answer"])
    gold = [x[0]["text"].split() if x else [] for x in column("answers")]
    words = [[word for word in answer.split() if word not in ("a", "the")] for answer in answers]
    return "f1", 100 * np.mean(list(map(squad_metrics.overlap_f1, words, gold)))


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in every_task.TRAINABLE if x not in ("pretraining", "long_documents")])
def test_the_reported_score_is_that_of_the_exports_answers(name, tmp_path):
    """Half trained, so that the score is neither 0 nor 1."""
    path = every_task.write_data(name, tmp_path, 100)
    labelled = [{"text": text, "label": label} for text, label in reviews(100)]
    rows = list({str(row): row for row in (read_jsonl(path) if path.suffix == ".jsonl" else labelled)}.values())
    flags = lively() | {"train_steps": 25, "learning_rate": 0.01, "task_type": name, "verbose": False}
    model = xlnet_tf.fine_tune(rows[:50], rows[50:70], **flags, train_batch_size=8)
    results = model.evaluate(rows[70:])
    served = tf.saved_model.load(model.export(tmp_path / "export", force=True, tokens=False))

    def ask(**inputs):
        return served.signatures["serving_default"](**{key: tf.constant(x) for key, x in inputs.items()})

    metric, value = served_score(name, rows[70:], ask)
    assert results[metric] == pytest.approx(value, abs=1e-5)
    assert results[f"{metric}_low"] <= results[metric] <= results[f"{metric}_high"]
    assert value != 0
    recorded = read_json(tmp_path / "export/1/assets.extra/model.json")["score"]
    assert (recorded["metric"], recorded["value"], recorded["low"]) == (
        metric,
        results[metric],
        results[f"{metric}_low"],
    )


@pytest.mark.parametrize("spaced", [True, False])
def test_tf_idf_learns_what_one_word_decides(spaced):
    task = every_task.make("classification")
    rows = reviews(240)
    if not spaced:
        rows = [("".join(chr(0x4E00 + sum(word.encode())) for word in text.split()), label) for text, label in rows]
    training, test = (prepared(task, [x for _, x in part], [x for x, _ in part]) for part in (rows[:200], rows[200:]))
    assert baselines.review(baselines.of_rows(task, training.records), task, test, None)[1].tally.value == 1


def test_a_model_with_fewer_labels_can_be_the_baseline(trained, command, tmp_path):
    task = every_task.make("classification", labels=("meh", "neg", "pos"))
    saving.save(task, tmp_path / "new/model")
    rows = write_csv(tmp_path / "a.csv", [*reviews(60, seed=4), *((f"day {n}", "meh") for n in range(20))])
    flags = {"model_dir": tmp_path / "new", "eval_file": rows, "baseline": trained, "export_dir": tmp_path / "export"}
    output = command("classify", "do_eval", **flags, fails=True)
    results = read_json(tmp_path / "new/eval_results.json")
    assert results["baseline_accuracy"] == pytest.approx(0.75, abs=0.02)  # less the few rows that it has seen
    assert results["gain_low"] < results["eval_accuracy"] - 0.75 < results["gain_high"] < 0
    assert "clearly below its --baseline" in output.splitlines()[-1]
    assert not (tmp_path / "export").exists()
    del flags["eval_file"], flags["baseline"]
    assert "clearly below its --baseline" in command("classify", **flags, fails=True)


@pytest.mark.parametrize(
    ("theirs", "outcome"), [(0.6, "better than"), (0.88, "not distinguishable from"), (1, "worse than")]
)
def test_the_verdict_follows_the_gains_interval(theirs, outcome):
    task = every_task.make("classification")
    truth = np.arange(100) % 2
    ours = scored(task, np.eye(2)[np.where(np.arange(100) < 10, 1 - truth, truth)], prepared(task, ["neg", "pos"] * 50))
    found = compared(ours, baselines.Baseline("TF-IDF"), mean_of("eval_accuracy", np.arange(100) < theirs * 100))
    assert verdict.of_scores(found, None).text.startswith(f"Verdict: {outcome} TF-IDF (accuracy 0.9 against")


def test_few_rows_neither_flatter_a_model_nor_blame_its_labels():
    task = every_task.make("classification")
    data = prepared(task, ["neg"] * 7 + ["pos"] * 5)
    tf_idf = baselines.Baseline("TF-IDF", data.records)
    below_chance = mean_of("eval_accuracy", np.arange(12) < 4, lambda _: 7 / 12)

    def text(chosen):
        return verdict.of_scores(compared(scored(task, np.eye(2)[chosen], data), tf_idf, below_chance), None).text

    assert "not distinguishable from a constant answer" in text([0] * 11 + [1])
    assert "few rows say little" in text([0] * 12)
    assert "no signal" not in text([0] * 12)


def test_a_useless_model_gets_the_likely_cause_and_a_rare_class_model_is_not_useless(tmp_path):
    task = every_task.make("classification")
    saving.save(every_task.make("encoder"), tmp_path / "start")
    flags = {"do_train": True, "init_checkpoint": tmp_path / "start"}
    flags["train_file"] = write_csv(tmp_path / "a.csv", reviews(40))
    balanced = scored(task, [[1, 0]] * 40, prepared(task, ["neg", "pos"] * 20))
    assert not checks.of_evaluation(balanced)[0].passed
    for given, cause in (({"learning_rate": 0.01}, "rate may be too high"), ({"epochs": 1}, "3 steps may be too few")):
        text = verdict.of_scores(balanced, plan(**flags, **given).settings).text
        assert "predicts a single class, 'neg'" in text
        assert cause in text
        assert text.count(" may be ") == 1
    as_in_2019 = plan(**flags, model_config_path=AS_IN_2019["model_config_path"], model_dir=tmp_path / "run").settings
    text = verdict.of_scores(balanced, as_in_2019).text
    assert "1,000 steps at rate 1e-05 may not suit" in text
    assert "`overwrite=True`" in text
    tf_idf = baselines.Baseline("TF-IDF", balanced.data.records)
    no_signal = compared(balanced, tf_idf, mean_of("eval_accuracy", np.arange(40) % 2, lambda _: 0.5))
    assert "finds no signal in the labels" in verdict.of_scores(no_signal, plan(**flags).settings).text

    rare = prepared(task, ["pos"] * 5 + ["neg"] * 95)
    for first, is_useless in ((0.4, False), (0.001, True)):
        lead = special.logit([first] * 5 + np.linspace(0.01, 0.2, 95).tolist())
        [finding] = checks.of_evaluation(scored(task, np.stack([0 * lead, lead], axis=1), rare))
        assert finding.passed != is_useless


def test_a_run_ends_with_its_verdict_and_the_report_opens_with_it(trained, command, tmp_path):
    results = read_json(trained / "eval_results.json")
    assert results["eval_accuracy_low"] == pytest.approx(stats.beta.ppf(0.025, 20.5, 0.5), abs=0.01)
    assert results["baseline_accuracy"] == 1
    assert "Verdict: not distinguishable from TF-IDF" in (trained / "report.html").read_text().partition("<h2>")[0]

    flags = MICRO | {
        "train_file": write_csv(tmp_path / "a.csv", reviews(80)),
        "train_steps": 1,
        "predict_threshold": 99,
    }
    output = command("classify", "do_train", **flags, model_dir=tmp_path / "run")
    assert output.splitlines()[-1].startswith("Verdict: on 80 of its training rows, the model predicts a single class")


def test_a_model_that_was_only_tuned_keeps_its_other_settings(own_run, command):
    run = own_run["model_dir"]
    before = read_json(run / "model/config.json")["task"]
    flags = {"model_dir": run, "do_eval": True, "eval_file": own_run["train_file"]}
    command("classify", **flags, calibrate=True, max_seq_length=8)
    after = read_json(run / "model/config.json")["task"]
    assert {name for name in before if before[name] != after[name]} == {"calibration_temperature"}
    assert xlnet_tf.load(run).results == {}
    command("classify", **flags, uncased=True)
    assert xlnet_tf.load(run).results == {}


def test_a_model_with_other_labels_is_no_baseline(trained, tmp_path):
    rows = write_csv(tmp_path / "a.csv", [(text, label.upper() * 2) for text, label in reviews(40, seed=9)])
    with pytest.raises(XLNetError, match="has the labels neg, pos, and this model has NEGNEG, POSPOS"):
        plan(**MICRO, do_train=True, do_eval=True, train_file=rows, baseline=trained)


def test_an_export_is_no_baseline(trained, tmp_path):
    (tmp_path / "export/1").mkdir(parents=True)
    with pytest.raises(xlnet_tf.XLNetError, match="is an export"):
        plan(do_eval=True, model_dir=trained, eval_file=trained.parent / "train.csv", baseline=tmp_path / "export")
    with pytest.raises(xlnet_tf.XLNetError, match="is a model for tagging"):
        xlnet_tf.fine_tune(trained.parent / "train.csv", **MICRO, baseline=Model(every_task.make("tagging")))


def test_results_are_shown_in_words_with_their_intervals():
    results = {"eval_mrr": 0.5, "eval_mrr_low": 0.4, "eval_mrr_high": 0.6, "baseline_mrr": 0.45}
    assert measures.table(results | {"gain_low": -0.01, "gain_high": 0.1}, {"baseline_mrr": "TF-IDF"}) == [
        ("Mean reciprocal rank", 0.5, "95% interval: 0.4 to 0.6"),
        ("The baseline's mean reciprocal rank", 0.45, "TF-IDF; 95% interval of the gain: -0.010 to +0.100"),
    ]
