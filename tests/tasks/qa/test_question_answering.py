import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import every_task, support
from tests.support import MICRO, REFERENCES, close, read_json, reference_case, reference_source, right_padded
from xlnet_tf import Model, Tokenizer, XLNetError, cli
from xlnet_tf.config.tasks import AnswerSettings
from xlnet_tf.data.readers.squad import Question, read_questions
from xlnet_tf.serving.repository import Servable
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.qa import squad_metrics, windows
from xlnet_tf.tasks.qa.task import QuestionAnswering, token_span


@pytest.mark.parametrize("name", REFERENCES)
def test_the_2019_head(name):
    task = registry.restore(reference_source(name, "squad"), {"start_n_top": 3, "end_n_top": 2})
    case = reference_case(name, "span_train")
    batch = tf.nest.map_structure(tf.constant, right_padded(case))
    hidden, allowed, start, no_answer = task.read_window(batch, None)
    np.testing.assert_array_equal(allowed, case["p_mask"] == 0)
    end = task.span.end_log_probs(hidden, allowed, case["start_positions"][:, None])[:, 0]
    close(start[allowed], case["start_log_probs"][allowed])
    close(end[allowed], case["end_log_probs"][allowed])
    close(no_answer, case["cls_logits"])

    ends, rows, impossible = np.array([3, 11, 2], np.int32), np.arange(3), np.array([-1, 1, -1])
    expected = -case["start_log_probs"][rows, case["start_positions"]] - case["end_log_probs"][rows, ends]
    expected += np.logaddexp(0, -impossible * case["cls_logits"])
    close(task.loss(batch | {"start": case["start_positions"], "end": ends}, {}, None).total, expected.sum() / 2)

    case = reference_case(name, "span_beam")
    for key, value in task.outputs(tf.nest.map_structure(tf.constant, right_padded(case))).items():
        close(value, case[key])


