"""A score is of rows that the model has never learned from."""

import base64
import hashlib

import numpy as np
import pytest

import xlnet_tf
from tests import every_task
from tests.plans import plan, pretend_to_train
from tests.support import MICRO, prose, reviews, write_csv, write_jsonl
from xlnet_tf import XLNetError
from xlnet_tf.config import TableOptions
from xlnet_tf.data import seen
from xlnet_tf.data.readers.classes import read_classes
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.runs.data import held_out
from xlnet_tf.weights import saving


def records(rows, **options):
    return read_classes(as_input("rows", rows), TableOptions(**options), Wanted(True))


def numbered(start, stop):
    return [(f"the story of day {n}", "ab"[n % 2]) for n in range(start, stop)]


def texts(prepared):
    return set(prepared.records.inputs["text"])


def test_a_hash_ignores_case_spacing_and_unicode_form_and_never_changes():
    same = ["Straße  café ①", "STRASSE cafe\u0301\t1", " strassecafé1"]
    found = seen.hashes(records({"text": [*same, "strasse cafe 1"], "label": ["a", "b", "a", "b"]}))
    assert len(set(found[:3])) == 1
    assert found[3] != found[0]
    assert (
        seen.encode(found[:1])
        == base64.b64encode(hashlib.blake2b("strassecafé1".encode(), digest_size=6).digest()).decode()
    )
    assert seen.decode(seen.encode(found)).tolist() == sorted(set(found))


@pytest.mark.parametrize("route", ["init_checkpoint", "teacher", "baseline"])
def test_only_unseen_rows_are_held_out(route, tmp_path):
    flags = MICRO | {"do_train": True, "do_eval": True, "train_file": write_csv(tmp_path / "a.csv", numbered(0, 200))}
    first = plan(**flags)
    flags |= {route: pretend_to_train(first, tmp_path / "first"), "seed": 5}
    assert texts(plan(**flags).evaluation.data) == texts(first.evaluation.data)

    write_csv(tmp_path / "a.csv", numbered(0, 300)[::-1])
    second = plan(**flags)
    assert len(texts(second.evaluation.data)) == 30
    assert texts(second.evaluation.data).isdisjoint(texts(first.training.rows[0]))

    write_csv(tmp_path / "a.csv", [*(row for row in numbered(0, 200) if row[0] not in texts(first.evaluation.data))])
    with pytest.raises(XLNetError, match="has learned from 180 of its 180 rows, which leaves too few"):
        plan(**flags)


def test_what_was_seen_passes_through_saving_and_pretraining(tmp_path):
    first = plan(**MICRO, do_train=True, train_file=write_csv(tmp_path / "a.csv", numbered(0, 20)))
    model = xlnet_tf.load(pretend_to_train(first, tmp_path / "first"))
    model.save(tmp_path / "copy")
    (tmp_path / "a.txt").write_text(prose(300))
    pretraining = plan("pretrain", init_checkpoint=tmp_path / "copy", input_glob=tmp_path / "a.txt", seq_len=16)
    assert len(pretraining.task.lineage.seen_hashes()) == 20

    rows = numbered(15, 40)
    results = model.evaluate({"text": [text.upper() for text, _ in rows], "label": [label for _, label in rows]})
    is_right = model.predict([text.upper() for text, _ in rows])["label"] == [label for _, label in rows]
    assert results["eval_seen_rows"] == 5
    assert (results["eval_accuracy"], results["eval_unseen_accuracy"]) == (is_right.mean(), is_right[5:].mean())


def test_a_stored_model_does_not_depend_on_the_labels_that_it_held_out(tmp_path):
    flags = MICRO | {"do_train": True, "do_eval": True, "task_type": "regression", "train_file": tmp_path / "a.csv"}
    stored = []
    for targets in ([0, 1, 2], [2, 0, 1]):
        write_csv(tmp_path / "a.csv", [(text, targets[n % 3]) for n, (text, _) in enumerate(numbered(0, 60))])
        stored.append((pretend_to_train(plan(**flags), tmp_path / "model") / "config.json").read_text())
    assert stored[0] == stored[1]


