"""Every task gives its columns their roles in one way: by a name, by a guess that cannot be wrong, or not at all."""

import datetime
import itertools
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import every_task
from tests.support import FIXTURES, ROOT, reviews, write_csv, write_jsonl
from xlnet_tf import Model, XLNetError
from xlnet_tf.config import TableOptions
from xlnet_tf.config.fields import split_list
from xlnet_tf.data.readers import forms
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.memory import as_input
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.errors import SETTING
from xlnet_tf.runs.data import held_out
from xlnet_tf.tasks.registry import SUPERVISED

CASES = FIXTURES / "cases"
ROWS = 12
CITIES = ["Oslo", "Lima", "Turin", "Accra", "Quito", "Perth", "Cork", "Pune", "Graz", "Hue", "Fez", "Riga"]


def each(pattern):
    return [pattern.format(city) for city in CITIES]


TEXTS = each("The crate left {} on Monday.")
QUESTIONS = each("When did it leave {} then?")
CLASSES = ["late", "lost", "fine"] * 4
TAGS = [["O", "O", "O", "B-CITY", "O", "B-DAY" if n % 2 else "O"] for n in range(ROWS)]

# Each task's reader, its plain table, and for some of its columns another that could be taken for it.
PLAIN = {
    "classification": ("classes", {"text": TEXTS, "label": CLASSES}, {"label": CLASSES[::-1]}),
    "pairs": ("classes", {"premise": TEXTS, "hypothesis": QUESTIONS, "label": CLASSES}, {"label": CLASSES[::-1]}),
    "regression": ("texts", {"text": TEXTS, "score": [n / 4 for n in range(ROWS)]}, {"score": [0.5, 1.5] * 6}),
    "multi_label": (
        "label_lists",
        {"text": TEXTS, "labels": [["late", "lost"], ["fine"], []] * 4},
        {"labels": [["a"], ["a", "b"]] * 6},
    ),
    "multiple_choice": (
        "choices",
        {"context": TEXTS, "question": QUESTIONS, "options": [[x, "Bonn"] for x in CITIES], "answer": ["A", "B"] * 6},
        {"answer": ["B", "A"] * 6},
    ),
    "tags": ("tags", {"tokens": [x.split() for x in TEXTS], "tags": TAGS}, {"tags": TAGS[::-1]}),
    "spans": (
        "tags",
        {"text": TEXTS, "spans": [[[15, 15 + len(x), "CITY"]] for x in CITIES]},
        {"spans": [[[4, 9, "THING"]], []] * 6},
    ),
    "completion": ("completions", {"prompt": QUESTIONS, "completion": CITIES}, {"completion": CITIES[::-1]}),
    "contrastive": (
        "pairs",
        {"query": QUESTIONS, "positive": TEXTS, "negative": each("No van came from {} today.")},
        {"positive": each("We have a depot in {} now.")},
    ),
    "scored pairs": (
        "pairs",
        {"sentence1": TEXTS, "sentence2": QUESTIONS, "score": [0, 1, 1] * 4},
        {"score": [3, 4] * 6},
    ),
    "question_answering": (
        "questions",
        {"question": QUESTIONS, "context": TEXTS, "answer": CITIES},
        {"answer": ["Monday", "crate"] * 6},
    ),
}
BYSTANDERS = {
    "id": list(range(ROWS)),
    "batch_id": [7, 8] * 6,
    "ticket": [f"AB-{n * 37}" for n in range(ROWS)],
    "created": [f"2024-05-{n % 3 + 10} 09:30:00" for n in range(ROWS)],
    "seen": ["May 3, 2024", "June 14, 2024"] * 6,
    "instruction": ["Read this, and then say what you think."] * ROWS,
    "source": ["the spring export"] * ROWS,
    "body": ["Sent from the depot's front desk."] * ROWS,
    "version": [2] * ROWS,
}
OTHER_NAMES = ["eins", "zwei", "drei", "vier"]


def contents(reader, table, flags=None, labelled=True):
    flags = {name: tuple(split_list(x)) if name == "option_columns" else x for name, x in (flags or {}).items()}
    source = as_input("the table", table) if isinstance(table, dict) else str(table)
    found = READERS[reader](source, TableOptions(**flags), Wanted(labelled))
    return found.inputs, found.labels


