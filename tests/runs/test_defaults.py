"""The settings that a run chooses from its data and its starting model."""

import dataclasses
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import xlnet_tf
from tests import every_task
from tests.plans import chosen, plan
from tests.support import AS_IN_2019, MICRO_CONFIG, close, prose, reviews, write_csv, write_jsonl
from xlnet_tf import Model, XLNetConfig, XLNetError, hardware
from xlnet_tf.cli.commands import COMMANDS
from xlnet_tf.config.choices import Choices
from xlnet_tf.runs import defaults
from xlnet_tf.runs.start import Fresh
from xlnet_tf.runs.train import build
from xlnet_tf.tasks import facts, lengths, registry
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.labelling.regression import Regression
from xlnet_tf.tasks.language import completion
from xlnet_tf.text.vocabulary import train_vocabulary
from xlnet_tf.weights import saving
from xlnet_tf.weights.source import Source

MARKED = [("かぎ", "かき"), ("ข่าว", "ข้าว"), ("schön", "schon"), ("कुल", "कल")]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    path = tmp_path_factory.mktemp("start") / "model"
    saving.save(every_task.make("encoder", config={"n_layer": 1}), path)
    return path


def is_fitted(task):
    """A linear start puts a multiple of the identity in the projection."""
    return not np.triu(task.summary.projection.kernel, 1).any()


@pytest.fixture
def planned(start, tmp_path):
    def make(rows, **settings):
        return plan(do_train=True, train_file=write_csv(tmp_path / "a.csv", rows), init_checkpoint=start, **settings)

    return make


