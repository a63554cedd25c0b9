import itertools
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import every_task, support
from tests.support import REFERENCES, close, reference_case, reference_source, right_padded
from xlnet_tf import XLNetError
from xlnet_tf.api.evaluating import local_evaluator
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.choices import read_choices
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tags import read_tagged
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.base import flatten_groups
from xlnet_tf.tasks.registry import TASKS
from xlnet_tf.tasks.tagging import entities, viterbi
from xlnet_tf.tasks.tagging.task import Tagging
from xlnet_tf.weights import saving


def read(reader, tmp_path, name, content, **options):
    (tmp_path / name).write_text(content)
    return reader(str(tmp_path / name), TableOptions(**options), Wanted(True))


@pytest.mark.parametrize("name", REFERENCES)
def test_the_2019_choice_head(name):
    task, case = registry.restore(reference_source(name, "race")), reference_case(name, "choice")
    batch = right_padded(case) | {"label": case["labels"], "option_count": np.array([4, 4], np.int32)}
    batch = tf.nest.map_structure(tf.constant, batch)
    close(tf.reshape(task.outputs(flatten_groups(batch))["logits"], [2, 4]), case["logits"])
    close(task.loss(batch, {}, None).total / 2, case["loss"])


def test_each_option_is_read_alone(tmp_path, tokenizer):
    content = "passage,question,B,A,C,answer\nthe day,it was _ and _,bad,good,old,b\nthe film,it was,long,new,,A\n"
    records = read(read_choices, tmp_path, "a.csv", content)
    assert records.labels == [1, 0]
    batch = every_task.make("multiple_choice").prepare(records).examples.batch(np.arange(2), 24)
    assert [
        [tokenizer.decode(ids[:n]) for ids, n in zip(*row, strict=True)]
        for row in zip(batch["input_ids"], batch["length"], strict=True)
    ] == [
        [f"the day it was {x} and {x}" for x in ("good", "bad", "old")],
        ["the film it was new", "the film it was long", "the film it was"],
    ]
    assert batch["option_count"].tolist() == [3, 2]


def test_answers_that_could_count_from_0_or_1(tmp_path):
    content = "question,option1,option2,option3,label\nWhy?,a b,c d,e f,1\nHow?,a b,c d,e f,2\n"
    with pytest.raises(XLNetError, match="numbers from 0 or numbers from 1"):
        read(read_choices, tmp_path, "a.csv", content)
    assert read(read_choices, tmp_path, "a.csv", content + "Who?,a b,c d,e f,3\n").labels == [0, 1, 2]


def test_several_labels_in_a_cell_or_in_columns(tmp_path):
    def labels(content, **options):
        return read(READERS["label_lists"], tmp_path, "a.csv", content, **options).labels

    expected = [["joy", "fear"], [], ["fear"]]
    assert labels('text,labels\na b,"joy,fear"\nc d,\ne f,fear\n') == expected
    assert labels("text,labels\na b,\"['joy', 'fear']\"\nc d,[]\ne f,['fear']\n") == expected
    assert labels("text,labels\na b,['joy' 'fear']\nc d,[]\ne f,[ fear]\n") == expected
    assert labels("text,joy,fear\na b,1,1.0\nc d,0,\ne f,0,TRUE\n", label_column="joy,fear") == expected


def test_conll_and_the_alignment_of_tags(tmp_path, tokenizer):
    content = "-DOCSTART- -X- O\n\nOslo NNP B-good\n# SYM O\n\t\n\n明 X B-bad\n天 X I-bad\n"
    records = read(read_tagged, tmp_path, "a.conll", content)
    assert (records.inputs["words"], records.table.lines) == ([["Oslo", "#"], ["明", "天"]], [3, 7])
    task = every_task.make("tagging")
    batch = task.prepare(records).examples.batch(np.arange(2), 8)
    tagged = [
        (tokenizer.pieces[i], task.settings.labels[tag - 1])
        for i, tag in zip(batch["input_ids"].flat, batch["tags"].flat, strict=True)
        if tag
    ]
    assert tagged == [
        ("▁O", "B-good"),
        ("s", "I-good"),
        ("lo", "I-good"),
        ("#", "O"),
        ("▁明", "B-bad"),
        ("天", "I-bad"),
    ]
    with pytest.raises(XLNetError, match=r"line 2: 1 field\."):
        read(read_tagged, tmp_path, "a.conll", "good O\nday\n")


def test_sentences_in_a_table_or_a_line_each_are_not_conll(tmp_path):
    table = read(read_tagged, tmp_path, "a.tsv", "tokens\ttags\ngood day\tB-a O\nold film\tO O\n")
    assert table.labels == [["B-a", "O"], ["O", "O"]]
    (tmp_path / "a.txt").write_text("明天见\n去Oslo\n房间\n")
    found = read_tagged(str(tmp_path / "a.txt"), TableOptions(), Wanted(False))
    assert found.inputs["words"] == [["明", "天", "见"], ["去", "Oslo"], ["房", "间"]]


def test_entities_by_conlls_rules():
    assert entities.spans(["I-a", "I-a", "B-a", "I-b", "O", "S-a", "B-a", "E-a", "I-a"]) == {
        ("a", 0, 1), ("a", 2, 2), ("b", 3, 3), ("a", 5, 5), ("a", 6, 7), ("a", 8, 8),
    }  # fmt: skip


