"""What each released format stored still opens. The samples were written when the format was released."""

import json
import shutil

import numpy as np
import pytest

import xlnet_tf
from tests.support import FIXTURES, MICRO, close, prose, read_json, read_jsonl
from xlnet_tf.data.pretraining.corpus import Corpus
from xlnet_tf.serving.repository import Servable

HOME = FIXTURES / "formats"
EXPECTED = read_json(HOME / "expected.json")
SECOND = HOME / "second_release"
ANSWERS = read_json(SECOND / "expected.json")
TRAINING = {"do_train": True, "xla": False, "log_steps": 1, "learning_rate": 0.01, "train_batch_size": 4}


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


def same_answers(found, expected):
    assert found.keys() == expected.keys()
    for name, values in found.items():
        if values.dtype.kind == "f":
            close(values, expected[name], 1e-5)
        else:
            assert values.astype(str).tolist() == np.array(expected[name]).astype(str).tolist(), name


@pytest.mark.parametrize("name", ["calibrated", "tagger"])
def test_the_second_releases_models(name):
    same_answers(xlnet_tf.load(SECOND / name).predict(ANSWERS["texts"]), ANSWERS[name])


def test_the_second_releases_model_finds_its_held_out_rows(command, tmp_path):
    run = shutil.copytree(SECOND / "calibrated", tmp_path / "run")
    results = xlnet_tf.load(run).results
    command("classify", "do_eval", model_dir=run, train_file=SECOND / "reviews.csv")
    assert results["eval_loss"] == pytest.approx(xlnet_tf.load(run).results["eval_loss"], abs=1e-5)


def test_the_second_releases_lora_checkpoint_resumes(command, tmp_path):
    run = shutil.copytree(SECOND / "lora", tmp_path / "run")
    close(xlnet_tf.load(run).predict(ANSWERS["texts"])["logits"], ANSWERS["lora"]["logits"], 1e-5)
    command("classify", **TRAINING, model_dir=run, train_file=SECOND / "reviews.csv", lora_rank=2, train_steps=4)
    close([line["loss"] for line in read_jsonl(run / "train_log.jsonl")], ANSWERS["lora"]["losses"], 1e-5)


def test_the_second_releases_export_answers():
    texts = np.array([text.encode() for text in ANSWERS["texts"]], object)
    same_answers(Servable(str(SECOND / "export/1")).predict("serving_default", {"text": texts}), ANSWERS["calibrated"])


def test_a_tagger_that_read_only_first_windows_goes_on_with_all(command, tmp_path):
    run = shutil.copytree(HOME / "tagger_checkpoint_v1", tmp_path / "run")
    flags = TRAINING | MICRO | {"train_file": run / "tags.jsonl", "task_type": "tagging", "max_seq_length": 8}
    assert "Resuming from step 2" in command("classify", **flags, model_dir=run, train_steps=3)
    before, after = (read_json(run / f"checkpoints/step-{n}/progress.json")["fixed"]["training data"] for n in (2, 3))
    assert int(before.split()[0]) == 40 < int(after.split()[0])
    assert "Resuming from step 3" in command("classify", **flags, model_dir=run, train_steps=3)


def test_a_later_version_is_refused(tmp_path):
    path = shutil.copytree(HOME / "model_v1", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(read_json(path) | {"format_version": 2}))
    with pytest.raises(xlnet_tf.XLNetError, match="Upgrade xlnet-tf"):
        xlnet_tf.load(path.parent)
