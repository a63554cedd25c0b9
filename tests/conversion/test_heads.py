"""Fine-tuned encoders keep their heads. With no positions the algebra is exact, so most of this needs no training."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

import xlnet_tf
from tests import encoders, support
from tests.plans import chosen, plan
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.conversion import adapting, teaching
from xlnet_tf.data.adaptation import AdaptationData, Shape, Texts
from xlnet_tf.runs.start import Continued, Fresh
from xlnet_tf.runs.train import build
from xlnet_tf.serving.formats.standalone import Predictor
from xlnet_tf.serving.repository import Servable
from xlnet_tf.tasks import registry
from xlnet_tf.text import layout
from xlnet_tf.weights.bert import heads, mapping
from xlnet_tf.weights.opening import open_model

TEXT, OTHER = "the film was very good", "a bad day"
CLS, SEP = (encoders.PIECES.index(x) for x in ("[CLS]", "[SEP]"))
TAGS = ["O", "B-PER", "I-PER"]


@pytest.fixture
def exact(tmp_path, monkeypatch):
    """Returns a converted model, and the encoder's weights."""
    monkeypatch.setattr(mapping, "_RIDGE", 1e-9)

    def convert(*head, **config):
        folder, weights = encoders.write_with_head(tmp_path / "bert", *head, positions=0, **config)
        return Model(registry.restore(adapting.placeholder(open_model(str(folder))))), weights

    return convert


def states(model, weights, *texts):
    ids = [CLS, *(n for text in model.tokenizer.encode(texts) for n in (*text, SEP))]
    return encoders.bert_states(weights, ids, [0] * len(ids))


def logits(model, weights, *texts):
    pooled = np.tanh(encoders.dense(weights, "pooler.dense", states(model, weights, *texts)[0]))
    return encoders.dense(weights, "classifier", pooled)


@pytest.mark.parametrize(("problem", "task"), [(None, "classification"), ("multi_label_classification", "multi_label")])
def test_a_classifier_gives_the_encoders_logits_under_its_labels(exact, problem, task):
    model, weights = exact("SequenceClassification", 3, labels=["z", "a", "m"], problem_type=problem)
    assert (model.task, model.labels) == (task, ("z", "a", "m"))
    close(model.predict([TEXT])["logits"][0], logits(model, weights, TEXT))


def test_one_output_is_a_reranker(exact):
    model, weights = exact("SequenceClassification", 1)
    close(model.predict([TEXT], text_pair=[OTHER])["score"], logits(model, weights, TEXT, OTHER))


def test_a_model_of_entailment_reads_pairs(exact):
    model, weights = exact("SequenceClassification", 2, labels=["ENTAILMENT", "OTHER"])
    close(model.predict([TEXT], text_pair=[OTHER])["logits"][0], logits(model, weights, TEXT, OTHER))


def test_a_tagger_gives_the_encoders_logits(exact):
    model, weights = exact("TokenClassification", 3, labels=TAGS)
    found = model.as_keras()(model.preprocess([TEXT]))[0]
    assert model.labels == tuple(TAGS)
    close(np.roll(found, 1, axis=0), encoders.dense(weights, "classifier", states(model, weights, TEXT)))


@pytest.mark.parametrize(
    ("head", "config"), [("MultipleChoice", {}), ("SequenceClassification", {"problem_type": "regression"})]
)
def test_a_head_for_no_task_of_ours_is_not_taken_for_another(exact, head, config):
    assert exact(head, 1 + len(config), **config)[0].task == "encoder"


QUESTION, CONTEXT = "was it good", "a day then the film was very bad"


def test_a_reader_gives_the_encoders_span(exact):
    model, weights = exact("QuestionAnswering", 2)
    task = model._task
    [asked, passage] = model.tokenizer.encode([QUESTION, CONTEXT])
    batch = layout.pad(task.windows(tf.constant([QUESTION]), tf.constant([CONTEXT])).row)
    assert batch["input_ids"].numpy().tolist() == [[*asked, SEP, *passage, SEP, CLS]]
    hidden, allowed, start, _ = task.read_window(batch, None)
    end = task.span.end_log_probs(hidden, allowed, tf.constant([[0]]))[:, 0]
    scores = encoders.dense(weights, "qa_outputs", states(model, weights, QUESTION, CONTEXT))
    expected = log_softmax(scores[[*range(len(asked) + 2, len(scores) - 1), 0]], axis=0)
    close(np.stack([start[allowed], end[allowed]], axis=1), expected, 0.01)

    sums = expected[:-1, :1] + expected[:-1, 1]
    first, last = np.unravel_index(np.where(np.triu(np.ones_like(sums)), sums, -np.inf).argmax(), sums.shape)
    pieces = model.tokenizer.tokenize_with_offsets([CONTEXT])
    answer = CONTEXT[int(pieces.starts[0][int(first)]) : int(pieces.ends[0][int(last)])]
    assert model.predict(question=[QUESTION], context=[CONTEXT])["answer"].tolist() == [answer]


