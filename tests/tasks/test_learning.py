"""What small models can and cannot learn, on made-up data whose right answer is known."""

import math
import random

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import support
from tests.support import AS_IN_2019, BAD, FILLER, GOOD, read_json, write_csv
from xlnet_tf.data.pretraining import corpus
from xlnet_tf.data.pretraining.inputs import PretrainingData
from xlnet_tf.data.pretraining.rows import CorpusRows

pytestmark = pytest.mark.slow
QUICK = AS_IN_2019 | {
    "model_config_path": support.MICRO_CONFIG,
    "dropout": 0,
    "dropatt": 0,
    "learning_rate": 0.004,
    "warmup_steps": 50,
    "train_batch_size": 32,
}


def pretrain_on_ids(command, folder, sentences, **flags):
    folder.mkdir(exist_ok=True)
    (folder / "ids.txt").write_text("\n".join(" ".join(map(str, ids)) for ids in sentences))
    text = {"input_glob": folder / "ids.txt", "sp_path": support.VOCABULARY, "save_dir": folder / "corpus"}
    command("prepare", "nofrom_raw_text", "nouse_eod", **text)
    command("pretrain", **QUICK | flags, corpus_dir=folder / "corpus", model_dir=folder / "run")
    return read_json(folder / "run/eval_results.json")["eval_loss"]


@pytest.mark.parametrize("objective", ["permutation", "causal", "masked"])
def test_random_pieces_stay_at_chance(command, tmp_path, objective):
    """A target that could see itself, by any path, would soon fall far below log 16."""
    ids = np.random.default_rng(0).integers(20, 36, (40_000, 6))
    loss = pretrain_on_ids(command, tmp_path, ids, objective=objective, seq_len=24, mem_len=24, train_steps=700)
    if objective == "masked":  # a fifth of its targets are not hidden, so only those that are count
        task = xlnet_tf.load(tmp_path / "run")._task
        rows = CorpusRows(
            corpus.Corpus(str(tmp_path / "corpus")).split(4000)[1], task.settings, task.tokenizer.special, 8, 1
        )
        state, total, weight = task.initial_state(8), 0, 0
        for batch in PretrainingData(rows, task.settings, task.tokenizer, 200, 1).batches(range(40), range(8)):
            hidden = np.take_along_axis(batch["input_ids"], batch["targets"], 1) == 6
            found = task.loss(batch | {"target_weights": hidden.astype(np.float32)}, state, None)
            state, total, weight = found.state, total + found.total, weight + found.weight
        loss = float(total / weight)
    assert loss == pytest.approx(math.log(16), abs=0.04)


def test_memory_copies_from_beyond_the_window(command, tmp_path):
    """Each piece repeats the one 10 places back nine times in ten, and the window is 8."""
    rng = np.random.default_rng(0)
    ids = rng.integers(20, 28, (20_000, 10))
    for n in range(1, len(ids)):
        ids[n] = np.where(rng.random(10) < 0.9, ids[n - 1], ids[n])
    flags = {"objective": "causal", "seq_len": 8, "train_steps": 800, "init_std": 0.1}
    with_memory, without = (pretrain_on_ids(command, tmp_path / str(n), ids, **flags, mem_len=n) for n in (8, 0))
    assert with_memory < 0.7
    assert without > 1.8


