import math

import numpy as np
import pytest

import xlnet_tf
from tests import support
from tests.support import MICRO, read_json, read_jsonl

QUICK = MICRO | {"seq_len": 24, "mem_len": 16, "train_batch_size": 8, "learning_rate": 0.005, "train_steps": 30}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("text") / "a.txt").write_text(support.prose(400))
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"objective": "permutation", "pair_loss": "next_sentence", "span_unit": "piece", "perm_size": 4},
        {"objective": "causal", "eval_mem_len": 64, "same_length": True},
        {"objective": "masked", "pair_loss": "sentence_order", "mem_len": 0, "bi_data": False, "use_spans": False},
    ],
    ids=lambda flags: flags["objective"],
)
def test_each_objective_learns(command, text, tmp_path, flags):
    from_random_weights = QUICK | support.AS_IN_2019 | {"init_checkpoint": ""}
    command("pretrain", **from_random_weights | flags, input_glob=text, model_dir=tmp_path, eval_steps=20)
    history, results = read_jsonl(tmp_path / "eval_log.jsonl"), read_json(tmp_path / "eval_results.json")
    assert [line["step"] for line in history] == [0, 20, 30]
    assert history[0]["eval_loss"] == pytest.approx(math.log(200), abs=0.1)
    assert results["eval_loss"] == history[-1]["eval_loss"] < 4.2  # the targets are fixed
    assert results["eval_perplexity"] == pytest.approx(math.exp(results["eval_loss"]))
    assert ("eval_pair_accuracy" in results) == ("pair_loss" in flags)


@pytest.mark.slow
def test_from_raw_text_through_a_small_model_to_an_export(command, text, tmp_path):
    command("prepare", input_glob=text, save_dir=tmp_path / "corpus", vocab_size=80, uncased=True)
    assert "already prepared" in command(
        "prepare", input_glob=text, save_dir=tmp_path / "corpus", vocab_size=80, uncased=True
    )
    command("prepare", input_glob=support.ROOT / "LICENSE", save_dir=tmp_path / "corpus", split="dev", vocab_size=200)
    assert (tmp_path / "corpus/dev/corpus.json").exists()
    small = {"model_size": "tiny", "share_layers": True, "embedding_size": 8, "train_steps": 5, "xla": False}
    command("pretrain", **small, corpus_dir=tmp_path / "corpus", model_dir=tmp_path / "first")
    first = xlnet_tf.load(tmp_path / "first")
    assert (len(first.backbone.blocks), first.backbone.embedding.table.shape) == (1, (len(first.tokenizer), 8))

    more = {"init_checkpoint": tmp_path / "first", "input_glob": text, "train_steps": 2, "xla": False}
    assert "where n_layer is 2" in command("pretrain", **more, n_layer=3, model_dir=tmp_path / "second", fails=True)
    assert " tensors).\n" in command("pretrain", **more, seq_len=32, model_dir=tmp_path / "second")
    second = xlnet_tf.load(tmp_path / "second")
    assert (second.config, second.tokenizer.proto, second.tokenizer.uncased) == (
        first.config,
        first.tokenizer.proto,
        True,
    )

    flags = {"train_file": support.write_csv(tmp_path / "a.csv", support.reviews(8)), "train_steps": 2, "xla": False}
    flags |= {
        "init_checkpoint": tmp_path / "second",
        "model_dir": tmp_path / "third",
        "export_dir": tmp_path / "export",
    }
    assert "Newly initialized: summary, logits. Unused: lm" in command("classify", "do_train", **flags)
    assert (tmp_path / "export/1/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, {}, "No file matches"),
        (b" \n", {}, "There is no text in {path}"),
        (b" \n", {"init_checkpoint": "", "model_size": "tiny"}, "There is no text in {path}"),
        (b"Good day.", {}, "{path} is too small"),
        (bytes(range(256)) * 9, {}, "{path} holds bytes that are not text"),
        (b"x", {"num_predict": 85}, "num_predict 85 is more than the 21 text tokens"),
        (b"x", {"reuse_len": 22}, "Make it at most 19"),
    ],
    ids=range(7),
)
def test_text_or_lengths_that_cannot_work(command, tmp_path, content, flags, message):
    path = tmp_path / "a.txt"
    if content:
        path.write_bytes(content)
    assert message.format(path=path) in command(
        "pretrain", **QUICK | flags, input_glob=path, model_dir=tmp_path / "run", fails=True
    )


def test_a_preset_starts_at_the_unigram_entropy(command, tmp_path):
    (tmp_path / "text.txt").write_text(text := support.prose(2000))
    flags = {"model_size": "tiny", "n_layer": 1, "spiece_model_file": support.VOCABULARY, "train_steps": 1}
    command("pretrain", "noxla", "nouse_spans", **flags, input_glob=tmp_path / "text.txt", model_dir=tmp_path / "run")
    [ids] = support.Tokenizer(support.VOCABULARY).encode([text])
    shares = np.unique(ids, return_counts=True)[1] / len(ids)
    first = support.read_jsonl(tmp_path / "run/eval_log.jsonl")[0]
    assert first["eval_loss"] == pytest.approx(-(shares * np.log(shares)).sum(), abs=0.25)