def test_a_reader_trains_on_with_its_answers_behind_the_question(exact, tmp_path):
    exact("QuestionAnswering", 2)[0].save(tmp_path / "reader")
    rows = [{"question": QUESTION, "context": "a day " * n + CONTEXT, "answer": "the film"} for n in (0, 30)]
    made = plan(
        "squad", init_checkpoint=tmp_path / "reader", train_file=support.write_jsonl(tmp_path / "a.jsonl", rows)
    )
    [data] = made.training.rows
    targets = {made.task.target(data, n) for n in range(len(data.examples))}
    assert made.task.settings.question_first
    assert made.training.config.train_steps == 2 * made.training.steps_per_epoch
    assert targets == {"the film", "no answer in this window"}


@pytest.mark.slow
def test_a_reader_answers_alike_in_every_format(exact, tmp_path):
    model, _ = exact("QuestionAnswering", 2)
    inputs = {"question": [QUESTION, "good"], "context": [CONTEXT, " ".join(support.prose(12).split())]}
    expected = model.predict(**inputs)
    arrays = {name: np.array([text.encode() for text in texts], object) for name, texts in inputs.items()}
    close(Servable(model.export(tmp_path / "saved")).predict("serving_default", arrays)["score"], expected["score"])
    predictor = Predictor(support.Path(model.export(tmp_path / "onnx", format="onnx")))
    answers = predictor.predict_batch(zip(*inputs.values(), strict=True))
    close([x["score"] for x in answers], expected["score"])
    assert answers[0]["answer"] == expected["answer"][0]
    model.save(tmp_path / "hub", "huggingface")
    again = xlnet_tf.load(tmp_path / "hub").predict(question=[QUESTION], context=[CONTEXT])
    close(again["score"], expected["score"][:1])


def test_tanh_units_stand_in_for_relu():
    rng = np.random.default_rng(0)
    hidden = heads.Dense(rng.normal(0, 1, (4, 32)), rng.normal(0, 1, 32))
    output = heads.Dense(rng.normal(0, 1, (32, 2)), rng.normal(0, 1, 2))
    seen, new = rng.normal(0, 1, (2, 200, 4))

    def inputs(x):
        return x @ hidden.kernel + hidden.bias

    ours = heads.matched_weights(heads.Head({}, output, hidden, "relu"), inputs(seen), np.maximum(inputs(seen), 0))
    units = np.tanh(new @ ours["summary/projection/kernel"] + ours["summary/projection/bias"])
    expected = np.maximum(inputs(new), 0) @ output.kernel + output.bias
    errors = units @ ours["logits/kernel"] + ours["logits/bias"] - expected
    assert (errors.var(axis=0) < 0.1 * expected.var(axis=0)).all()


@pytest.mark.parametrize(
    ("labels", "pair", "kind", "pooling"),
    [("neg pos", False, Continued, "last"), ("ham spam", False, Fresh, "mean"), ("0 1", True, Fresh, "last")],
)
def test_other_labels_get_a_plain_start(exact, tmp_path, labels, pair, kind, pooling):
    model, _ = exact("SequenceClassification", 2, labels=["POS", "NEG"])
    model.save(tmp_path / "model")
    rows = [(text, *[OTHER] * pair, labels.split()[mood == "pos"]) for text, mood in support.reviews(20)]
    file = support.write_csv(tmp_path / "a.csv", rows, ("text", *["text_pair"] * pair, "label"))
    made = plan(init_checkpoint=tmp_path / "model", do_train=True, train_file=file)
    assert type(made.start) is kind
    assert chosen(made, "summary_type")[0][0] == pooling
    assert made.training.fits_head == (kind is Fresh)
    assert made.task.labels == (("POS", "NEG") if kind is Continued else tuple(labels.split()))
    assert not made.task.lineage.lists_all_seen


