"""Tagging and embedding texts of any length, several answers, and retrieval."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import xlnet_tf
from tests import every_task
from tests.support import MICRO, close, read_jsonl, reviews, write_csv, write_jsonl
from xlnet_tf import Model
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.tasks import retrieval
from xlnet_tf.tasks.tagging.windows import make_windows

LONG = " ".join(text for text, _ in reviews(60, seed=5))


def prepared(task, rows, training=False):
    return task.prepare(READERS[task.facts.reader](as_input("rows", rows), TableOptions(), Wanted(True)), training)


@pytest.mark.parametrize("length", [5, 6, 13, 48])
def test_each_token_is_tagged_in_one_window_with_context_on_both_sides(tokenizer, length):
    windows = make_windows(tokenizer, tf.constant(["", LONG[:300], "good", LONG[:41]]), length)
    rows, places, pieces = windows.row.input_ids.to_list(), windows.places.numpy(), windows.pieces.ids.to_list()
    assert [rows[window][at] for window, at in places] == [x for row in pieces for x in row]
    assert max(map(len, rows)) == length
    margin, own = (length - 2) // 4, places[: len(pieces[1])]
    inner = own[margin : len(own) - margin]
    assert all(margin <= at < len(rows[window]) - 2 - margin for window, at in inner)


def test_a_tagger_learns_from_and_finds_the_entities_all_through_a_long_text(command, tmp_path):
    kinds = dict.fromkeys(every_task.GOOD, "good") | dict.fromkeys(every_task.BAD, "bad")

    def tagged(text):
        return {"tokens": text.split(), "tags": [f"B-{kinds[x]}" if x in kinds else "O" for x in text.split()]}

    # No entity stands in a first window, so a model that read only those would learn none.
    texts = ["the old house " * 8 + " ".join(text for text, _ in reviews(8, seed)) for seed in range(12)]
    flags = MICRO | {"train_steps": 100, "learning_rate": 0.01, "train_batch_size": 16, "max_seq_length": 20}
    spaced = " " + LONG.replace(" the ", "  the\t")
    flags |= {"predict_file": write_jsonl(tmp_path / "new.jsonl", [{"text": "a day"}, {"text": spaced}])}
    flags |= {"train_file": write_jsonl(tmp_path / "a.jsonl", map(tagged, texts)), "model_dir": tmp_path / "run"}
    command("classify", "do_train", "do_predict", predict_format="jsonl", **flags)
    none, listed = (row["entities"] for row in read_jsonl(tmp_path / "run/predictions.jsonl"))
    assert none == []
    assert [(x["text"], x["label"]) for x in listed] == [(x, kinds[x]) for x in LONG.split() if x in kinds]
    assert len(listed) == 60
    assert all(spaced[x["start"] : x["end"]] == x["text"] and 0.3 < x["score"] <= 1 for x in listed)
    found = xlnet_tf.load(tmp_path / "run").predict([spaced])
    assert found["starts"][0].tolist() == [x["start"] for x in listed]
    assert not found["truncated"][0]
    close(found["scores"][0], [x["score"] for x in listed])


def test_the_best_answers_start_with_the_one_that_predict_gives():
    model = Model(every_task.make("question_answering"))
    asked = {"question": ["was good", "the day"], "context": [LONG[:200], LONG[200:260]]}
    best, several = model.predict(**asked), model.best_answers(**asked, n_best_size=3)
    assert [answers[0]["text"] for answers in several] == best["answer"].tolist()
    for answers, context in zip(several, asked["context"], strict=True):
        assert [context[x["start"] : x["end"]] for x in answers] == [x["text"] for x in answers]
        probabilities = [x["probability"] for x in answers]
        assert len(answers) == 3
        assert probabilities == sorted(probabilities, reverse=True)


def test_recall_and_mrr_count_equal_passages_once():
    queries, passages = ["q", "r", "r", "s"], ["a", "b", "c", "a", "x"]  # "x" is only a negative
    axes = dict(zip("abcx", np.eye(4), strict=True))
    vectors = np.array([[4, 3, 2, 1], [3, 4, 1, 2], [3, 4, 1, 2], [2, 1, 3, 4]])
    found = retrieval.search(queries, vectors, passages, np.array([axes[x] for x in passages]))
    assert (found.rank.tolist(), found.wrong_above.tolist(), found.top) == ([1, 1, 4, 3], [0, 0, 2, 2], [*"abbx"])
    expected = {"eval_recall_at_1": 1.5 / 3, "eval_recall_at_10": 1, "eval_mrr": (1 + 1 + 1 / 3) / 3}
    assert retrieval.scores(queries, passages[:4], found.rank) == pytest.approx(expected)


def test_hard_negatives_count_and_copies_of_a_passage_do_not():
    task = every_task.make("contrastive")
    table = {
        "anchor": ["good film", "fine story", "bad day"],
        "positive": ["great", "great", "awful"],
        "negative": [["poor", "dull"], [], ["great"]],
    }
    batch = prepared(task, table, training=True).examples.batch(np.array([0, 1, 2, -1]), 16)
    texts = ["good film", "fine story", "bad day", "great", "awful", "poor", "dull"]
    vectors = dict(zip(texts, Model(task).embed(texts, normalize=True), strict=True))

    def loss(text, partner, *others):
        logits = [vectors[text] @ vectors[x] / task.settings.temperature for x in (partner, *others)]
        return -special.log_softmax(logits)[0]

    expected = loss("good film", "great", "awful", "poor", "dull")
    expected += loss("fine story", "great", "awful", "poor", "dull")
    expected += loss("bad day", "awful", "great", "great", "poor", "dull", "great")
    expected += loss("great", "good film", "bad day") + loss("great", "fine story", "bad day")
    expected += loss("awful", "bad day", "good film", "fine story")
    close(task.loss(batch, {}, None).total, expected / 2, 1e-3)


def test_plain_pairs_are_held_out_and_scored_by_search():
    rows = [{"query": text, "passage": " ".join(text.split()[::-1])} for text, _ in reviews(60)]
    settings = MICRO | {"train_steps": 2, "eval_fraction": 0.3, "keep_best": True, "verbose": False}
    results = xlnet_tf.fine_tune(rows, task_type="contrastive", **settings).results
    assert results["eval_mrr_low"] <= results["eval_mrr"] <= results["eval_mrr_high"]
    assert 0.5 < results["eval_recall_at_1"] <= results["eval_mrr"] <= results["eval_recall_at_10"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_embed_keeps_the_other_columns(command, tmp_path, suffix):
    Model(every_task.make("encoder")).save(tmp_path / "m")
    row, path = {"id": "007", "text": "a fine day", "embedding": "old"}, tmp_path / f"a.{suffix}"
    write_csv(path, [row.values()] * 2, row) if suffix == "csv" else write_jsonl(path, [row] * 2)
    found = json.loads(
        command("embed", "json", "normalize", init_checkpoint=tmp_path / "m", input_file=path).splitlines()[0]
    )
    assert np.linalg.norm(found.pop("embedding")) == pytest.approx(1)
    assert found == {"id": "007", "text": "a fine day", "input_embedding": "old"}


@pytest.mark.slow
def test_an_export_embeds_a_long_text_whole(tmp_path):
    model, texts = Model(every_task.make("pretraining")), [LONG, "a day", LONG[:150]]
    served = tf.saved_model.load(model.export(tmp_path)).signatures["serving_default"]
    found = served(text=tf.constant(texts))
    close(found["embedding"], model.embed(texts))
    close(served(text=tf.constant(texts[1:2]))["embedding"], model.embed(texts[1:2]))
    assert not found["truncated"].numpy().any()
    assert np.abs(model.predict(texts)["embedding"][0] - found["embedding"][0]).max() > 0.01


def test_a_short_file_of_triples_needs_no_flags(tmp_path):
    (path := tmp_path / "a.csv").write_text("anchor,positive,negative\nwho wrote it,She did.,It rained.\n")
    found = READERS["pairs"](str(path), TableOptions(), Wanted(labelled=True)).inputs
    assert found == {"text": ["who wrote it"], "text_pair": ["She did."], "negative": [["It rained."]]}
