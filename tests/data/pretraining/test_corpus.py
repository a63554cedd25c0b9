import gzip
import json
import textwrap

import numpy as np
import pytest

from tests import support
from xlnet_tf import XLNetError
from xlnet_tf.config import TextOptions
from xlnet_tf.data.pretraining import corpus, shards
from xlnet_tf.data.readers import prose

PARAGRAPHS = [
    [
        "Mr. Holt had seen the old river house on many a long and quiet day.",
        '"Was it good?" she asked him.',
        "It was not.",
    ],
    ["They saw J. Smith at the film, and then they had a very long story to tell.", "Nobody listened to it for long!"],
] * 4
SENTENCES = [sentence for paragraph in PARAGRAPHS for sentence in paragraph]
ON_LINES = "\n\n".join(map(" ".join, PARAGRAPHS))


def sentences(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(prose.read_sentences(str(tmp_path / name), TextOptions(**options)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("sentences.txt", "\n".join(SENTENCES)),
        ("paragraphs.txt", ON_LINES),
        ("windows.txt", ON_LINES.replace("\n", "\r\n").encode("utf-16")),
        ("bom.txt.gz", gzip.compress(ON_LINES.encode("utf-8-sig"))),
        ("wrapped.txt", "\n\n".join(textwrap.fill(" ".join(x), 50) for x in PARAGRAPHS)),
        ("records.jsonl", json.dumps({"id": 1, "Text": ON_LINES})),
    ],
    ids=range(6),
)
def test_every_layout_gives_the_same_sentences(tmp_path, name, content):
    assert sentences(tmp_path, name, content) == [*SENTENCES, ""]


def test_an_empty_line_ends_a_document_in_the_2019_layout(tmp_path):
    assert sentences(tmp_path, "a.txt", "One.\nTwo\x85too.\n\n\nThree.\n") == ["One.", "Two\x85too.", "", "Three.", ""]
    assert sentences(tmp_path, "a.txt", "One.\n\nThree.\n", use_eod=False) == ["One.", "Three."]


def test_wrapped_chinese_joins_without_spaces(tmp_path):
    wanted = [
        "明天上午我们在河边的老房子里见面，然后一起去看那部很长的电影。",
        "“你觉得这个房间好不好？”",
        "他想了很久也没有回答。",
    ] * 6
    text = "".join(wanted)
    wrapped = "\n".join(text[n : n + 26] for n in range(0, len(text), 26))
    assert sentences(tmp_path, "a.txt", wrapped.encode("gb18030")) == [*wanted, ""]


def test_a_huge_line_is_read_in_parts_and_whole(tmp_path):
    found = sentences(tmp_path, "a.txt", "river house " * 100_000)
    assert max(map(len, found)) < 70_000
    assert " ".join(found).split() == ["river", "house"] * 100_000


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "SHARD_BYTES", 1)
    for n in range(3):
        (tmp_path / f"{n}.txt").write_text(support.prose(700, n))
    return prose.find_files(str(tmp_path / "*.txt"))


def test_any_stretch_reads_back_across_blocks_shards_and_the_end(paths, tokenizer, tmp_path):
    lines = [line for path in paths for line in support.Path(path).read_text().splitlines()]
    expected = np.array([2 * i + (n == 0) for ids in tokenizer.encode(lines) for n, i in enumerate(ids or [7])])
    found = corpus.prepare(paths, str(tmp_path / "corpus"), tokenizer, TextOptions())
    assert len(found) == len(expected) > 3 * shards.BLOCK
    for start in (0, shards.BLOCK - 5, -9, len(found) // 3 - 20):
        np.testing.assert_array_equal(found.read(start, 5000), expected.take(range(start, start + 5000), mode="wrap"))
    train, held = found.split(100)
    np.testing.assert_array_equal(held.read(90, 20), np.roll(expected[-100:], 10)[:20])
    np.testing.assert_array_equal(train.read(-1, 2), [expected[-101], expected[0]])


def test_tasks_share_the_work_and_an_edit_redoes_one_shard(paths, tokenizer, tmp_path):
    def made():
        return {x.name: x.stat().st_mtime_ns for x in (tmp_path / "corpus").glob("shard-*")}

    def prepare(*task, overwrite=False):
        return corpus.prepare(paths, str(tmp_path / "corpus"), tokenizer, TextOptions(), *task, overwrite=overwrite)

    assert prepare(0, 2) is None
    (tmp_path / "corpus/.partial-shard-00001-left-by-a-kill").write_text("half")
    length, before = len(prepare(1, 2)), made()
    assert len(before) == 3
    assert not list((tmp_path / "corpus").glob(".partial*"))
    (tmp_path / "1.txt").write_text("Good day.")
    with pytest.raises(XLNetError, match="holds a corpus of other text"):
        prepare()
    assert len(prepare(overwrite=True)) < length
    assert len(made()) == 3
    assert len(made().items() & before.items()) == 2


def test_a_damaged_shard_is_named(paths, tokenizer, tmp_path, command):
    corpus.prepare(paths, str(tmp_path / "corpus"), tokenizer, TextOptions())
    shard = next((tmp_path / "corpus").glob("shard-00002*"))
    data = shard.read_bytes()
    flags = support.MICRO | {
        "corpus_dir": tmp_path / "corpus",
        "model_dir": tmp_path / "run",
        "seq_len": 16,
        "do_eval": False,
    }
    for damaged in (data[:-40], data[:-9] + b"?" + data[-8:]):
        shard.write_bytes(damaged)
        assert f"{shard} is missing or damaged" in command("pretrain", **flags, train_steps=2000, fails=True)
    shard.write_bytes(data[:-40])
    with pytest.raises(XLNetError, match="missing or damaged"):
        corpus.prepare(paths, str(tmp_path / "corpus"), tokenizer, TextOptions())