@pytest.mark.parametrize(("rows", "steps"), [(40, 30), (320, 100), (2000, 375)])
def test_a_runs_length_follows_its_rows(planned, rows, steps):
    made = planned(reviews(rows))
    assert chosen(made, "train_steps", "warmup_steps", "train_batch_size", "summary_type") == [
        (steps, "data"),
        (steps // 10, "data"),
        (16, "data"),
        ("mean", "model"),
    ]


def test_every_row_of_a_huge_file_is_read():
    settings = Choices.of({"train_steps": 1000, "epochs": None, "log_steps": 100}, {})
    for steps_per_epoch, epochs in ((5000, 3), (9000, 2), (300_000, 1)):
        found = defaults.schedule(
            settings, facts.FOR_TEXTS, every_task.make("classification", build=False), steps_per_epoch, ""
        )
        assert found["train_steps"] == epochs * steps_per_epoch


@pytest.mark.parametrize(
    ("layers", "width", "rate"), [(2, 64, 1e-3), (6, 384, 1e-4), (12, 384, 7e-5), (12, 768, 2e-5), (24, 1024, 2e-5)]
)
def test_the_rate_falls_with_the_models_size(layers, width, rate):
    source = Source("x", dataclasses.replace(XLNetConfig.of_size("base"), n_layer=layers, d_model=width), {}, {})
    settings = Choices.of({"learning_rate": 1e-5}, {})
    assert (
        defaults.optimizer(settings, Fresh(devices=None, open=None, source=source), facts.FOR_TEXTS)["learning_rate"]
        == rate
    )


@pytest.mark.parametrize(("converted_from", "rate"), [("", 2e-5), ("a/bert", 7e-5)])
def test_the_released_weights_keep_their_authors_rate_in_tagging(converted_from, rate):
    source = Source("x", dataclasses.replace(XLNetConfig.of_size("base"), converted_from=converted_from), {}, {})
    start = Fresh(devices=None, open=None, source=source)
    assert defaults.optimizer(Choices.of({"learning_rate": 1e-5}, {}), start, facts.FOR_TOKENS)["learning_rate"] == rate


@pytest.mark.parametrize(("gigabytes", "parts"), [(0, 32), (15, 32), (80, 2)])
def test_a_large_gpu_takes_a_batch_of_large_in_fewer_parts(gigabytes, parts, monkeypatch):
    monkeypatch.setattr(hardware, "gpu_memory", lambda: gigabytes * 2**30)
    gpu = SimpleNamespace(kind="GPU", is_accelerator=True, replicas=1, static_shapes=False)
    task = SimpleNamespace(config=XLNetConfig.of_size("large"), max_length=512, long_documents=False, most_rows=None)
    examples = mock.MagicMock(lengths=np.full(100, 512), group=None)
    settings = Choices.of(
        {"num_core_per_host": None, "model_size": None, "accumulation_steps": 1, "train_batch_size": 8}, {}
    )
    found = defaults.batch(settings, gpu, facts.FOR_TOKENS, task, examples)
    assert (found["train_batch_size"], found["accumulation_steps"]) == (32, parts)


@pytest.mark.parametrize(
    "name", ["classification", "multiple_choice", "completion", "question_answering", "pretraining"]
)
def test_help_shows_no_default_that_a_run_does_not_use(name, start, tmp_path):
    path = every_task.write_data(name, tmp_path)
    command = {"question_answering": "squad", "pretraining": "pretrain"}.get(name, "classify")
    given = {"train_file": path, "init_checkpoint": start, "do_train": True, "task_type": name}
    if command == "squad":
        del given["task_type"]
    if command == "pretrain":
        given = {"input_glob": path, "spiece_model_file": start / "spiece.model"}
    settings = plan(command, **given).settings
    shown = dict(re.findall(r"^  --(\w+)=(\S+)", COMMANDS[command].help("x", full=True), re.MULTILINE))
    assert len(shown) > 15
    assert {
        flag: settings[flag] for flag in shown if flag in settings.values and str(settings[flag]) != shown[flag]
    } == {}


def test_a_training_run_evaluates_the_file_that_it_is_given(planned, tmp_path):
    path = write_csv(tmp_path / "b.csv", reviews(9, seed=1))
    assert len(planned(reviews(20), eval_file=path).evaluation.data.records) == 9
    assert planned(reviews(20), eval_file=path, do_eval=False).evaluation is None


@pytest.mark.parametrize("odd_rows", [1, 6])
def test_one_odd_row_raises_no_alarm_about_the_vocabulary(planned, capfd, odd_rows):
    planned([*reviews(30), *[("Հ " * 12 + "day", "pos")] * odd_rows])
    assert ("<unk>" in capfd.readouterr().err) == (odd_rows > 1)


@pytest.mark.parametrize("has_onednn", [False, True])
def test_a_cpu_compiles_only_without_onednn_or_when_asked(planned, monkeypatch, has_onednn):
    monkeypatch.setattr(hardware._pywrap_util_port, "IsMklEnabled", lambda: has_onednn)
    assert planned(reviews(20)).training.config.xla != has_onednn
    assert planned(reviews(20), xla=has_onednn).training.config.xla == has_onednn
    assert hardware.repays_compiling("GPU")


def test_the_accumulation_counts_the_attention_scores():
    """Eight rows of 512 tokens of MiniLM hold 150 million scores, and 9 million values of its width."""
    minilm = XLNetConfig(n_layer=6, d_model=384, n_head=12, d_head=32, d_inner=1536)
    assert 4 * 512 <= lengths.tokens_that_fit(minilm, 512) < 8 * 512
    assert lengths.tokens_that_fit(minilm, 32) > 16 * 512
    assert lengths.tokens_that_fit(XLNetConfig(), 128) == 2048


def test_texts_are_not_cut_below_512_tokens(planned):
    assert planned(reviews(8)).task.max_length == 128
    made = planned([*reviews(8), ("the day " * 100, "pos")])
    assert made.training.rows[0].examples.lengths.max() == 202 <= made.task.max_length == 256
    assert planned([*reviews(20), ("the day " * 900, "pos")]).task.max_length == 512


@pytest.mark.parametrize(("stored", "length"), [(128, 256), (320, 320), (32, 32)])
def test_a_model_that_is_trained_on_reads_longer_texts_unless_it_was_made_short(stored, length, tmp_path):
    saving.save(every_task.make("classification", labels=("neg", "pos"), max_seq_length=stored), tmp_path / "start")
    path = write_csv(tmp_path / "a.csv", [*reviews(8), ("the day " * 100, "pos")])
    assert plan(do_train=True, train_file=path, init_checkpoint=tmp_path / "start").task.max_length == length


def test_long_completions_get_room_and_are_taken_a_few_rows_at_a_time(planned, monkeypatch):
    made = planned([("the film", "was good")] * 9, task_type="completion", max_completion_length=600)
    assert chosen(made, "max_seq_length", "keep") == [(640, "data"), ("head", "default")]
    monkeypatch.setattr(completion, "_MOST_LOGITS", 2 * 32 * made.task.config.n_token)
    assert planned([("the film", "was good")] * 9, task_type="completion").settings["accumulation_steps"] == 4


def test_a_long_chat_keeps_the_turn_that_is_answered(start, tmp_path):
    turns = [("user", "the film " * 600), ("assistant", "good"), ("user", "it was awful"), ("assistant", "bad")]
    chats = write_jsonl(tmp_path / "a.jsonl", [{"messages": [{"role": x, "content": y} for x, y in turns]}])
    made = plan(do_train=True, train_file=chats, init_checkpoint=start)
    [prompt] = made.task.prompt_ids(made.training.rows[0].records.inputs["text"][1:])
    [question] = made.task.tokenizer.encode(["it was awful"])
    assert len(prompt) < 512 and prompt[-2 - len(question) : -2] == question


def test_named_options_make_multiple_choice_and_a_long_question_is_read_whole(start, tmp_path):
    rows = [("the film " * 90, "good", "bad", "A"), ("it was", "good", "bad", "B")]
    columns = {"option_columns": "x,y", "label_column": "answer"}
    path = write_csv(tmp_path / "a.csv", rows, ("question", "x", "y", "answer"))
    made = plan(do_train=True, train_file=path, init_checkpoint=start, **columns)
    [asked] = made.task.tokenizer.encode([rows[0][0] + " good"])
    assert made.training.rows[0].examples.lengths[0] == len(asked) + 3 > 140


def test_no_setting_about_the_labels_is_ignored(planned, start, tmp_path):
    rows = [("good", 4.5), ("fine", -1), ("bad", 0.5)]
    assert planned(rows, task_type="regression", skip_labels="-1").training.rows[0].records.labels == ["4.5", "0.5"]
    for name in ("skip_labels", "option_columns"):
        with pytest.raises(XLNetError, match=f"{name}=` is for"):
            planned([("good", "a,b"), ("bad", "b")], task_type="multi_label", **{name: "text,label"})
    assert planned([("good", "a,b"), ("bad", "b")], task_type="multi_label", skip_labels="none").training
    path = write_csv(tmp_path / "b.csv", [("good", "fine"), ("bad", "poor")], ("query", "document"))
    with pytest.raises(XLNetError, match="needs scores"):
        plan(do_train=True, train_file=path, init_checkpoint=start, task_type="contrastive", min_score=1)


def test_a_pair_is_read_at_cls_by_a_new_head(planned, start, tmp_path):
    path = write_csv(tmp_path / "b.csv", [(text, "good", y) for text, y in reviews(20)], ("text", "text_pair", "label"))
    pairs = plan(do_train=True, train_file=path, init_checkpoint=start)
    texts = planned(reviews(20))
    assert (pairs.settings["summary_type"], is_fitted(build(pairs))) == ("last", False)
    assert (texts.settings["summary_type"], is_fitted(build(texts))) == ("mean", True)


def test_a_task_with_a_loss_of_its_own_gets_neither_the_linear_start_nor_a_teacher(planned, monkeypatch):
    class Absolute(Regression):
        name = "absolute"

        def losses(self, logits, batch):
            return abs(logits[:, 0] - batch["label"])

    monkeypatch.setitem(registry.SUPERVISED, "absolute", Absolute)
    rows = [(text, n % 3) for n, (text, _) in enumerate(reviews(12))]
    assert is_fitted(build(planned(rows, task_type="regression")))
    own = build(planned(rows, task_type="absolute"))
    assert not (is_fitted(own) or own.linear.bias.numpy().any() or own.facts.can_be_distilled)
    made = planned([(text, 1000 * label) for text, label in rows], task_type="absolute")
    assert made.task.results(np.zeros((12, 1), np.float32), made.training.rows[0])["eval_loss"] == 1000


def test_a_short_run_logs_ten_times(planned):
    assert [planned(reviews(40), train_steps=n).training.config.log_steps for n in (3, 70, 5000)] == [1, 7, 100]


@pytest.mark.parametrize(
    ("task_type", "labels", "bias"),
    [
        ("regression", [1, 2, 6], [3]),
        ("classification", ["a", "a", "b"], np.log([3 / 2.5, 2 / 2.5])),  # each count is one more
        ("multi_label", ["a,b", "a", "a"], np.log([4 / 1, 2 / 3])),
    ],
)
def test_a_head_for_pairs_starts_at_the_best_constant(start, tmp_path, task_type, labels, bias):
    rows = [(f"the film {n}", "was good", label) for n, label in enumerate(labels)]
    path = write_csv(tmp_path / "a.csv", rows, ("text", "text_pair", "label"))
    made = plan(do_train=True, train_file=path, init_checkpoint=start, task_type=task_type)
    close(build(made).linear.bias, bias)
    assert made.settings["train_batch_size"] == 8


def test_what_is_given_wins_and_the_2019_way_keeps_the_2019_defaults(planned, tmp_path):
    given = {"train_steps": 7, "learning_rate": 0.5, "warmup_steps": 0, "summary_type": "last", "max_seq_length": 9}
    assert chosen(planned(reviews(40), **given), *given) == [(value, "given") for value in given.values()]
    made = planned(reviews(40), model_config_path=AS_IN_2019["model_config_path"])
    assert [value for value, _ in chosen(made, *given, "train_batch_size")] == [1000, 1e-5, 0, "last", 128, 8]
    assert not is_fitted(build(made))
    questions = every_task.write_data("question_answering", tmp_path)
    names = ("train_steps", "train_batch_size", "lr_layer_decay_rate", "layer_decay_mode")
    assert [x for x, _ in chosen(plan("squad", **AS_IN_2019, train_file=questions), *names)] == [
        8000,
        48,
        0.75,
        "gradient",
    ]
    assert planned(reviews(40), lr_layer_decay_rate=0.5).training.config.layer_decay_mode == "rate"


def test_a_resumed_run_keeps_what_it_began_with(start, tmp_path, monkeypatch):
    flags = {"init_checkpoint": start, "model_dir": tmp_path / "run", "xla": False}
    path = write_csv(tmp_path / "a.csv", reviews(16))
    model = xlnet_tf.fine_tune(path, **flags, verbose=False)
    assert model.evaluate(path)["eval_accuracy"] > 0.8  # after 10 small steps, which only a fitted head can reach
    monkeypatch.setattr(
        Classification, "facts", dataclasses.replace(Classification.facts, recipe=facts.Recipe(4, 9, 500, 50, 3))
    )
    config = plan(do_train=True, train_file=path, **flags).training.config
    assert (config.train_steps, config.train_batch_size, config.learning_rate) == (10, 16, 1e-3)


def test_a_regression_learns_prices_in_their_own_units(start, tmp_path):
    rows = [{"text": text, "label": 300_000 + 50_000 * (label == "pos")} for text, label in reviews(64)]
    flags = {"task_type": "regression", "learning_rate": 0.003, "train_steps": 60, "xla": False, "verbose": False}
    model = xlnet_tf.fine_tune(rows, init_checkpoint=start, **flags)
    found = model.predict(rows)["score"]
    errors = found - [row["label"] for row in rows]
    assert np.abs(errors).mean() < 10_000
    assert model.evaluate(rows)["eval_loss"] == pytest.approx(np.square(errors).mean(), rel=1e-3)
    model.save(tmp_path / "hub", format="huggingface")
    close(xlnet_tf.load(tmp_path / "hub").predict([row["text"] for row in rows])["score"], found, 1)


def test_a_new_vocabulary_tells_marked_words_apart_wherever_it_is_used(tmp_path):
    tokenizer = train_vocabulary([" ".join(pair) for pair in MARKED] * 20, 100)
    (tmp_path / "spiece.model").write_bytes(tokenizer.proto)
    for each in (tokenizer, xlnet_tf.Tokenizer(tmp_path / "spiece.model")):
        assert all(first != second for first, second in map(each.encode, MARKED))
    assert not Model(every_task.make("encoder")).tokenizer.keep_accents


def test_a_new_vocabulary_can_write_the_completions(tmp_path):
    prompts = [f"yes please, the film was good and the day was fine, number {n}" for n in range(1000)]
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": x, "completion": "OK"} for x in prompts])
    tokenizer = plan(do_train=True, train_file=path, task_type="completion", model_size="tiny").task.tokenizer
    assert tokenizer.decode(*tokenizer.encode(["OK"])) == "OK"


def test_every_answer_fits_a_short_window(start, tmp_path, capfd):
    words = prose(40).split()
    rows = [
        {"id": n, "question": "was good", "context": " ".join([*words[:n], "quite awful day", *words[n:]])}
        for n in range(0, 200, 3)
    ]
    path = write_jsonl(tmp_path / "a.jsonl", [row | {"answer": "quite awful day"} for row in rows])
    assert plan("squad", init_checkpoint=start, train_file=path, max_seq_length=64).task.settings.doc_stride < 32
    assert "No window holds" not in capfd.readouterr().err
    plan("squad", init_checkpoint=start, train_file=path, max_seq_length=64, doc_stride=128)
    assert "No window holds" in capfd.readouterr().err


def test_a_script_that_the_vocabulary_lacks_stops_the_run(planned):
    with pytest.raises(XLNetError, match=r"lacks 71% of the characters.*multilingual"):
        planned([("这家酒店的房间很干净，服务也很周到 a", "pos"), ("早餐很差，我不会再来这里了", "neg")])
    assert planned([("the good film 好", "pos"), ("a bad day", "neg")], model_config_path=None).training


def test_a_shape_is_named_once(planned):
    with pytest.raises(XLNetError, match="not both"):
        planned(reviews(8), model_size="tiny", model_config_path=MICRO_CONFIG)
