"""Data in the forms that people keep it. Each is read as the command reads it, with no flag unless one is named."""

import collections
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

import xlnet_tf
from tests import every_task, support
from tests.support import FIXTURES, MICRO
from xlnet_tf import XLNetError
from xlnet_tf.config import TableOptions, TextOptions
from xlnet_tf.data.readers import cells, prose
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.data.readers.squad import read_questions
from xlnet_tf.tasks.base import rebuilt
from xlnet_tf.tasks.tagging import entities
from xlnet_tf.weights import huggingface

CASES = FIXTURES / "cases"
TOPICS = {"food": 4, "travel": 4}
TEXT = "Ann left Oslo 🙂 for Rome."


def found_entities(records):
    """Read back from the tags, as the model learns them."""
    found = []
    for text, starts, tags in zip(records.inputs["text"], records.extras["starts"], records.labels, strict=True):
        ends = [*starts, len(text)]
        spans = sorted(entities.spans(tags), key=lambda span: span[1])
        found.append([(text[ends[first] : ends[last + 1]].strip(), kind) for kind, first, last in spans])
    return found


@pytest.mark.parametrize(
    ("name", "counts", "says"),
    [
        ("doccano_single_label.jsonl", TOPICS, "The first examples, as the model gets them"),
        ("labelstudio_full.json", TOPICS, "Label Studio"),
        ("fasttext.txt", TOPICS, "Labels: food 4, travel 4."),
        ("table.parquet", TOPICS, "Parquet"),
        ("nli_dash.jsonl", {"entailment": 3, "contradiction": 3, "neutral": 3}, "skipped 3 rows with no gold label"),
        ("signs.csv", {"+": 2, "-": 2}, "4 rows"),
        ("folders/train", {"neg": 3, "pos": 3}, "skipped 2 rows with no gold label (unsup;"),
        ("sms_latin1.csv", {"ham": 4, "spam": 5}, "1 row with stray cells"),
        ("big5.csv", {"好評": 2, "差評": 2}, "BIG5"),
        ("several_labels.tsv", {"0": 2, "1": 2, "2": 1, "0,1": 1, "0,2": 1, "1,2": 1}, "pass --task_type=multi_label"),
    ],
)
def test_classes(read, name, counts, says):
    task, records, output = read(CASES / name)
    assert (task.name, collections.Counter(records.labels)) == ("classification", counts), output
    assert says in output
    if counts == TOPICS:
        assert records.inputs["text"][1] == "The train leaves from the far platform."
    if name == "sms_latin1.csv":
        assert (records.columns, records.inputs["text"][-1]) == ({"text": "v2", "label": "v1"}, "Tickets cost £5 today")


@pytest.mark.parametrize(
    ("name", "first", "kinds"),
    [
        ("doccano_spans.jsonl", ("Pebble Quay", "PLACE"), {"PLACE", "ORG"}),
        ("cluener.json", ("青石码头", "address"), {"address", "company"}),
    ],
)
def test_spans(read, name, first, kinds):
    task, records, output = read(CASES / name)
    found = found_entities(records)
    assert (task.name, len(found), found[0], {row[0][1] for row in found}) == ("tagging", 6, [first], kinds)
    assert "so the task is tagging" in output
    assert f"{first[0]} = {first[1]}" in output


def label_studio(*results, **more):
    return {"id": 1, "data": {"text": TEXT, "label": "imported"}, "annotations": [{"result": list(results)} | more]}


ROME = {"start": 21, "end": 25, "text": "Rome", "labels": ["LOC"]}  # counted in UTF-16
SPAN_ROWS = {
    "doccano": {
        "text": TEXT,
        "entities": [{"id": 1, "start_offset": 20, "end_offset": 24, "label": "LOC"}],
        "relations": [],
    },
    "label studio": label_studio({"from_name": "ner", "value": ROME}, {"type": "relation"}),
    "label studio min": {"text": TEXT, "id": 1, "ner": [ROME], "annotator": 1, "annotation_id": 4, "lead_time": 2.5},
    "prodigy": {
        "text": TEXT,
        "tokens": [{"text": "Ann"}],
        "spans": [{"start": 20, "end": 24, "label": "LOC"}],
        "answer": "accept",
    },
    "spacy": [TEXT, {"entities": [[19, 24, "LOC"]]}],
}