def advice(message):
    """Each set of settings that a stop spells out, and each that its questions allow."""
    spelled = [SETTING.findall(x) for x in re.findall(r"pass ((?:`[^`]+` ?)+)", message)]
    questions = re.findall(r"(, if any)?\? Name it with `(\w+)=` \(([^)]*)\)", message)
    choices = [[(name, x) for x in [*listed.split(" or "), *["none"] * bool(may)]] for may, name, listed in questions]
    return [{name: x.strip('"') for name, x in flags} for flags in [*spelled, *itertools.product(*choices)] if flags]


def results_of_advice(reader, table, flags, rounds=2):
    try:
        yield contents(reader, table, flags)
    except XLNetError as stop:
        for more in advice(str(stop)) if rounds else ():
            if "task_type" not in more:
                yield from results_of_advice(reader, table, flags | more, rounds - 1)


@st.composite
def changed(draw, table, renames, rivals):
    columns = dict(table)
    if renames:
        for name, other in zip(table, draw(st.permutations(OTHER_NAMES)), strict=False):
            if draw(st.booleans()):
                columns[other] = columns.pop(name)
        if draw(st.booleans()):
            columns["noch_eins"] = draw(st.sampled_from([*rivals.values(), each("Someone wrote this about {} too.")]))
    for name in draw(st.lists(st.sampled_from(list(BYSTANDERS)), max_size=4)):
        columns[name] = BYSTANDERS[name]
    return {name: columns[name] for name in draw(st.permutations(list(columns)))}


@pytest.mark.parametrize("task", PLAIN)
@settings(max_examples=30)
@given(data=st.data())
def test_usual_names_need_no_flag_beside_ids_dates_and_constants(task, data):
    reader, table, rivals = PLAIN[task]
    assert contents(reader, data.draw(changed(table, False, rivals))) == contents(reader, table)


@pytest.mark.parametrize("task", PLAIN)
@settings(max_examples=60)
@given(data=st.data())
def test_any_other_table_gives_the_same_or_a_stop_whose_advice_does(task, data):
    reader, table, rivals = PLAIN[task]
    assert contents(reader, table) in results_of_advice(reader, data.draw(changed(table, True, rivals)), {})


@pytest.mark.parametrize("task", PLAIN)
def test_a_table_reads_the_same_however_it_is_saved(task, tmp_path):
    reader, table, _ = PLAIN[task]
    frame = pd.DataFrame(table)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False, encoding="utf-16")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_json(tmp_path / "a.json", orient="records", indent=1)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "b.json", orient="split")
    (tmp_path / "spaced.csv").write_text(frame.to_csv(sep="\t", index=False).replace("\t", "; "))
    write_jsonl(
        tmp_path / "b.jsonl",
        [row | ({} if n else {"remark": "check"}) for n, row in enumerate(frame.to_dict("records"))],
    )

    def comparable(inputs, labels):
        return inputs, list(map(float, labels)) if task == "regression" else labels

    for path in tmp_path.iterdir():
        assert comparable(*contents(reader, path)) == comparable(*contents(reader, table)), path.name


@pytest.mark.parametrize("task", [task for task in PLAIN if task != "contrastive"])
def test_a_missing_value_is_never_gold(task, capfd):
    reader, table, _ = PLAIN[task]
    gold = list(table)[-1]
    inputs, labels = contents(reader, table | {gold: [None, *table[gold][1:]]})
    assert (inputs, labels) == contents(reader, {name: column[1:] for name, column in table.items()})
    assert "skipped 1 row" in capfd.readouterr().err


def test_the_plain_tables_of_the_manual_need_no_flag(tmp_path):
    sections = (ROOT / "docs/data.md").read_text().split("### `")[1:]
    assert {section.partition("`")[0] for section in sections} == set(SUPERVISED)
    for section in sections:
        for suffix, content in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
            (path := tmp_path / f"a.{suffix}").write_text(content)
            inputs, _ = contents(SUPERVISED[section.partition("`")[0]].facts.reader, path)
            assert set(map(len, inputs.values())) == {2}


def stop(reader, name, **flags):
    with pytest.raises(XLNetError) as error:
        contents(reader, CASES / name, flags)
    return str(error.value)