def spans_by_the_book(found, beam, config, drop_last):
    """Each question's best span in characters, by plain loops. The 2019 code drops spans on a window's last piece."""
    best, owners, firsts = {}, found.question.numpy(), found.first.numpy()
    sizes = np.minimum(found.room.numpy()[owners], found.count.numpy()[owners] - firsts)
    for w, q in enumerate(owners):
        for n, end in enumerate(beam["end_top_index"][w]):
            start = beam["start_top_index"][w, n // config.end_n_top]
            if not start <= end < sizes[w] - drop_last or end - start >= config.max_answer_length:
                continue
            token = firsts[w] + start
            holders = [v for v in np.flatnonzero(owners == q) if 0 <= token - firsts[v] < sizes[v]]
            if w == max(
                holders, key=lambda v: min(token - firsts[v], firsts[v] + sizes[v] - 1 - token) + 0.01 * sizes[v]
            ):
                log_probs = beam["start_top_log_probs"][w, n // config.end_n_top], beam["end_top_log_probs"][w, n]
                best.setdefault(q, []).append((sum(log_probs), *log_probs, token, firsts[w] + end))
    return {q: max(spans) for q, spans in best.items()}


def test_the_2019_scripts_answers(shared, english, command, tmp_path):
    home, expected = shared / "reference/scripts", read_json(shared / "reference/scripts/expected.json")["squad"]
    flags = {
        "init_checkpoint": home / "xlnet_model.ckpt",
        "spiece_model_file": english,
        "max_seq_length": 160,
        "doc_stride": 64,
    }
    command("squad", "do_predict", **flags, predict_file=home / "squad_slice.json", predict_dir=tmp_path)
    odds, n_best = read_json(tmp_path / "null_odds.json"), read_json(tmp_path / "nbest_predictions.json")
    assert list(odds) == list(expected)
    close(list(odds.values()), [x["null_odds"] for x in expected.values()], 2e-3)

    # With the 2019 defect put back, every question's span has the 2019 scores; without it, ours.
    task = registry.restore(
        support.open_model(str(home), vocabulary_path=str(english), head="squad"),
        {"max_seq_length": 160, "doc_stride": 64},
    )
    questions = read_questions(str(home / "squad_slice.json"))
    found = task.windows(tf.constant([x.question for x in questions]), tf.constant([x.context for x in questions]))
    beam = {name: x.numpy() for name, x in task.outputs(windows.layout.pad(found.row)).items()}
    then, now = (spans_by_the_book(found, beam, task.settings, drop) for drop in (True, False))
    misaligned, on_last_piece = [], []
    for q, question in enumerate(questions):
        old, ours = expected[question.id], n_best[question.id][0]
        close(then[q][1:3], [old["start_log_prob"], old["end_log_prob"]], 2e-3)
        close(now[q][1:3], [ours["start_log_prob"], ours["end_log_prob"]], 1e-4)
        if then[q] != now[q]:
            on_last_piece.append(question.id)
        elif ours["text"] != old["text"]:
            # The same tokens, whose characters the 2019 code found by guessing: ours must spell just those tokens.
            ids = task.tokenizer.encode([question.context])[0][now[q][3] : now[q][4] + 1]
            assert "".join(task.tokenizer.decode(task.tokenizer.encode([ours["text"]])[0]).split()) == "".join(
                task.tokenizer.decode(ids).split()
            )
            misaligned.append((ours["text"], old["text"]))
    print(f"of {len(questions)}: {len(on_last_piece)} end on a window's last piece; misaligned in 2019: {misaligned}")
    assert len(on_last_piece) + len(misaligned) < len(questions) / 10


def test_a_span_may_end_on_the_last_piece(tokenizer):
    config, context = AnswerSettings(start_n_top=1, end_n_top=1), "She lives in Oslo"
    found = windows.make_windows(tokenizer, config, tf.constant(["Where?"]), tf.constant([context]))
    start, end = token_span((13, 17), found.starts[0].numpy(), found.ends[0].numpy())
    assert end == found.count[0] - 1
    beam = {
        "start_top_index": [[start]],
        "end_top_index": [[end]],
        "start_top_log_probs": [[-1.0]],
        "end_top_log_probs": [[-1.0]],
    }
    beam = {name: tf.constant(x, tf.int32 if "index" in name else tf.float32) for name, x in beam.items()}
    best = windows.choose(found, windows.candidates(found, config, beam), tf.zeros(1))
    assert context[best["start"][0] : best["end"][0]] == "Oslo"


@pytest.mark.parametrize(
    ("name", "vocabulary"),
    [
        ("squad2/dev-v2.0", "en"),
        ("xquad/xquad.en", "en"),
        ("xquad/xquad.de", "en"),
        ("xquad/xquad.zh", "zh"),
        ("cmrc2018/cmrc2018_trial", "zh"),
    ],
)
def test_training_spans_cover_the_gold_answers(shared, english, name, vocabulary):
    tokenizer = Tokenizer(english if vocabulary == "en" else shared / "data/hf_chinese-xlnet-base/spiece.model")
    task = QuestionAnswering(support.micro_config(), tokenizer, AnswerSettings())
    questions = [question for question in read_questions(str(shared / f"data/{name}.json")) if question.span]
    remaining, exact = iter(questions), 0
    for part in task._features(questions):
        for starts, ends in zip(part.starts.numpy(), part.ends.numpy(), strict=True):
            question = next(remaining)
            first, last = token_span(question.span, starts, ends)
            missed = (
                question.context[question.span[0] : starts[first]] + question.context[ends[last] : question.span[1]]
            )
            assert first >= 0 and not missed.strip("\ufeff\u200b "), question.id
            exact += (starts[first], ends[last]) == question.span
    print(f"{name}: {exact} of {len(questions)} ({exact / len(questions):.1%}) decode to exactly the answer")


@pytest.fixture(scope="module")
def model():
    return Model(every_task.make("question_answering"))


awkward = st.sampled_from(["한국어", "ﬁ", "🙂", "e\u0301", " " * 12, "\ufeff", "good ", "19,", "``", "明天", "\n", "½"])


@settings(max_examples=40)
@given(st.lists(st.lists(awkward | st.characters(codec="utf-8"), max_size=40).map("".join), min_size=1, max_size=3))
def test_an_answer_is_always_a_slice_of_the_context(model, contexts):
    found = model.predict(question=["was good"] * len(contexts), context=contexts)
    for context, answer, start, end in zip(contexts, found["answer"], found["start"], found["end"], strict=True):
        assert answer == context[start:end]
        assert answer or len(model.tokenizer.encode([context])[0]) < 5 or not context.isascii()


@pytest.mark.parametrize("stride", [1, 7, 500])
def test_windows_leave_no_token_out_and_point_at_the_answer(tokenizer, stride):
    context = " ".join(support.FILLER * 3) + " great fine " + " ".join(support.FILLER)
    at = context.index("great")
    task = every_task.make("question_answering", doc_stride=stride)
    examples = task._training_examples([Question("a", "was good " * 40, context, ["great fine"], (at, at + 10))])
    batch, pointed = examples.batch(np.arange(len(examples)), 32), []
    for ids, start, end in zip(batch["input_ids"], batch["start"], batch["end"], strict=True):
        pointed.append(tokenizer.decode(ids[start : end + 1]) if ids[start] != 3 else "<cls>")
    assert set(pointed) == {"great fine", "<cls>"}
    passages = [ids[: ids.tolist().index(4)].tolist() for ids in batch["input_ids"]]
    step = min(stride, len(passages[0]))
    assert [i for x in passages[:-1] for i in x[:step]] + passages[-1] == tokenizer.encode([context])[0]


def questions_in(tmp_path, content):
    (tmp_path / "q.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return read_questions(str(tmp_path / "q.json"))


def nested(*qas, context="a good day, a bad day"):
    return {"data": [{"paragraphs": [{"context": context, "qas": [{"question": "Which?"} | x for x in qas]}]}]}


def test_every_kind_of_file(tmp_path, capfd):
    cli.console.show_messages()

    def answer(name, *pairs):
        return {"id": name, "answers": [{"text": text, "answer_start": at} for text, at in pairs]}

    found = questions_in(
        tmp_path,
        nested(
            answer("several", ("good", 2), ("good day", 2)),
            answer("moved", ("bad", float("nan"))),
            answer("near", ("day", 19)),
            answer("twice", ("day", 90)),
            answer("absent", ("fine", 2)),
            answer("none") | {"is_impossible": True},
        ),
    )
    assert [x.span for x in found] == [(2, 6), (14, 17), (18, 21), None, None, None]
    assert [len(x.answers) for x in found] == [2, 1, 1, 1, 1, 0]
    assert "twice or never: twice, absent" in capfd.readouterr().err
    flat = {"id": 7, "question": "Which?", "context": "a good day", "answers": {"text": ["good"], "answer_start": [2]}}
    lines = json.dumps(flat) + "\n" + json.dumps(flat | {"id": 8, "answers": {"text": [], "answer_start": []}})
    assert [(x.id, x.answers, x.span) for x in questions_in(tmp_path, lines)] == [
        ("7", ["good"], (2, 6)),
        ("8", [], None),
    ]
    assert questions_in(tmp_path, f"```json\n{lines}\n```\n") == questions_in(tmp_path, lines)
    assert [x.answers for x in questions_in(tmp_path, nested({"id": "a"}, answer("b")))] == [None, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"data": [\n{]}', "line 2: not valid JSON"),
        (nested({"id": "x"}, {"id": "x"}), "question x: this id stands twice"),
        (nested({"id": "x"}, context=None), "has no column of contexts"),
        (nested({"id": "x", "answers": [{"answer_start": 1}]}), 'question x: an answer has no "text"'),
        ({"data": []}, "is empty"),
    ],
)
def test_a_broken_file(tmp_path, content, message):
    with pytest.raises(XLNetError, match=message):
        questions_in(tmp_path, content)


def test_scores_equal_those_of_transformers(shared):
    metrics = pytest.importorskip("transformers.data.metrics.squad_metrics")
    questions, rng = read_questions(str(shared / "data/squad2/dev-v2.0.json")), np.random.default_rng(0)
    spans = [
        x.context[max((x.span or (9, 30))[0] - rng.integers(2) * 6, 0) : (x.span or (9, 30))[1]] for x in questions
    ]
    odds = rng.normal(size=len(spans)) - [bool(x.answers) for x in questions]
    examples = [
        type("Example", (), {"qas_id": x.id, "answers": [{"text": text} for text in x.answers]}) for x in questions
    ]
    by_id = [dict(zip((x.id for x in questions), values, strict=True)) for values in (spans, odds)]
    found, threshold = squad_metrics.score(questions, spans, odds, 0.2)
    assert found == pytest.approx(dict(metrics.squad_evaluate(examples, *by_id, 0.2)))
    assert squad_metrics.score(questions, spans, odds, threshold)[0]["f1"] == pytest.approx(found["best_f1"])


def test_chinese_f1_is_over_characters():
    question = Question("a", "哪里？", "他住在北京大学附近。", ["北京大学"], (3, 7))
    assert squad_metrics.score([question], ["北京。"], np.zeros(1), np.inf)[0]["f1"] == pytest.approx(100 * 2 / 3)


@pytest.mark.slow
def test_the_tuned_threshold_is_stored_and_applied_everywhere(command, tmp_path):
    path, run = every_task.write_data("question_answering", tmp_path, 60), tmp_path / "run"
    flags = MICRO | {
        "train_file": path,
        "model_dir": run,
        "train_steps": 150,
        "train_batch_size": 16,
        "learning_rate": 3e-3,
    }
    command("squad", "do_predict", **flags, predict_file=path)
    assert read_json(run / "model/config.json")["task"]["null_threshold"] is not None
    assert read_json(run / "eval_results.json")["f1"] > 90
    answers = read_json(run / "predictions.json")
    assert 25 <= list(answers.values()).count("") <= 35
    assert all(x[0]["text"] for x in read_json(run / "nbest_predictions.json").values())
    command("squad", **flags, export_dir=tmp_path / "export")  # trains no further, and keeps the threshold
    rows = support.read_jsonl(path)
    inputs = {key: np.array([row[key].encode() for row in rows], object) for key in ("question", "context")}
    served = Servable(str(tmp_path / "export/1")).predict("serving_default", inputs)
    assert [x.decode() for x in served["answer"]] == list(answers.values())

    unlabelled = support.write_jsonl(
        tmp_path / "new.jsonl", [{"id": "a", "question": "was good", "context": ""}, rows[0] | {"answers": None}]
    )
    shutil.copytree(run / "model", tmp_path / "moved")
    command(
        "squad",
        "do_predict",
        init_checkpoint=tmp_path / "moved",
        predict_file=unlabelled,
        predict_dir=tmp_path,
        null_threshold=99,
    )
    assert [bool(x) for x in read_json(tmp_path / "predictions.json").values()] == [False, True]
