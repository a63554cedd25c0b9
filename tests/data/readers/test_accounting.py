"""Every column and row of a file is used or named, and a refusal's advice works."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from tests import every_task
from tests.plans import plan
from tests.support import FIXTURES, MICRO, read_jsonl, reviews, write_csv, write_jsonl
from xlnet_tf import Model
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import forms
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import read_in_parts, read_table
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.data.readers.squad import read_questions
from xlnet_tf.serving import padded_rows
from xlnet_tf.weights import saving

CASES = FIXTURES / "cases"
ROWS = reviews(8)
CSV = "text,label\n" + "".join(f"{text},{label}\n" for text, label in ROWS)


@pytest.mark.parametrize(
    ("name", "flags", "task", "count", "last", "label"),
    [
        ("multi_hot.csv", {}, "multi_label", 20, None, ["0", "2"]),
        ("multi_hot.csv", {"label_names": "late,dear,broken"}, "multi_label", 20, None, ["late", "broken"]),
        ("word_per_row.csv", {}, "tagging", 3, "Tom Vale sleeps", ["B-PER", "I-PER", "O"]),
        ("instruction.json", {"task_type": "completion"}, "completion", 6, "Name a metal.", "Tin."),
        ("two_texts.tsv", {"task_type": "regression"}, "regression", 6, "A man carries a toaster. ‖ Nobody", "0.4"),
        ("choices_no_task.jsonl", {}, "multiple_choice", 6, " ‖ What gives water? ‖ a toaster a fan a tap", 2),
        ("header_is_a_label.tsv", {"label_column": 2}, "classification", 9, "I have mended the toaster", "news"),
        ("header_is_a_label.tsv", {"label_column": "spam"}, "classification", 9, "I have mended the toaster", "ok"),
        ("pairs_as_lists.json", {}, "classification", 6, "switch the toaster off", "off"),
        ("splits_in_one.json", {"sheet": "test"}, "classification", 4, "switch the lamp off", "off"),
        ("rasa_nested.json", {}, "classification", 2, "how much is a pass", "price"),
        ("nested_choices.jsonl", {}, "multiple_choice", 3, " ‖ What plays music? ‖ a kettle a lamp a radio", 2),
        ("chat.jsonl", {}, "completion", 5, "Where is the blender?", "On the shelf."),
        (
            "numbered_words.tsv",
            {"task_type": "tagging", "text_column": 2, "label_column": 3},
            "tagging",
            2,
            "Tom lacht",
            ["B-PER", "O"],
        ),
        ("single_quotes.csv", {}, "classification", 6, "Der Wind dreht auf Nord.", "Wetter"),
        ("some_labels_empty.csv", {}, "classification", 10, "The blender is poor.", "bad"),
    ],
)
def test_files_as_people_keep_them(read, name, flags, task, count, last, label):
    found, records, output = read(CASES / name, **flags)
    assert found, output
    assert (found.name, len(records), records.labels[-1]) == (task, count, label)
    assert records.text(count - 1).startswith(last or "")
    if name == "instruction.json":
        assert records.inputs["text"][1] == "Give the plural.\n\ngoose"
    if name == "single_quotes.csv":
        assert records.inputs["text"][1:3] == [
            'Morgen regnet es; danach wird es "mild".',
            '"Wir waren besser", sagt der Trainer.',
        ]
    if name == "multi_hot.csv":
        assert [sum(x in row for row in records.labels) for x in found.settings.labels] == [10, 5, 10]


def advised(message):
    """Each set of flags that a message says to pass."""
    sets = re.findall(r"(?:pass|as in) ((?:--\w+(?:=[^\s]*[^\s.])? ?)+)", message.splitlines()[-1])
    return [dict(flag[2:].partition("=")[::2] for flag in shlex.split(flags)) for flags in sets]


WITH_CONTEXT = [{"question": text, "tweet": f"{text} day", "label": label} for text, label in ROWS]
WITH_OPTIONS = [
    {"text": text, "option_a": "a day", "option_b": "a film", "label": "AB"[n % 2]} for n, (text, _) in enumerate(ROWS)
]


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        (CASES / "splits_in_one.json", ["turn on the kettle"]),
        (CASES / "label_first.label", ["Where is the kettle ?"]),
        (CASES / "at_separated.txt", ["Sales of the kettle rose by 4 % ."]),
        (WITH_CONTEXT, ["{0} day ‖ {0}", "{0}\n\n{0} day", "{0} day"]),
        (WITH_OPTIONS, ["{0} ‖  ‖ a day a film", "{0}"]),
    ],
    ids=range(5),
)
def test_each_reading_that_a_refusal_offers_works(read, source, inputs):
    refused = read(source)
    assert refused.task is None
    readings = [read(source, **flags) for flags in advised(refused.output)]
    assert [x.records.text(0) if x.task else x.output for x in readings] == [x.format(ROWS[0][0]) for x in inputs]


@pytest.mark.parametrize(
    ("source", "name", "flags", "message"),
    [
        (CASES / "table.arff", "", {}, "is Weka's ARFF. Save its rows as CSV"),
        (CASES / "only_labels.csv", "", {}, "has no column of texts"),
        (
            [{"text": text, "labels": ["all", label]} for text, label in ROWS],
            "a.jsonl",
            {},
            "every row has the label 'all'",
        ),
        ("word,tag\n" + "Oslo,B-LOC\nday,O\n" * 4, "a.csv", {}, "every sentence is one word"),
        ([{"prompt": "a day" * (n % 2), "completion": "good"} for n in range(8)], "a.jsonl", {}, "4 of the 8 prompts"),
        (CSV, "a.csv", {"header": False, "text_column": 1}, "line 1 is a header"),
        ("1 Mira B-PER\n2 lacht O\n\n" * 5, "a.conll", {}, "only numbers where the texts should be"),
        ("sentence_id,word,tag\n1,New York,B-LOC\n1,day,\n2,a,O\n2,b,O\n", "a.csv", {}, "line 2: a word of this"),
        (
            [{"chat": [{"role": x, "content": "a"} for x in ("user", "cook")]}] * 2,
            "a.jsonl",
            {},
            "each turn needs a text",
        ),
    ],
    ids=range(9),
)
def test_a_reading_that_cannot_be_meant_is_stopped(read, source, name, flags, message):
    task, _, output = read(source, name, **flags)
    assert task is None
    assert message in output.splitlines()[-1]


def test_ids_dates_titles_and_notes_are_only_listed_and_nested_columns_are_found(read):
    rows = [
        {"id": n, "title": f"the old day {n}", "notes": "we saw it", "review": {"body": text, "label": label}}
        for n, (text, label) in enumerate(ROWS)
    ]
    _, records, output = read(rows)
    assert list(zip(records.inputs["text"], records.labels, strict=True)) == ROWS
    assert "text: review.body, label: review.label; left out: id, title, notes." in output
    joined = read(rows, text_column="title,review.body")
    assert joined.records.inputs["text"][1] == f"the old day 1\n\n{ROWS[1][0]}"
    assert Model(every_task.make("classification")).predict(rows)["label"].shape == (8,)


@pytest.mark.parametrize(
    ("name", "content", "skipped"),
    [
        (
            "a.csv",
            f"```csv\n{CSV}```\n",
            "1 row above the header, first at line 1; 1 row of Markdown, first at line 11",
        ),
        ("a.csv", f"{CSV}checked in May\n", "1 row of a title or a closing note, first at line 10"),
        ("a.csv", f"{CSV},\nchecked in May,\n", "1 row of a title or a closing note, first at line 11"),
        ("a.csv", CSV.replace("text,label", "My reviews"), "1 row of a title or a closing note, first at line 1"),
        ("a.csv", f"{CSV}a day,\n{CSV[:11]}", "1 row like the header, first at line 11; 1 row with nothing in label"),
        ("a.txt", "```json\n" + json.dumps([{"text": x, "label": y} for x, y in ROWS]) + "\n```\n", ""),
        ("a.json", json.dumps({"columns": ["text", "label"], "index": [], "data": ROWS}), ""),
        ("a.json", json.dumps({n: {"text": x, "label": y} for n, (x, y) in enumerate(ROWS)}), ""),
        ("a.json", json.dumps([["text", "label"], *ROWS]), ""),
    ],
    ids=range(9),
)
def test_what_is_no_row_is_counted_and_never_trained_on(read, name, content, skipped):
    _, records, output = read(content, name)
    assert list(zip(records.inputs["text"], records.labels, strict=True)) == ROWS, output
    assert skipped in output
    if name == "a.csv":
        assert len(records) + sum(x.rows for x in records.table.skipped) + ("text," in content) == content.count("\n")


def test_a_sentence_id_may_stand_on_its_first_word_only(read):
    content = (
        "Sentence #\tWord\tPOS\tTag\nSentence: 1\tMira\tNNP\tB-per\n\tsings\tVBZ\tO\nSentence: 2\tOslo\tNNP\tB-geo\n"
    )
    assert read(content, "a.tsv").records.inputs["words"] == [["Mira", "sings"], ["Oslo"]]


def test_each_reply_of_a_chat_is_a_completion_under_any_keys(read):
    said = [("system", "Be good."), ("human", "a day"), ("gpt", "a film"), ("human", "and then"), ("gpt", "a story")]
    records = read([{"id": 1, "conversations": [{"from": who, "value": text} for who, text in said]}] * 2).records
    assert records.labels == ["a film", "a story"] * 2
    assert records.inputs["text"][1] == "Be good.\n\na day\n\na film\n\nand then"


def test_a_chat_may_be_spread_over_columns(read):
    row = {"system": "Be good.", "prompt": [{"role": "user", "content": "a day"}]}
    row["completion"] = [{"role": "assistant", "content": "a film"}]
    records = read([row] * 2).records
    assert (records.inputs["text"][0], records.labels[0]) == ("Be good.\n\na day", "a film")


def test_all_that_stands_before_a_question_with_options_is_its_context(read):
    row = {"instruction": "Choose.", "input": "a day", "question": "which", "choices": ["a", "b"], "answer": "B"}
    assert read([row] * 2).records.inputs["context"][0] == "Choose.\n\na day"


def test_numbered_notes_beside_a_plain_text_are_no_pair(read):
    rows = [{"review": text, "note1": "we saw it", "note2": "in the day", "label": label} for text, label in ROWS]
    assert read(rows).records.columns == {"text": "review", "label": "label"}


def test_a_blank_among_vectors_is_a_row_that_is_not_labelled_yet(read):
    _, records, output = read((CASES / "multi_hot.csv").read_text() + "Not yet.,\n", "a.csv")
    assert (len(records), records.labels[-1]) == (20, ["0", "2"])
    assert "skipped 1 row with nothing in" in output


def test_pairs_without_scores_have_their_weights(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("a day", "a film", 3), ("good", "bad", 1)], ("anchor", "positive", "w"))
    made = plan(**MICRO, do_train=True, train_file=path, task_type="contrastive", weight_column="w", train_batch_size=2)
    assert made.training.rows[0].examples.fields["row_weight"].tolist() == [1.5, 0.5]


def test_a_word_a_row_is_tagged_in_its_sentence(command, tmp_path):
    saving.save(every_task.make("tagging", config={"n_layer": 1}), tmp_path / "model")
    sentences = [text.split() for text, _ in ROWS]
    by_word = [(n, word) for n, words in enumerate(sentences) for word in words]

    def predicted(rows, header):
        flags = {"predict_file": write_csv(tmp_path / "a.csv", rows, header), "predict_dir": tmp_path / "out"}
        command("classify", "do_predict", init_checkpoint=tmp_path / "model", predict_format="jsonl", **flags)
        return read_jsonl(tmp_path / "out/predictions.jsonl")

    expected = [tag for row in predicted([[text] for text, _ in ROWS], ["text"]) for tag in row["prediction"].split()]
    found = predicted(by_word, ("sentence_id", "word"))
    assert [(int(row["sentence_id"]), row["word"]) for row in found] == by_word
    assert [row["prediction"] for row in found] == expected


def test_questions_with_a_line_that_is_none(capfd):
    assert [x.id for x in read_questions(str(CASES / "qa_stray_line.csv"))] == ["q0", "q1"]
    assert "skipped 1 row of a title or a closing note, first at line 4" in capfd.readouterr().err
    assert [x.answers for x in read_questions(str(CASES / "header_line.jsonl"))] == [["The baker"]]


TEXTS = ["a good day", "", 'the "old",\nfilm', "", "", "bad"] * 40


@pytest.mark.parametrize("name", ["a.csv", "one.csv", "a.txt", "a.jsonl", "windows.csv"])
def test_a_file_in_parts_has_the_rows_that_it_has_whole(name, tmp_path, monkeypatch):
    path = tmp_path / name
    texts = [text.replace("\n", " ") for text in TEXTS] if name == "a.txt" else TEXTS
    if name.endswith("csv"):
        rows = [[n, text] for n, text in enumerate(texts)] if name == "a.csv" else zip(texts)
        write_csv(path, rows, ("id", "text") if name == "a.csv" else ["text"])
        if name == "windows.csv":  # Python's csv module, on a file opened without newline=""
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\r\r\n"))
    elif name == "a.jsonl":
        write_jsonl(path, [{"id": n, "review": {"text": text}} for n, text in enumerate(texts)])
    else:
        path.write_text("\n".join(texts) + "\n")
    whole = read_table(str(path), TableOptions(), labelled=False)
    assert read_records(whole, TableOptions(), Wanted(False)).inputs["text"] == texts
    monkeypatch.setattr(forms, "PART_CHARACTERS", 500)
    tables = list(read_in_parts(str(path), TableOptions(), (), tagged=False))
    assert len(tables) > 5
    assert [row for table in tables for row in table.rows] == whole.rows
    assert [line for table in tables for line in table.lines] == whole.lines


@pytest.mark.parametrize(
    ("name", "first", "last", "encoding"),
    [
        (
            "a.csv",
            "text,id\n" + "The parcel came a day early and nothing was broken,1\n" * 25_000,
            "I don’t know why it failed,2\n",
            "cp1252",
        ),
        ("a.tsv", "text\tid\n" + '"a day"\t1\n' * 300, '"a bare quote\t2\n', "utf-8"),
        ("a.csv", "text,id\n" + "a day,1\n" * 300, '"two\nlines, quoted",2\n', "utf-8"),
        ("a.jsonl", '{"text": "a day"}\n' * 300, '{"text": "a film", "note": "new"}\n', "utf-8"),
    ],
    ids=["accent", "bare quote", "quoted field", "new key"],
)
def test_what_first_appears_in_a_late_part_is_read_as_in_the_whole(name, first, last, encoding, tmp_path, monkeypatch):
    (path := tmp_path / name).write_text(first + last, encoding)
    whole = read_table(str(path), TableOptions(), labelled=False)
    monkeypatch.setattr(forms, "PART_CHARACTERS", len(first) // 4)
    tables = list(read_in_parts(str(path), TableOptions()))
    assert len(tables) > 3
    assert [row for table in tables for row in table.rows] == whole.rows
    assert whole.rows[-1][0] in last


def test_later_questions_may_have_more_options_in_parquet(command, tmp_path, monkeypatch):
    monkeypatch.setattr(forms, "PART_CHARACTERS", 300)
    saving.save(every_task.make("multiple_choice", config={"n_layer": 1}), tmp_path / "model")
    rows = [{"question": "a day", "options": ["good", "bad", "old"][: 2 + (n > 4)]} for n in range(8)]
    flags = {"predict_file": write_jsonl(tmp_path / "a.jsonl", rows), "predict_dir": tmp_path / "out"}
    command("classify", "do_predict", init_checkpoint=tmp_path / "model", predict_format="parquet", **flags)
    found = pd.read_parquet(tmp_path / "out/predictions.parquet").filter(like="probability_")
    assert found.shape == (8, 3)
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)


def test_predictions_line_up_with_their_input(command, tmp_path, monkeypatch):
    monkeypatch.setattr(forms, "PART_CHARACTERS", 6000)
    saving.save(task := every_task.make("classification", config={"n_layer": 1}), tmp_path / "model")
    path = write_csv(tmp_path / "a.csv", [[text, text] for text in TEXTS], ("note", "text"))
    flags = {"predict_file": path, "predict_dir": tmp_path, "predict_format": "jsonl"}
    assert "Wrote 240 predictions" in command("classify", "do_predict", init_checkpoint=tmp_path / "model", **flags)
    written = list(map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines()))
    assert [row["text"] for row in written] == TEXTS
    assert [row["prediction"] for row in written] == Model(task).predict(TEXTS)["label"].tolist()


@pytest.mark.parametrize("values", [np.arange(1, 7), np.array(list("abcdef"), object)])
def test_padded_rows_are_indexed_like_their_array(values):
    counts = np.array([2, 0, 4])
    rows = padded_rows.PaddedRows(values, counts)
    array = np.full((3, 4), "" if values.dtype == object else 0, values.dtype)
    array[np.arange(4) < counts[:, None]] = values
    for index in (0, -1, (2, 1), (0, 3), np.s_[1:], np.s_[0, :2], np.s_[:, 0], np.s_[[2, 0]]):
        np.testing.assert_array_equal(rows[index], array[index])
    assert rows.tolist() == array.tolist()
    assert (rows == array).all()
    assert isinstance(padded_rows.padded_rows(np.ones(3000), np.array([3000] + [0] * 999)), padded_rows.PaddedRows)