def test_search_files():
    egg, right, wrong = (CASES / "triples.tsv").read_text().splitlines()[0].split("\t")

    def first(name, **flags):
        inputs, labels = contents("pairs", CASES / name, flags)
        return [column[0] for column in inputs.values()], labels and sorted(set(labels))

    assert first("pairs_with_a_label.csv") == ([egg, right], ["0", "1"])
    assert first("pairs_with_a_label.csv", label_column="none") == ([egg, right], None)
    assert first("lists_and_a_prompt.jsonl") == ([egg, right, [wrong]], None)
    assert first("faq.csv") == ([egg, right], None)
    both = ([egg, right, [wrong, "Ferry tickets are sold at the kiosk."]], None)
    assert first("two_negatives.csv") == first("two_negatives.csv", negative_column="negative_1,negative_2") == both
    flags = advice(stop("pairs", "triples.tsv", header=False))[0]
    assert first("triples.tsv", header=False, **flags) == ([egg, right, [wrong]], None)


def test_the_question_is_the_query_and_each_listed_passage_makes_a_pair():
    inputs, _ = contents("pairs", {"context": [[x, x.upper()] for x in TEXTS], "question": QUESTIONS})
    assert (inputs["text"][:3], inputs["text_pair"][:2]) == (
        QUESTIONS[:1] * 2 + QUESTIONS[1:2],
        [TEXTS[0], TEXTS[0].upper()],
    )


@pytest.mark.parametrize("marks", [["same", "other"], ["entailment", "neutral", "contradiction"]])
def test_pairs_that_are_labelled_with_words_are_not_all_taken_for_matches(marks):
    table = {"query": QUESTIONS, "passage": TEXTS, "label" if len(marks) > 2 else "relation": (marks * 6)[:ROWS]}
    with pytest.raises(XLNetError, match="must be a number") as error:
        contents("pairs", table)
    assert contents("pairs", table, *advice(str(error.value)))[1] is None


def test_the_preview_shows_the_passage_and_each_negative(read):
    output = read(CASES / "two_negatives.csv", task_type="contrastive").output
    assert re.findall(r"^ +(query|passage|negative): ", output, re.MULTILINE)[:5] == [
        *("query", "passage", "negative", "negative", "query")
    ]


def test_the_preview_shows_a_short_second_text_beside_a_long_first(read):
    rows = [{"text": f"{text} " * 12, "text_pair": "a good film " * 5, "label": y} for text, y in reviews(8)]
    assert f"<sep> {'a good film ' * 5}<sep>" in read(rows).output


def test_two_files_of_plain_pairs_are_trained_on_together(read, tmp_path):
    for name, part in (("a", slice(6)), ("b", slice(6, None))):
        write_csv(tmp_path / f"{name}.csv", zip(QUESTIONS[part], TEXTS[part], strict=True), ("query", "passage"))
    records = read(tmp_path / "*.csv", task_type="contrastive").records
    assert (records.inputs["text_pair"], records.labels) == (TEXTS, None)


def entities(name, **flags):
    found = READERS["tags"](str(CASES / name), TableOptions(**flags), Wanted(True))
    return [
        [text[x.start : x.end] for x in row]
        for text, row in zip(found.inputs["text"], found.extras["spans"], strict=True)
    ]


def test_span_files(capfd):
    message = stop("tags", "two_span_columns.jsonl")
    assert [entities("two_span_columns.jsonl", **flags)[0] for flags in advice(message)[:2]] == [["The"], ["Oslo"]]
    assert entities("leading_space.csv")[:2] == [["Paris"], ["Lima"]]
    rows = list(map(json.loads, (CASES / "not_yet_annotated.jsonl").read_text().splitlines()))
    assert len(entities("not_yet_annotated.jsonl")) == sum(row["annotation"] is not None for row in rows)
    assert "skipped 4 rows with nothing in annotation" in capfd.readouterr().err


def test_positions_of_words_are_refused_and_the_advised_table_is_read():
    assert "seem to count words" in stop("tags", "word_offsets.jsonl")
    rows = pd.read_json(CASES / "word_offsets.jsonl", lines=True)
    tags = [
        ["B-CITY" if n == x[0]["start"] else "O" for n in range(len(y))]
        for x, y in zip(rows.entities, rows.tokens, strict=True)
    ]
    assert contents("tags", {"tokens": list(rows.tokens), "tags": tags})[1] == tags