TAGS = ("B-a", "I-a", "E-a", "S-b", "I-b", "O")


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from(["good", "Oslo", "Zoë"]), st.integers(0, 5)), max_size=6),
        min_size=1,
        max_size=3,
    )
)
def test_the_graph_finds_the_same_entities(tokenizer, sentences):
    """A word's later pieces get a wrong tag on purpose: only the first counts."""
    texts = [" ".join(word for word, _ in sentence) for sentence in sentences]
    pieces, tags = tokenizer.tokenize_with_offsets(tf.constant(texts)), []
    for text, sentence, starts in zip(texts, sentences, pieces.starts.to_list(), strict=True):
        tags += [sentence[text[:at].count(" ")][1] if text[at - 1 : at] in ("", " ") else 3 for at in starts]
    logits = tf.one_hot(tf.constant(tags, tf.int32), len(TAGS))
    found = entities.decode(
        tf.constant(texts), pieces, logits, TAGS, tokenizer.pieces, lambda x, _: tf.argmax(x, -1, tf.int32), False
    )
    for n, sentence in enumerate(sentences):
        spans = sorted(entities.spans([TAGS[tag] for _, tag in sentence]), key=lambda span: span[1])
        expected = [(kind, " ".join(word for word, _ in sentence[first : last + 1])) for kind, first, last in spans]
        pairs = zip(found["labels"][n].numpy(), found["entities"][n].numpy(), strict=True)
        assert [(a.decode(), b.decode()) for a, b in pairs] == expected


def test_viterbi_finds_the_best_of_all_valid_sequences():
    specs = [tf.TensorSpec([None, len(TAGS)]), tf.TensorSpec([None], tf.bool)]
    decode = tf.function(lambda *inputs: viterbi.best_valid_tags(*inputs, TAGS), specs, autograph=False)
    rng = np.random.default_rng(0)

    def best(logits):
        paths = itertools.product(range(len(TAGS)), repeat=len(logits))
        invalid = re.compile(r"(?<!-a )[IE]-a|(?<!-b )I-b")
        valid = [path for path in paths if not invalid.search(" ".join(TAGS[n] for n in path))]
        return max(valid, key=lambda path: logits[range(len(path)), path].sum())

    for lengths in ([], [1], [1, 1], [3, 1, 4, 2, 4], [2, 4, 3, 3, 1, 4, 4]):
        logits = rng.normal(size=(sum(lengths), len(TAGS))).astype(np.float32)
        is_first = np.array([n == 0 for length in lengths for n in range(length)], bool)
        expected = [tag for text in np.split(logits, np.cumsum(lengths, dtype=int))[:-1] for tag in best(text)]
        assert decode(logits, is_first).numpy().tolist() == expected
    assert expected != logits.argmax(axis=1).tolist()


@pytest.mark.parametrize(("first", "is_valid"), [("B-city", True), ("I-city", False)])
def test_only_data_with_valid_sequences_is_decoded_so(first, is_valid, tmp_path):
    """In IOB1, as in CoNLL-2003, an I- opens an entity."""
    (path := tmp_path / "a.conll").write_text(f"in O\nNew {first}\nYork I-city\n\nOslo B-city\n")
    records = READERS["tags"](str(path), TableOptions(), Wanted(labelled=True))
    task = every_task.make("tagging", **Tagging.settings_from(records))
    task.linear.bias.assign([{"I-city": 9, "B-city": 5, "O": 0}[tag] for tag in task.settings.labels])
    data = task.prepare(records)
    shown = task.predictions(task.run(local_evaluator(task, 8), data), data).shown
    assert shown == (["B-city I-city I-city", "B-city"] if is_valid else ["I-city I-city I-city", "I-city"])


@pytest.mark.parametrize(
    ("header", "like", "prompt"),
    [("summary,article", None, "b"), ("a,q", {"text": "q", "label": "a"}, "b")],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_a_completions_columns(tmp_path, header, like, prompt, labelled):
    (path := tmp_path / "rows.csv").write_text(f"{header}\na,b\n")
    found = READERS["completions"](str(path), TableOptions(header=True), Wanted(labelled, None, like or {}))
    assert found.inputs == {"text": [prompt]}
    assert found.labels == (["a" if prompt == "b" else "b"] if labelled else None)


@pytest.mark.parametrize(
    ("name", "row", "given"),
    [
        ("tagging", {"text": ["a"], "mine": ["b"], "pos": ["X"]}, {"text_column": "mine", "label_column": "pos"}),
        (
            "multiple_choice",
            {"question": "a", "mine": "b", "A": "c", "B": "d", "p": "e", "q": "f", "label": "A"},
            {"text_pair_column": "mine", "option_columns": ("p", "q")},
        ),
    ],
)
def test_named_columns_are_remembered(tmp_path, name, row, given):
    path = str(support.write_jsonl(tmp_path / "rows.jsonl", [row]))
    first = READERS[TASKS[name].facts.reader](path, TableOptions(**given), Wanted(True))
    assert (
        READERS[TASKS[name].facts.reader](path, TableOptions(), Wanted(False, None, first.columns or {})).inputs
        == first.inputs
    )


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        (
            "classify",
            {"task_name": "rte", "task_type": "multi_label", "model_dir": "run", "export_dir": "x"},
            "holds no data for",
        ),
        ("convert", {"output_dir": "x"}, "Name the model"),
        ("convert", {"init_checkpoint": "run", "output_dir": "run/model"}, "would remove the input run/model"),
        ("classify", {"model_dir": "run", "temperature": 1, "export_dir": "x"}, "--temperature does not go with"),
    ],
)
def test_flags_that_do_not_fit(command, tmp_path, monkeypatch, name, flags, message):
    monkeypatch.chdir(tmp_path)
    saving.save(every_task.make("classification"), "run/model")
    assert message in command(name, **flags, fails=True)