@pytest.mark.parametrize(("objective", "joint"), [("permutation", 1 / 2), ("masked", 1 / 4)])
def test_new_york_and_san_francisco(command, tmp_path, objective, joint):
    """The paper's example (section 2.6), with `old house` and `new film` as the two pairs."""
    rng, tokenizer = random.Random(0), xlnet_tf.Tokenizer(support.VOCABULARY)
    sentences = tokenizer.encode(f"we saw the {rng.choice(['old house', 'new film'])} then" for _ in range(20_000))
    flags = {"objective": objective, "seq_len": 24, "mem_len": 0, "num_predict": 7, "bi_data": False, "init_std": 0.1}
    pretrain_on_ids(command, tmp_path, sentences, **flags, train_steps=1200)
    task, ids = xlnet_tf.load(tmp_path / "run")._task, np.array([sentences[0] * 2], np.int32)
    rank, targets = np.full_like(ids, -1), np.array([[3, 4]], np.int32)
    rank[0, 3:5], found = (0, 1), {}
    for pair in ("old house", "new film", "old film"):
        [wanted] = tokenizer.encode([pair])
        ids[0, 3:5] = wanted if objective == "permutation" else tokenizer.special.mask
        logits = task.logits_in_order(*map(tf.constant, (ids, ids > 0, rank, targets)))[0][0].numpy()
        found[pair] = np.prod((np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[[0, 1], wanted])
    print(objective, found)
    assert list(found.values()) == pytest.approx([joint, joint, 0.5 - joint], abs=0.07)


def test_a_deciding_word_up_to_ten_windows_back(command, tmp_path):
    rng = random.Random(0)

    def documents(count):
        for n in range(count):
            words = rng.choices(FILLER, k=11 * 14)
            words[rng.randrange(10 * 14)] = rng.choice(GOOD if n % 2 else BAD)
            yield " ".join(words), n % 2

    flags = QUICK | {
        "train_file": write_csv(tmp_path / "a.csv", documents(2000)),
        "eval_file": write_csv(tmp_path / "b.csv", documents(400)),
    }
    flags |= {"max_seq_length": 16, "train_steps": 300, "learning_rate": 0.002, "do_train": True, "do_eval": True}
    command("classify", "long_documents", **flags, model_dir=tmp_path / "long")
    assert "2,000 of 2,000 rows are cut" in command("classify", **flags, keep="tail", model_dir=tmp_path / "tail")
    long, tail = (read_json(tmp_path / x / "eval_results.json")["eval_accuracy"] for x in ("long", "tail"))
    print(f"long documents {long}, the last window {tail}")
    assert long >= 0.95
    assert 0.42 < tail < 0.58


def test_rewriting_dates(command, tmp_path):
    months = "January February March April May June July August September October November December".split()  # noqa: SIM905
    dates = [
        (f"{name} {day}, {year}", f"{year}-{month:02}-{day:02}")
        for month, name in enumerate(months, 1)
        for day in range(1, 29)
        for year in range(1990, 2020)
    ]
    flags = {
        "train_file": write_csv(tmp_path / "a.csv", dates, ("prompt", "completion")),
        "model_dir": tmp_path / "run",
    }
    flags |= {
        "model_size": "tiny",
        "xla": False,
        "vocab_size": 200,
        "train_steps": 1200,
        "learning_rate": 0.003,
        "max_completion_length": 12,
    }
    command("classify", "do_train", "do_eval", **flags, task_type="completion", init_std=0.1, dropout=0, dropatt=0)
    print(results := read_json(tmp_path / "run/eval_results.json"))
    assert results["eval_exact_match"] >= 0.95
    assert xlnet_tf.load(tmp_path / "run").generate(["May 17, 2003"], temperature=0) == ["2003-05-17"]


def test_contrastive_training_raises_spearman(command, shared, tmp_path):
    flags = {"task_name": "sts-b", "data_dir": shared / "data/glue/STS-B", "task_type": "contrastive", "min_score": 3.5}
    flags |= {
        "model_size": "tiny",
        "vocab_size": 4000,
        "uncased": True,
        "xla": False,
        "max_seq_length": 40,
        "do_train": True,
        "do_eval": True,
    }
    command("classify", **flags, train_steps=1, learning_rate=0, model_dir=tmp_path / "untrained")
    command("classify", **flags, epochs=5, model_dir=tmp_path / "trained")
    before, after = (read_json(tmp_path / x / "eval_results.json")["eval_spearmanr"] for x in ("untrained", "trained"))
    print(f"dev Spearman {before:.3f} before, {after:.3f} after")
    assert after > before + 0.02