@pytest.mark.parametrize("name", ["classification", "completion"])
def test_the_hub_format_holds_no_hashes_and_its_model_says_so(name, tmp_path):
    path = write_csv(tmp_path / "a.csv", numbered(0, 20))
    first = plan(**MICRO, do_train=True, do_eval=True, train_file=path, task_type=name)
    xlnet_tf.load(pretend_to_train(first, tmp_path / "first")).save(tmp_path / "hub", format="huggingface")
    for hashes in (first.task.lineage.seen_texts, first.task.lineage.held_out.texts):
        assert not any(hashes[:8].encode() in file.read_bytes() for file in (tmp_path / "hub").iterdir())
    child = plan(do_train=True, train_file=path, init_checkpoint=tmp_path / "hub")
    assert xlnet_tf.load(pretend_to_train(child, tmp_path / "child")).evaluate(path)["eval_seen_rows_unknown"]


def test_copies_and_groups_stay_together():
    rows = [{"text": f"Text  {n % 50}".upper() if n < 50 else f"text {n % 50}", "label": n % 2} for n in range(150)]
    training, evaluation = held_out.split(records(rows), TableOptions(), 0.2, 0)
    assert len(evaluation) == 30
    assert set(seen.hashes(training)).isdisjoint(seen.hashes(evaluation))

    rows = {"text": ["a", "b", "c", "c", "d", "e"], "label": list("xyxyxy"), "who": ["7", "7.0", "7", "8", "8", ""]}
    options = {"group_column": "who", "text_column": "text", "label_column": "label"}
    assert held_out.group_numbers(records(rows, **options), TableOptions(**options)).tolist() == [0, 0, 0, 0, 0, 1]


def test_evaluation_texts_are_left_out_of_unlabelled_rows_and_of_patterns(tmp_path):
    saving.save(every_task.make("classification", labels=("a", "b")), tmp_path / "teacher")
    unlabelled = write_csv(tmp_path / "texts.txt", [[text] for text, _ in numbered(30, 60)], ["text"])
    write_csv(tmp_path / "1.csv", numbered(0, 10))
    write_csv(tmp_path / "2.csv", [row[::-1] for row in numbered(10, 20)], ("label", "text"))
    flags = {"train_file": tmp_path / "*.csv", "eval_file": write_csv(tmp_path / "3.csv", numbered(20, 40))}
    made = plan(**MICRO, **flags, do_train=True, do_eval=True, teacher=tmp_path / "teacher", unlabelled_file=unlabelled)
    labelled, others = (rows.records for rows in made.training.rows)
    assert list(zip(labelled.inputs["text"], labelled.labels, strict=True)) == numbered(0, 20)
    assert labelled.table.lines[10] == f"2 of {tmp_path / '2.csv'}"
    assert others.inputs["text"] == [text for text, _ in numbered(40, 60)]

    for name in "ab":
        (tmp_path / f"{name}.md").write_text(prose(200, seed=ord(name)))
    flags = MICRO | {"seq_len": 16, "eval_glob": tmp_path / "b.md"}
    both, alone = (plan("pretrain", **flags, input_glob=tmp_path / x).training.batches for x in ("*.md", "a.md"))
    assert both.identity() == alone.identity()


def test_a_resumed_run_keeps_its_split(own_run, command):
    assert "Holding out 20 of the 200" in command("classify", **own_run)
    assert "began with another --eval_fraction" in command("classify", **own_run, eval_fraction=0.3, fails=True)


def test_a_list_of_files_is_one_training_set(tmp_path):
    paths = [write_csv(tmp_path / f"part, {n}.csv", reviews(6, seed=n)) for n in range(2)]
    assert len(plan(**MICRO, do_train=True, train_file=paths).training.rows[0].records) == 12
    assert np.isfinite(xlnet_tf.fine_tune(paths, **MICRO, train_steps=1, verbose=False).history[0]["loss"])


def test_a_pattern_leaves_out_the_evaluation_file_though_this_run_does_not_read_it(tmp_path):
    write_csv(tmp_path / "train.csv", reviews(12))
    dev = write_csv(tmp_path / "dev.csv", reviews(6, seed=1))
    made = plan(**MICRO, do_train=True, train_file=str(tmp_path / "*.csv"), eval_file=dev)
    assert len(made.training.rows[0].records) == 12


def test_the_turns_of_a_chat_stay_on_one_side(tmp_path):
    def chat(n):
        said = [("user", f"day {n}"), ("assistant", f"film {n}"), ("user", "and"), ("assistant", f"story {n}")]
        return {"messages": [{"role": who, "content": text} for who, text in said]}

    path = write_jsonl(tmp_path / "a.jsonl", map(chat, range(20)))
    held = plan(**MICRO, do_train=True, do_eval=True, eval_fraction=0.3, train_file=path).evaluation.data.records
    assert len(held) == 12
    assert len({reply.split()[1] for reply in held.labels}) == 6
