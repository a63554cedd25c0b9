import functools

import numpy as np
import pytest
import tensorflow as tf

from tests import support
from xlnet_tf import XLNetError
from xlnet_tf.config import PretrainConfig, TextOptions
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.legacy_records import LegacyRows, read_cores, read_shape
from xlnet_tf.data.pretraining.permutation import random_order
from xlnet_tf.data.pretraining.rows import CorpusRows
from xlnet_tf.data.pretraining.targets import choose_targets, word_starts


@pytest.fixture(scope="module")
def text(tmp_path_factory, tokenizer):
    (path := tmp_path_factory.mktemp("text") / "a.txt").write_text(support.prose(600))
    return corpus.prepare([str(path)], str(path.parent / "corpus"), tokenizer, TextOptions())


@pytest.fixture
def batches(text, tokenizer):
    def make(steps=range(3), rows=range(4), **settings):
        config = PretrainConfig(**{"seq_len": 48} | settings)
        data = PretrainingData(CorpusRows(text, config, tokenizer.special, 4, 0), config, tokenizer, len(tokenizer), 0)
        return list(data.batches(steps, rows))

    return make


def test_rows_read_on_and_half_read_backwards(batches, text):
    ids, found = text.read(0, len(text)) >> 1, batches()
    read = np.concatenate([batch["input_ids"][:, :24] for batch in found], axis=1)
    half = len(ids) // 2
    np.testing.assert_array_equal(read, [ids[:72], ids[half:][:72], ids[:half][::-1][:72], ids[::-1][:72]])
    assert found[0]["reversed"].tolist() == [False, False, True, True]


@pytest.mark.parametrize("reuse_len", [0, 5, 24, 43])
def test_the_layout_of_a_row(batches, reuse_len):
    for batch in batches(range(8), reuse_len=reuse_len, mem_len=8 * bool(reuse_len)):
        assert (batch["target_weights"].sum(axis=1) == 8).all()
        assert not np.isin(batch["labels"], (3, 4)).any()
        assert not (batch["input_ids"] == 6).any()  # no <mask>
        for ids, segments in zip(batch["input_ids"], batch["segment_ids"], strict=True):
            first, second = np.flatnonzero(ids == 4)
            assert (reuse_len < first < second - 1, second, ids[47]) == (True, 46, 3)
            assert segments.tolist() == [0] * (first + 1) + [1] * (46 - first) + [2]
        if reuse_len == 24:
            assert ((batch["targets"] < 24).sum(axis=1) == 4).all()


def test_b_follows_a_about_half_of_the_time(batches, text):
    whole, follows = (text.read(0, len(text) + 200) >> 1).astype(np.uint8).tobytes(), []
    for batch in batches(range(60), pair_loss="next_sentence", bi_data=False):
        for ids, is_next in zip(batch["input_ids"], batch["is_next"], strict=True):
            first = ids.tolist().index(4)
            assert ids[:first].astype(np.uint8).tobytes() in whole
            assert ids[first + 1 : -2].astype(np.uint8).tobytes() in whole
            follows.append(is_next)
    assert 0.4 < np.mean(follows) < 0.6


def test_a_batch_depends_on_seed_step_and_row_alone(batches, text):
    whole, part = batches(range(3))[2], batches(range(2, 3), range(1, 3))[0]
    for name in whole:
        np.testing.assert_array_equal(part[name], whole[name][1:3])
    again = batches(range(len(text), len(text) + 1))[0]  # the same place in the text, a pass later
    np.testing.assert_array_equal(again["input_ids"][:, :24], batches()[0]["input_ids"][:, :24])
    assert (again["targets"] != batches()[0]["targets"]).any()


def test_the_masked_objective_corrupts_as_bert_does(batches):
    found, clean = batches(range(60), objective="masked"), batches(range(60))
    seen = np.array([np.take_along_axis(x["input_ids"], x["targets"], 1) for x in found])
    assert seen.shape[-1] == round(0.15 * 48)
    support.close([(seen == 6).mean(), (seen == [x["labels"] for x in found]).mean()], [0.8, 0.1], 0.03)
    assert all((a["input_ids"] != b["input_ids"]).sum(axis=1).max() <= 7 for a, b in zip(found, clean, strict=True))