def test_a_reranker_is_a_plain_start_for_numbers_of_single_texts(exact, tmp_path):
    exact("SequenceClassification", 1)[0].save(tmp_path / "model")
    file = support.write_csv(tmp_path / "a.csv", [(text, len(text) / 7) for text, _ in support.reviews(20)])
    made = plan(init_checkpoint=tmp_path / "model", do_train=True, train_file=file, task_type="regression")
    assert isinstance(made.start, Fresh)
    assert "logits/kernel" not in made.start.source.tensors
    told = plan(init_checkpoint=tmp_path / "model", do_train=True, train_file=file, task_type="regression", pair=False)
    assert isinstance(told.start, Continued)


def test_a_reranker_trains_on_from_its_own_order_in_any_units(exact, tmp_path):
    model, _ = exact("SequenceClassification", 1)
    model.save(tmp_path / "model")
    texts = [text for text, _ in support.reviews(20)]
    targets = 1000 + 400 * model.predict(texts, text_pair=texts[::-1])["score"]
    file = support.write_csv(
        tmp_path / "a.csv", zip(texts, texts[::-1], targets, strict=True), ("text", "text_pair", "label")
    )
    began = Model(build(plan(init_checkpoint=tmp_path / "model", do_train=True, train_file=file)))
    close(began.predict(texts, text_pair=texts[::-1])["score"] / 1000, targets / 1000)


@pytest.mark.parametrize("shape", Shape)
@pytest.mark.parametrize("length", [12, 40, 512])
def test_the_texts_of_each_shape_fit_their_rows(tokenizer, shape, length):
    texts = Texts(tokenizer.encode(filter(None, support.prose(50).splitlines())), tokenizer)
    for batch in AdaptationData(texts, length, shape).batches(range(8), range(1)):
        [lengths] = batch["length"]
        rows = batch["input_ids"].reshape(len(lengths), -1)
        assert (rows[range(len(rows)), lengths - 1] == tokenizer.special.cls).all()
        assert rows.shape[1] <= length
        if shape is Shape.QUESTIONS:
            assert ((rows == tokenizer.special.sep).sum(axis=1) == 2).all()


def test_the_length_follows_the_progress():
    def length(losses, has_head=False):
        return teaching.chosen_length(losses, has_head)

    level_soon = [2.5, 1.2, 1.1, 1.1, 1.1, 1.1]
    still_falling = [3.0 - 0.1 * n for n in range(20)]
    assert length(level_soon[:3]) is None
    assert length(level_soon) == length([*level_soon, 0.5, 0.1]) < 200
    assert length(level_soon, has_head=True) is None
    assert length(still_falling) is None
    assert length(still_falling + [1.1] * 40) > 800
    assert length([-n for n in range(200)]) < 2000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "outputs"), [("SequenceClassification", 1), ("TokenClassification", 3), ("QuestionAnswering", 2)]
)
def test_each_head_is_taught_and_judged_by_its_answers(tmp_path, monkeypatch, capfd, head, outputs):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "a.txt").write_text(support.prose(1000))
    folder, _ = encoders.write_with_head(tmp_path / "bert", head, outputs)
    model = xlnet_tf.load(folder, input_glob=tmp_path / "a.txt", train_steps=4)
    assert "that the encoder is surest of are the same" in capfd.readouterr().err
    assert model.task == {1: "regression", 3: "tagging", 2: "question_answering"}[outputs]

    # The states are as near as before. Only the head is wrong.
    right = heads.our_weights
    monkeypatch.setattr(
        heads,
        "our_weights",
        lambda x: right(heads.Head(x.task, heads.Dense(-x.output.kernel, x.output.bias), x.hidden)),
    )
    with pytest.raises(XLNetError, match=r"is poor: \d+% of the"):
        xlnet_tf.load(folder, input_glob=tmp_path / "a.txt", train_steps=4)


@pytest.mark.slow
def test_a_fine_tuned_encoder_is_a_teacher_and_a_baseline(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(adapting, "adapt", lambda encoder, *_: adapting.placeholder(encoder))
    folder, _ = encoders.write_with_head(tmp_path / "bert", "SequenceClassification", 2, labels=["neg", "pos"])
    file = support.write_csv(tmp_path / "a.csv", support.reviews(40))
    made = plan(model_size="tiny", do_train=True, do_eval=True, train_file=file, teacher=folder, baseline=folder)
    assert made.start.teacher.task["labels"] == made.start.baseline.task["labels"] == ["neg", "pos"]