@pytest.mark.parametrize("tool", SPAN_ROWS)
def test_each_tools_spans(read, tool):
    assert found_entities(read([SPAN_ROWS[tool]] * 2).records) == [[("Rome", "LOC")]] * 2


def test_spans_that_cannot_be_learned_are_counted(read):
    spans = [[9, 13, "LOC"], [9, 11, "ORG"], [20, 99, "LOC"], [5, 8, "ACT"]]
    _, records, output = read([{"text": TEXT, "label": spans}, {"text": "the film", "label": [[4, 6, "X"]]}])
    assert found_entities(records) == [[("eft", "ACT"), ("Oslo", "LOC")], [("fi", "X")]]
    assert (
        "1 span overlapping a longer one, so not learned, and counted as missed. The first: line 1, ORG 9:11" in output
    )
    assert "1 span outside the text" in output
    assert "that cut a piece of the vocabulary" in output


def test_a_model_trained_on_spans_finds_them_in_raw_text():
    def row(text):
        word, text = every_task.deciding_word(text), f"{text}."
        at = text.index(word)
        return {"text": text, "label": [[at, at + len(word), "mood"]]}

    rows = [row(text) for text, _ in support.reviews(100)]
    settings = {"train_steps": 100, "learning_rate": 0.005, "train_batch_size": 16, "init_std": 0.15, "verbose": False}
    model = xlnet_tf.fine_tune(rows, rows, **MICRO, **settings)
    assert model.results["eval_f1"] > 0.95
    found = model.predict(rows[:3]).to_pandas()
    assert [[*a, *b, *c] for a, b, c in zip(found.starts, found.ends, found.labels, strict=True)] == [
        x["label"][0] for x in rows[:3]
    ]


@pytest.mark.parametrize(
    ("source", "flags", "sentences", "tags"),
    [
        (CASES / "conll2003.txt", {}, 2, ("B-LOC", "B-ORG", "I-LOC", "I-ORG", "O")),
        (CASES / "pandas_lists.csv", {}, 6, ("B-LOC", "B-ORG", "I-LOC", "I-ORG", "O")),
        (
            CASES / "hf_integer_tags.jsonl",
            {"label_names": "O,B-ORG,I-ORG,B-LOC,I-LOC"},
            6,
            ("O", "B-ORG", "I-ORG", "B-LOC", "I-LOC"),
        ),
        (
            "青 B-LOC\n石 E-LOC\n在 O\n\n湖 S-LOC\n",
            {"name": "train.char"},
            2,
            ("B-LOC", "E-LOC", "I-LOC", "O", "S-LOC"),
        ),
        ("words,tags\n\"['a' \"\"n't\"\"]\",['B-x' 'O']\n", {"name": "a.csv"}, 1, ("B-x", "I-x", "O")),
    ],
    ids=range(5),
)
def test_tags(read, source, flags, sentences, tags):
    task, records, output = read(source, **flags)
    assert (task.name, len(records), task.settings.labels) == ("tagging", sentences, tags), output
    assert not any("[" in word for words in records.inputs["words"] for word in words)


