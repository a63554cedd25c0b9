"""Files as people really save them give the clean file's rows, or a message that names the cause."""

import csv
import gzip
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlnet_tf import XLNetError
from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import labels
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import delimited
from xlnet_tf.data.readers.forms import workbook as workbooks
from xlnet_tf.data.readers.records import read_records
from xlnet_tf.runs.data import held_out

ROWS = [
    ("Café, crème; and “more”", "pos"),
    ("NA", "neg"),
    ("007", "pos"),
    ('He said "no" twice', "neg"),
    ("a dull, long film", "neg"),
    ("one of the best", "pos"),
]
CHINESE = [("房间很干净，服务也很好", "好"), ("位置太偏了，不会再来", "差"), ("早餐很丰富", "好")]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


def written(rows=ROWS, header=("text", "label"), **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | options).writerows([header, *rows] if header else rows)
    return out.getvalue()


def workbook(*sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def read(tmp_path, name, content, labelled=True, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_records(str(tmp_path / name), TableOptions(**options), Wanted(labelled))
    return list(zip(found.inputs["text"], found.labels, strict=True)) if labelled else found.inputs["text"]


FORMS = {
    "clean.csv": written(),
    "semicolons.csv": written(delimiter=";"),
    "bars.txt": written(delimiter="|"),
    "tabs.csv": written(delimiter="\t"),
    "bare.tsv": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "sep.csv": "sep=;\r\n" + written(delimiter=";"),
    "all_quoted.csv": written(quoting=csv.QUOTE_ALL),
    "all_quoted.tsv": written(quoting=csv.QUOTE_ALL, delimiter="\t"),
    "crlf.csv": written(lineterminator="\r\n"),
    "cr.csv": written(lineterminator="\r"),
    "doubled_cr.csv": written(lineterminator="\r\r\n"),
    "bom.csv": written().encode("utf-8-sig"),
    "utf16.txt": written(delimiter="\t").encode("utf-16"),
    "utf16_no_bom.csv": written().encode("utf-16-be"),
    "windows.csv": written().encode("cp1252"),
    "case.csv": written(header=(" TEXT ", "Label")),
    "other_names.csv": written([row[::-1] for row in ROWS], ("Verdict", "Review")),
    "no_header.csv": written(header=None),
    "index.csv": written([(n, *row) for n, row in enumerate(ROWS)], ("", "text", "label")),
    "title.csv": "Reviews of May,\n,\n" + written(),
    "title_with_comma.csv": "Reviews, May 2024\n\n" + written(),
    "empty_rows.csv": written([ROWS[0], ("", ""), *ROWS[1:], (), ("", "")]),
    "empty_columns.csv": written([(*row, "", "") for row in ROWS], ("text", "label", "", "")),
    "joined.csv": written(ROWS[:3]) + written(ROWS[3:]),
    "zipped.csv.gz": gzip.compress(written().encode()),
    "list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "columns.json": json.dumps({"text": [x for x, _ in ROWS], "label": [x for _, x in ROWS]}),
    "lines.jsonl": "\r\n\r\n".join(map(json.dumps, OBJECTS)),
    "read_me.xlsx": workbook(
        [("Read me",), ("text", "What was written"), ("label", "Its mood")], [("text", "label"), *ROWS]
    ),
    "sheet.xlsx": workbook([("Reviews",), (), ("Text", "Label"), *ROWS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_rows(tmp_path, name):
    assert read(tmp_path, name, FORMS[name]) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
def test_chinese(tmp_path, encoding):
    assert read(tmp_path, "a.csv", written(CHINESE, ("评论", "标签")).encode(encoding)) == CHINESE


@pytest.mark.parametrize("end, notes", [("\n\n", []), (",\n,\n", [(2, "with nothing in it, first at line 8")])])
def test_empty_rows_at_the_end_are_counted(tmp_path, end, notes):
    (tmp_path / "a.csv").write_text(written() + end)
    found = read_records(str(tmp_path / "a.csv"), TableOptions(), Wanted(True))
    assert found.table.skipped == notes


def test_a_folder_for_each_class(tmp_path):
    for n, (text, label) in enumerate(ROWS):
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{n}.txt").write_text(text)
    (tmp_path / "pos/.DS_Store").write_bytes(b"\0\0\0\1")
    found = read_records(str(tmp_path), TableOptions(), Wanted(True))
    assert sorted(zip(found.inputs["text"], found.labels, strict=True)) == sorted(ROWS)


def test_bare_quotes_merge_no_rows(tmp_path):
    rows = [('"It opens well', "1"), ("and goes on", "0"), ('and ends"', "1"), ('"so" they say', "0")]
    for count in (3, 4):
        assert (
            read(tmp_path, "a.tsv", "sentence\tlabel\n" + "".join(f"{a}\t{b}\n" for a, b in rows[:count]))
            == rows[:count]
        )


cells = st.text(st.sampled_from('ab é明,;|"\t\n\x85\u2028'), max_size=12).map(lambda x: f"x{x}x")


@given(st.lists(st.tuples(cells, st.sampled_from(["pos", "neg"])), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    folder, text = tmp_path_factory.mktemp("csv"), written(rows, delimiter=separator)
    assert read(folder, "a.csv", text, quoting="csv") == rows
    # Between tabs, a field's line break may by chance leave lines that look like GLUE's, with bare quotes.
    if separator != "\t" or not any("\n" in x for x, _ in rows):
        assert read(folder, "a.csv", text) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Hello, world\n"Bye", you\n'),
        ("a.csv", 'text\nHello, world\n"""Bye"", you"\n'.replace("Hello, world", '"Hello, world"')),
    ],
)
def test_a_single_column(tmp_path, name, content):
    assert read(tmp_path, name, content, labelled=False) == ["Hello, world", '"Bye", you']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "text,label\n", "a header and no rows"),
        ("a.csv", "text,label\ngood day,pos\nbad, old day,neg\n", "line 3: 3 fields"),
        ("a.csv", 'text,label\n"a, b",pos\n"never closed,neg\nmore,pos\n', "line 3: a field starts with a quote"),
        ("a.txt", 'text,label\n"one,pos\ntwo",neg\n', "line 2: a quote either opens"),
        ("a.csv", "a,b,c\nthe first one,the second one,1\nthe third one,the fourth,0\n", "Name it with `text_column=`"),
        ("a.csv", "text\ngood day\n", "no column of labels"),
        ("a.csv", "Words here,Mood\ngood day,up\nbad day,down\n", "Pass `header=True` or `header=False`"),
        ("a.csv", bytes(range(256)) * 4, "not text"),
        ("a.csv", written(CHINESE).encode() + b"\xff,x\n", "fits no encoding well"),
        ("a.csv.gz", gzip.compress(written().encode())[:-9], "cut short"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 3: not valid JSON"),
        ("a.xlsx", workbook(ROWS, ROWS), "Choose one, with `sheet=`"),
        ("a.xlsx", workbook(ROWS)[:-40], "not an xlsx workbook"),
    ],
    ids=range(14),
)
def test_a_file_that_is_wrong_or_unclear(tmp_path, name, content, message):
    with pytest.raises(XLNetError, match=message) as error:
        read(tmp_path, name, content)
    assert name in str(error.value)


def test_flags_settle_what_is_unclear(tmp_path):
    unclear = 'text,label\n"one,pos\ntwo",neg\n'
    assert read(tmp_path, "a.csv", unclear) == [("one,pos\ntwo", "neg")]  # a .csv that is valid CSV is CSV
    assert read(tmp_path, "a.txt", unclear, quoting="csv") == [("one,pos\ntwo", "neg")]
    assert read(tmp_path, "a.csv", unclear, quoting="none") == [('"one', "pos"), ('two"', "neg")]
    assert read(tmp_path, "a.csv", "a,b,c\nx y,z w,1\n", text_column="2", label_column="C") == [("z w", "1")]


def test_a_broken_byte_is_found_once_the_encoding_is_named(tmp_path):
    with pytest.raises(XLNetError, match="line 5: some bytes are not valid UTF-8"):
        read(tmp_path, "a.csv", written(CHINESE).encode() + b"\xff,x\n", encoding="utf-8")


def test_limits(tmp_path):
    with pytest.raises(XLNetError, match="line 2: a field is over 10,000,000"):
        read(tmp_path, "a.csv", f"text,label\n{'a ' * delimited.MAX_FIELD},pos\n")
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("sheet.xml", "")
        archive.infolist()[0].file_size = workbooks.MAX_BYTES + 1
    with pytest.raises(XLNetError, match="over the limit of 512"):
        read(tmp_path, "a.xlsx", out.getvalue())
    with pytest.raises(XLNetError, match="over the limit of 10,000"):
        labels.collect_labels(map(str, range(10_001)), "a.csv")


def test_labels_that_differ_only_in_spelling_are_one():
    typed = ["Pos", "pos. ", "Pos", "NEG", "1", "1.0", "1", "007", "very  good", "Very good"]
    known = labels.collect_labels(typed, "a.csv")
    assert known == ("007", "1", "NEG", "Pos", "very  good")
    assert labels.label_ids(typed, known, str).tolist() == [3, 3, 3, 2, 1, 1, 1, 0, 4, 4]
    assert labels.collect_labels(["10", "9", "-1"], "a.csv") == ("-1", "9", "10")


def test_decimal_commas(tmp_path):
    rows = read(tmp_path, "a.csv", "text;score\ngood, fine day;4,5\nbad day;1,25\nTotal;5,75\n")
    assert labels.label_numbers([score for _, score in rows], str).tolist() == [4.5, 1.25]
    for cells, message in (
        (["1,250", "3"], "mark thousands"),
        (["nan"], "not a plain number"),
        (["1,5", "2.5"], "Use one"),
    ):
        with pytest.raises(XLNetError, match=message):
            labels.label_numbers(cells, str)


def test_a_held_out_part_is_seeded_and_stratified(tmp_path):
    (tmp_path / "a.csv").write_text(
        written([(f"text {n}", "rare" if n < 10 else "usual") for n in range(100)] + [("x y", "lone")])
    )
    whole = read_records(str(tmp_path / "a.csv"), TableOptions(), Wanted(True))
    whole.extras["class"] = whole.labels
    train, held = held_out.split(whole, TableOptions(), 0.2, 0)
    assert (held.labels.count("rare"), held.labels.count("usual"), "lone" in train.labels) == (2, 18, True)
    assert sorted(train.inputs["text"] + held.inputs["text"]) == sorted(whole.inputs["text"])
    assert (
        held.inputs
        == held_out.split(whole, TableOptions(), 0.2, 0)[1].inputs
        != held_out.split(whole, TableOptions(), 0.2, 1)[1].inputs
    )