@pytest.mark.parametrize(
    ("name", "count", "first", "at"),
    [
        ("mrqa.jsonl", 8, "Oslo", 34),
        ("answer_spacing.jsonl", 6, "the  Oslo depot", 15),
        ("answer_as_object.csv", 8, "Oslo", 15),
        ("questions.csv", 8, "Oslo", 15),
        ("own_names.csv", 8, "Oslo", 15),
        ("answer_named_text.csv", 8, "Oslo", 15),
    ],
)
def test_question_files(name, count, first, at):
    flags = advice(stop("questions", name))[0] if "name" in name else {}
    questions = READERS["questions"](str(CASES / name), TableOptions(**flags), Wanted(True)).extras["parsed"]
    assert sum(bool(x.span) for x in questions) == len(questions) == count
    assert (questions[0].context[slice(*questions[0].span)], questions[0].span[0]) == (first, at)


def test_several_columns_of_answers_and_one_that_looks_like_a_list():
    table = {"question": ["Which?"] * 2, "context": ["See [1] and Oslo."] * 2, "a": ["[1]", "See"], "b": ["Oslo", ""]}
    assert contents("questions", table, {"answer_column": "a,b"})[1] == [["[1]", "Oslo"], ["See"]]


def test_a_reader_remembers_its_columns(command, tmp_path):
    Model(every_task.make("encoder", config={"n_layer": 1})).save(tmp_path / "start")
    path = write_csv(tmp_path / "a.csv", [("was good", text, text.split()[1]) for text, _ in reviews(8)], "xyz")
    flags = {"train_file": path, "train_steps": 1, "train_batch_size": 2, "max_seq_length": 32}
    columns = {"question_column": "x", "context_column": "y", "answer_column": "z"}
    command("squad", init_checkpoint=tmp_path / "start", model_dir=tmp_path / "one", **flags, **columns)
    assert "question: x, context: y, answer: z" in command(
        "squad", init_checkpoint=tmp_path / "one", model_dir=tmp_path / "two", **flags
    )
    command("squad", "do_predict", model_dir=tmp_path / "two", predict_file=path)
    assert len(json.loads((tmp_path / "two/predictions.json").read_text())) == 8


@pytest.mark.parametrize(
    ("name", "flags", "labels", "says"),
    [
        (
            "two_header_rows.csv",
            {"header": True, "text_column": 3, "label_column": 2},
            ("Happy", "Unhappy"),
            "1 row of a second header",
        ),
        ("accept_reject.jsonl", {"label_column": "answer"}, ("accept", "reject"), "8 rows"),
        ("repeated_label_column.csv", {"text_column": "Summary", "label_column": "3,4,5"}, None, "->  staff, speed"),
    ],
)
def test_class_files(read, name, flags, labels, says):
    task, _, output = read(CASES / name, **flags)
    assert says in output
    assert task.labels == labels if labels else task.name == "multi_label"


@pytest.mark.parametrize(
    ("name", "says"),
    [("questions.csv", "use xlnet-tf squad"), ("brat", "docs/data.md"), ("brat/train", "brat's annotations")],
)
def test_what_is_for_another_task_is_not_classified(read, name, says):
    task, _, output = read(CASES / name)
    assert task is None
    assert says in output


def test_two_unknown_texts_are_offered_as_a_pair_and_alone():
    table = {"asked": QUESTIONS, "replied": TEXTS, "label": CLASSES}
    readings = [list(inputs.values()) for inputs, _ in results_of_advice("classes", table, {})]
    assert [QUESTIONS, TEXTS] in readings
    assert [TEXTS] in readings


def test_a_column_setting_of_another_task_is_refused():
    with pytest.raises(XLNetError, match="`question_column=` is for another task"):
        contents("classes", PLAIN["classification"][1], {"question_column": "text"})


@pytest.mark.parametrize("names", [("question", "sentence"), ("passage", "question")])
def test_rows_that_share_a_query_stay_on_one_side(names):
    rows = [
        {"question": f"who {n // 5}", set(names).difference({"question"}).pop(): f"it is {n}", "label": n % 5 == 0}
        for n in range(200)
    ]
    whole = READERS["classes"](as_input("rows", rows), TableOptions(), Wanted(True))
    role = "text" if names[0] == "question" else "text_pair"
    training, held = held_out.split(whole, TableOptions(), 0.2, 0)
    assert len(held) == 40
    assert set(training.inputs[role]).isdisjoint(held.inputs[role])