def test_integer_labels_get_their_names(read, tmp_path):
    assert "as in --label_names=O,B-PER,I-PER" in read(CASES / "hf_integer_tags.jsonl").output
    assert "the label 3 has no name" in read(CASES / "hf_integer_tags.jsonl", label_names="O,B-x").output
    features = {"label": {"names": ["pos", "neg"], "_type": "ClassLabel"}}
    table = pyarrow.table({"text": ["a b", "c d", "e f"], "label": [1, 0, -1]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    task, records, _ = read(tmp_path / "a.parquet")
    assert (task.settings.labels, records.labels, list(task.lineage.reading.label_names)) == (
        ("pos", "neg"),
        ["neg", "pos"],
        ["pos", "neg"],
    )
    assert (
        xlnet_tf.Model(rebuilt(task)).evaluate({"text": ["a", "a", "a"], "label": [0, 1, -1]})["eval_accuracy"] == 0.5
    )


@pytest.mark.parametrize("tags", [("0", "1"), ("O", "CITY")])
def test_a_tagger_that_marks_nothing_scores_nothing(tags):
    task = every_task.make("tagging", labels=tags)
    task.linear.bias.assign([100.0, 0.0])
    rows = {"tokens": [["a", "good", "day", "film"]] * 4, "tags": [[tags[n == 2] for n in range(4)]] * 4}
    results = xlnet_tf.Model(task).evaluate(rows)
    assert (results["eval_f1"], results["eval_accuracy"]) == (0, 0.75)


def test_parquet_without_pyarrow_names_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "`parquet` extra" in read(CASES / "table.parquet").output


@pytest.mark.parametrize(
    ("labels", "flags", "kept"),
    [
        (["-1", "0", "1"], {}, 3),
        (["-2", "-1", "0", "1", "2"], {}, 5),
        (["-", "0", "+"], {}, 3),
        (["-1", "0", "1", "2"], {}, 3),
        (["-1", "0", "1", "2"], {"skip_labels": "none"}, 4),
        (["-1", "0", "1"], {"skip_labels": "-1"}, 2),
    ],
)
def test_a_mark_for_no_label_or_a_class(read, labels, flags, kept):
    assert len(read([{"text": "a day", "label": label} for label in labels], **flags).task.settings.labels) == kept


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("__label__a __label__b good day\n__label__b bad day\n", "a.txt"),
        ("good day __label__a __label__b\nbad day __label__b\n", "a.train"),
        ([{"text": "good day", "labels": ["a", "b"]}, {"text": "bad day", "labels": ["b"]}], "a.jsonl"),
        ("text,labels\ngood day,\"['a', 'b']\"\nbad day,['b']\n", "a.csv"),
        (
            [
                {"text": x, "topic": y, "id": 1, "annotator": 1, "annotation_id": 1}
                for x, y in [("good day", {"choices": ["a", "b"]}), ("bad day", "b")]
            ],
            "a.json",
        ),
    ],
    ids=range(5),
)
def test_lists_of_labels(read, source, name):
    task, records, _ = read(source, name)
    assert (task.name, records.inputs["text"], records.labels) == (
        "multi_label",
        ["good day", "bad day"],
        [["a", "b"], ["b"]],
    )
    assert "the label is a list" in read(source, name, task_type="classification").output


def test_rows_that_were_not_annotated_are_counted(read):
    rows = [label_studio({"from_name": "t", "value": {"choices": [x]}}) for x in "ab"] + [
        label_studio(was_cancelled=True)
    ]
    _, records, output = read(json.dumps(rows), "a.json")
    assert records.labels == ["a", "b"]
    assert "Warning" in output and "skipped 1 row with no accepted annotation" in output


@pytest.mark.parametrize(
    ("source", "stops", "message"),
    [
        (CASES / "folders", True, f"such as {CASES}/folders/train"),
        ([{"text": ["a day", ["b"]], "label": "a"}], True, 'line 1: text is a list, ["a day", ["b"]]'),
        ([{"text": "a day", "label": [{"kind": "a"}]}], True, "line 1: label is a list"),
        ([{"text": "a day", "label": f"row {n}"} for n in range(9)], False, "9 different labels in 9 rows"),
        ([{"text": "['a', 'day']", "label": x} for x in "ab"], False, "look like data, not prose"),
        (
            [{"a": "b c", "d": "e f", "g": "h i"}] * 2,
            True,
            "--text_column (a or d or g). Which column holds the label?",
        ),
    ],
    ids=range(6),
)
def test_the_guard_for_other_forms(read, source, stops, message):
    task, _, output = read(source)
    assert (task is None) == stops
    assert message in output


def test_a_text_a_line_has_no_title_rows(tmp_path):
    assert len(read_records(str(CASES / "no_header.txt"), TableOptions(), Wanted(False))) == 5
    (tmp_path / "a.txt").write_text("Good\n\nBad\n")
    assert read_records(str(tmp_path / "a.txt"), TableOptions(), Wanted(False)).inputs["text"] == ["Good", "", "Bad"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "この映画はとても面白かったです。また見たいと思います。"),
        ("iso2022_jp", "この映画はとても面白かったです。"),
        ("utf-16", "上海不错，不过上网很慢"),
        ("ascii", "\x1b[31mred\x1b[0m"),
        ("euc_kr", "이 영화는 정말 재미있었습니다. 다시 보고 싶어요."),
        ("cp1251", "Этот фильм был очень интересным, и я хочу посмотреть его снова."),
    ],
)
def test_other_encodings(tmp_path, encoding, text):
    (tmp_path / "a.csv").write_text(f'text,label\n"{text}",a\n"{text}",b\n', encoding)
    assert read_records(str(tmp_path / "a.csv"), TableOptions(), Wanted(True)).inputs["text"] == [text] * 2


