"""What each released format stored still opens. The samples were written when the format was released."""

import json
import shutil

import pytest

import xlnet_tf
from tests.support import FIXTURES, close, prose, read_json, read_jsonl
from xlnet_tf.data.pretraining.corpus import Corpus

HOME = FIXTURES / "formats"
EXPECTED = read_json(HOME / "expected.json")


def test_model_folder_1():
    model = xlnet_tf.load(HOME / "model_v1")
    assert model.labels == ("neg", "pos")
    close(model.predict(["a good day"])["logits"], EXPECTED["logits"], 1e-5)


def test_model_folder_1_of_a_converted_encoder():
    model = xlnet_tf.load(HOME / "converted_v1")
    assert (model.config.converted_from, model.config.source_license) == ("tiny-bert", "mit")
    close(model.embed(["A good café, 字"]), read_json(HOME / "converted_v1.json")["embedding"], 1e-5)


def test_corpus_1():
    corpus = Corpus(str(HOME / "corpus_v1"))
    assert corpus.tokenizer().decode(corpus.read(0, len(corpus)) >> 1) == " ".join(prose(60).split())


def test_checkpoint_1_resumes(command, tmp_path):
    run = shutil.copytree(HOME / "checkpoint_v1", tmp_path / "run")
    flags = {"train_batch_size": 2, "train_steps": 4, "log_steps": 1, "learning_rate": 0.01, "xla": False}
    command("pretrain", "nodo_eval", **flags, n_layer=1, corpus_dir=HOME / "corpus_v1", model_dir=run)
    close([line["loss"] for line in read_jsonl(run / "train_log.jsonl")], EXPECTED["losses"], 1e-5)


def test_a_later_version_is_refused(tmp_path):
    path = shutil.copytree(HOME / "model_v1", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(read_json(path) | {"format_version": 2}))
    with pytest.raises(xlnet_tf.XLNetError, match="Upgrade xlnet-tf"):
        xlnet_tf.load(path.parent)