@functools.cache
def span_lengths(unit, backwards):
    """Of the runs of targets in text whose words all have three pieces; and where in a word each run starts."""
    is_start = np.tile(np.arange(900) % 3 == 0, (40, 1))[:, :: -1 if backwards else 1]
    draws = tf.random.stateless_uniform([40, 900, 3], [0, 0])
    chosen = choose_targets(
        tf.constant(is_start),
        tf.ones([40, 900], tf.bool),
        tf.fill([40], backwards),
        60,
        draws,
        PretrainConfig(span_unit=unit),
    )
    edges = np.diff(np.pad(chosen.numpy()[:, :: -1 if backwards else 1], [(0, 0), (1, 1)]).astype(int))
    starts, ends = np.nonzero(edges == 1)[1], np.nonzero(edges == -1)[1]
    return ends - starts, starts % 3


@pytest.mark.parametrize("backwards", [False, True])
def test_spans_count_words_or_pieces(backwards):
    lengths, offsets = span_lengths("piece", backwards)
    assert not offsets.any()
    support.close(np.bincount(lengths)[1:6] / len(lengths), 60 / 137 / np.arange(1, 6), 0.04)
    lengths, offsets = span_lengths("word", backwards)
    assert not offsets.any()
    assert (lengths % 3 == 0).all()
    assert lengths.max() >= 15


def test_where_words_start():
    pieces = ["▁a", "ing", "<eod>", ",", "'", "=", ">", "!?", "明天", "~"]
    assert [x for x, starts in zip(pieces, word_starts(pieces), strict=True) if starts] == [
        "▁a",
        "<eod>",
        ",",
        "明天",
        "~",
    ]


def test_an_order_repeats_for_each_block():
    order = random_order(tf.random.stateless_uniform([1, 12], [0, 1]), 4).numpy().reshape(3, 4)
    assert sorted(order[0]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(order, order[0] + np.array([[0], [4], [8]]))


def test_the_2019_records(shared, command, tmp_path):
    folder = shared / "reference/legacy_records/tfrecords"
    config = PretrainConfig(seq_len=32, reuse_len=16, num_predict=6)
    data = PretrainingData(LegacyRows(str(folder), config, 4, 32000), config, None, 32000, 0)
    records = tf.data.TFRecordDataset(list(map(str, folder.glob("*.tfrecords")))).skip(8).take(4)
    stored = [tf.train.Example.FromString(x.numpy()).features.feature for x in records]
    [batch] = data.batches(range(2, 3), range(4))
    assert batch["reversed"].tolist() == [False, False, True, True]
    for n, record in enumerate(stored):
        ids, marks = (list(record[name].int64_list.value) for name in ("input", "is_masked"))
        wanted = [i for i, mark in zip(ids, marks, strict=True) if mark and i not in (3, 4)]
        assert batch["labels"][n][batch["target_weights"][n] > 0].tolist() == wanted

    flags = {"record_info_dir": folder, "model_dir": tmp_path, "n_layer": 1, "d_model": 16, "mem_len": 24, "xla": False}
    assert "made with train_batch_size=4, seq_len=32" in command("pretrain", **flags, seq_len=64, fails=True)
    command("pretrain", **flags, train_batch_size=8, train_steps=30, log_steps=10, learning_rate=0.02)
    first, _, last = support.read_jsonl(tmp_path / "train_log.jsonl")
    assert last["loss"] < first["loss"] - 1


def test_2019_records_say_their_cores_and_their_casing(tmp_path):
    (folder := tmp_path / "tfrecords").mkdir()
    (folder / "record_info-train-0-0.bsz-32.seqlen-32.reuse-16.uncased.bi.alpha-6.beta-1.fnp-6.json").touch()
    assert read_shape(str(folder), {})["uncased"]
    with pytest.raises(XLNetError, match="uncased=True"):
        read_shape(str(folder), {"uncased": False})
    assert [read_cores(str(folder), size) for size in (32, 4)] == [8, 1]
    (tmp_path / "corpus_info.json").write_text('{"num_core_per_host": 2}')
    assert read_cores(f"{folder}/", 32) == 2