def test_questions_in_a_table_or_as_cmrc_first_had_them(tmp_path):
    [found] = read_questions(str(CASES / "cmrc_original.json"))
    assert (found.id, found.context[slice(*found.span)]) == ("C_1_Q_0", "青石码头")
    rows = pd.DataFrame({"Question": ["Which?"] * 2, "Context": ["a day, a day", "a film"]})
    nested = [
        {"text": np.array(x, object), "answer_start": np.array(y, np.int32)} for x, y in ((["day"], [9]), ([], []))
    ]
    for frame, span in (
        (rows.assign(answer=["day", None], answer_start=[9, None]), (9, 12)),
        (rows.assign(answer=["day,", ""]), (2, 6)),
        (rows.assign(answers=nested), (9, 12)),
    ):
        frame.to_csv(tmp_path / "a.csv")
        first, second = read_questions(str(tmp_path / "a.csv"))
        assert (first.span, second.answers) == (span, [])
    (tmp_path / "a.csv").write_text("id,answer\n1,day\n")
    with pytest.raises(XLNetError, match="no column of questions or of contexts"):
        read_questions(str(tmp_path / "a.csv"))


def documents(path, **options):
    return "\n".join(prose.all_sentences(prose.find_files(str(path)), TextOptions(**options))).strip().split("\n\n")


def test_a_corpus_keeps_its_documents_apart(tmp_path):
    wiki = documents(CASES / "wiki_doc")
    assert (len(wiki), wiki[0].split("\n")[:2], "<" in "".join(wiki)) == (
        3,
        ["Pond", "A pond is a small body of still water."],
        False,
    )
    expected = list(pd.read_csv(CASES / "corpus.csv").text)
    support.write_jsonl(tmp_path / "wiki_00", [{"id": "1", "title": "É", "text": text} for text in expected])
    for path in (CASES / "corpus.csv", CASES / "table.parquet", tmp_path / "wiki_00"):
        assert documents(path) == expected
    assert len(documents(CASES / "documents.json")) == 3
    assert documents(CASES / "corpus.csv", text_column="label")[:2] == ["food", "travel"]


def test_two_stars_find_files_at_any_depth(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    for name in ("one.txt", "a/two.txt", "a/b/three.txt"):
        (tmp_path / name).write_text("A day.")
    assert len(documents(tmp_path / "**/*.txt")) == 3


def test_old_and_odd_hub_folders(tmp_path):
    assert huggingface.read_config(str(CASES / "old_config.json"))[0].n_token == 32000
    xlnet_tf.Model(every_task.make("encoder", config={"n_layer": 1})).save(tmp_path / "hub", "huggingface")
    shutil.move(tmp_path / "hub/config.json", tmp_path / "hub/xlnet_config.json")
    (tmp_path / "hub/added_tokens.json").write_text('{"<sep>": 4}')
    assert xlnet_tf.load(tmp_path / "hub").config.n_layer == 1
    (tmp_path / "hub/added_tokens.json").write_text('{"[URL]": 200}')
    with pytest.raises(XLNetError, match=r"added tokens.*\[URL\]"):
        xlnet_tf.load(tmp_path / "hub")


@pytest.mark.parametrize("cell", [" ['a', 'b'] ", "['a',\xa0'b']", '["a", "b"]\n'])
def test_a_list_in_a_cell_may_have_odd_spaces(cell):
    assert cells.parsed(cell) == ["a", "b"]


def test_tags_alone_do_not_pass_for_words():
    with pytest.raises(XLNetError, match="has no column of texts"):
        xlnet_tf.fine_tune({"tags": [["O", "B-LOC"]]}, task_type="tagging", **MICRO)