def test_a_workbook_keeps_a_text_that_ends_like_a_date(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text"], ["It failed at 00:00:00"], [datetime.date(2024, 5, 1)]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert contents("texts", tmp_path / "a.xlsx", labelled=False)[0]["text"] == ["It failed at 00:00:00", "2024-05-01"]


def test_a_rule_in_a_file_to_predict_is_a_row(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("a day", 1), ("---", ""), ("a film", 3)], ("text", "id"))
    assert contents("texts", path, labelled=False)[0]["text"] == ["a day", "---", "a film"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_an_empty_text_has_its_row_of_vectors(command, tmp_path, name):
    (model := Model(every_task.make("encoder", config={"n_layer": 1}))).save(tmp_path / "model")
    texts = ["a day", "", "a good film"]
    (tmp_path / "a.txt").write_text("\n".join(texts) + "\n\n")
    write_csv(tmp_path / "a.csv", enumerate(texts), ("id", "review"))
    write_jsonl(tmp_path / "a.jsonl", [{"id": n, "review": text} for n, text in enumerate(texts)])
    command("embed", init_checkpoint=tmp_path / "model", input_file=tmp_path / name, output_file=tmp_path / "a.npy")
    expected = np.insert(model.embed(texts[::2]), 1, 0, axis=0)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-5)


@pytest.mark.parametrize(("name", "marks"), [("target", ["yes", "no"]), ("is_match", ["True", "False", "false"])])
def test_marks_of_a_match_are_scores(name, marks):
    scores = contents("pairs", {"query": QUESTIONS, "passage": TEXTS, name: (marks * 6)[:ROWS]})[1]
    assert scores[:2] == ["1", "0"]


def test_each_listed_passage_has_its_listed_score():
    passages = [{"is_selected": [0, 1], "passage_text": ["It is not here at all.", text]} for text in TEXTS]
    inputs, scores = contents("pairs", {"query": QUESTIONS, "passages": passages})
    assert (inputs["text_pair"][1::2], scores) == (TEXTS, ["0", "1"] * ROWS)


@pytest.mark.parametrize(
    ("reader", "table", "flags"),
    [
        ("classes", {"text": TEXTS, "intent_id": [1, 2, 3] * 4, "split": ["train", "test"] * 6}, {}),
        ("classes", {"goal": QUESTIONS, "sol1": TEXTS, "sol2": TEXTS[::-1], "label": [0, 1] * 6}, {}),
        ("label_lists", {"text": TEXTS, "a": ["ja", "nein"] * 6, "b": ["nein", "ja"] * 6}, {"label_column": "a,b"}),
        ("completions", {"problem": QUESTIONS, "answer": CITIES, "source": ["amc", "aime"] * 6}, {}),
    ],
)
def test_a_second_reading_stops_the_run(reader, table, flags):
    with pytest.raises(XLNetError):
        contents(reader, table, flags)


def test_options_may_be_numbered_or_in_an_object():
    table = {"question": QUESTIONS, "answer": ["A", "B"] * 6}
    expected = contents("choices", table | {"options": [[x, "Bonn"] for x in CITIES]})
    assert contents("choices", table | {"sol2": ["Bonn"] * ROWS, "sol1": CITIES}) == expected
    assert contents("choices", table | {"options": [json.dumps({"A": x, "B": "Bonn"}) for x in CITIES]}) == expected


@pytest.mark.parametrize("text", ["I don’t know why it failed", "It cost €5 to send"])
def test_one_word_of_windows_1252_is_read_and_one_broken_byte_of_utf_8_is_not(text, tmp_path):
    (path := tmp_path / "a.txt").write_text("\n".join([*TEXTS, text]), "cp1252")
    assert contents("texts", path, labelled=False)[0]["text"][-1] == text
    path.write_bytes("\n".join([*TEXTS, *[text] * 5]).encode() + b"\ncaf\xe9 au lait")
    with pytest.raises(XLNetError, match="broken bytes"):
        contents("texts", path, labelled=False)


def test_the_first_part_knows_which_columns_vary_later(tmp_path, monkeypatch):
    rows = [(instruction, text) for instruction in ("Shorten this.", "Translate this.") for text in TEXTS]
    path = write_csv(tmp_path / "a.csv", rows, ("instruction", "input"))
    monkeypatch.setattr(forms, "PART_CHARACTERS", 400)
    first = READERS["completions"](next(forms.read_in_parts(str(path), TableOptions())), TableOptions(), Wanted(False))
    assert first.inputs["text"] == contents("completions", path, labelled=False)[0]["text"][: len(first)]
    assert 2 < len(first) < ROWS
