"""What each released format stored still opens. The samples were written when the format was released."""

import json
import pickle
import shutil

import numpy as np
import pytest

import xlnet_tf
from tests.plans import plan
from tests.support import AS_IN_2019, FIXTURES, close, prose, read_json, read_jsonl, write_csv
from xlnet_tf.data.pretraining.corpus import Corpus
from xlnet_tf.serving.repository import Servable

HOME = FIXTURES / "formats"
EXPECTED = read_json(HOME / "expected.json")
SECOND = HOME / "second_release"
ANSWERS = read_json(SECOND / "expected.json")
THIRD = HOME / "third_release"
THIRD_ANSWERS = read_json(THIRD / "expected.json")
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
    assert found.keys() - {"probability"} == expected.keys()  # which came later
    for name in expected:
        values = found[name]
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
    flags = TRAINING | AS_IN_2019 | {"train_file": run / "tags.jsonl", "task_type": "tagging", "max_seq_length": 8}
    assert "Resuming from step 2" in command("classify", **flags, model_dir=run, train_steps=3)
    before, after = (read_json(run / f"checkpoints/step-{n}/progress.json")["fixed"]["training data"] for n in (2, 3))
    assert int(before.split()[0]) == 40 < int(after.split()[0])
    assert "Resuming from step 3" in command("classify", **flags, model_dir=run, train_steps=3)


@pytest.mark.parametrize("path", [THIRD / "grouped", HOME / "model_v2"])
def test_a_model_with_groups_and_a_threshold_answers_and_passes_its_settings_on(path):
    same_answers(xlnet_tf.load(path).predict(THIRD_ANSWERS["texts"]), THIRD_ANSWERS["grouped"])
    child = plan(do_train=True, do_eval=True, train_file=THIRD / "tickets.csv", init_checkpoint=path)
    names = ("group_column", "eval_fraction", "labels", "skip_labels", "class_weights", "calibrate", "target_precision")
    assert [child.settings[x] for x in names] == ["customer", 0.25, ("neg", "pos"), ("unknown",), "balanced", True, 0.9]
    assert not xlnet_tf.load(path)._task.lineage.has_seen(child.evaluation.data.records).any()


def test_the_third_releases_held_out_rows_are_found_again_and_their_labels_never_copied(command, tmp_path):
    run = shutil.copytree(THIRD / "grouped", tmp_path / "run")
    before = read_json(run / "eval_results.json")
    labelled_hashes = read_json(run / "model/config.json")["task"]["trained_on"]["held_out_rows"]
    xlnet_tf.load(run).save(tmp_path / "copy/model")
    assert labelled_hashes[:16] not in (tmp_path / "copy/model/config.json").read_text()
    for home, flags in ((run, {"calibrate": True}), (run, {}), (tmp_path / "copy", {})):
        command("classify", "do_eval", model_dir=home, train_file=THIRD / "tickets.csv", **flags)
        after = read_json(home / "eval_results.json")
        assert after == pytest.approx({name: before[name] for name in after}, abs=1e-4)


def test_the_third_releases_refusal_outlasts_the_scores_that_held_it(command, gate_passes, tmp_path):
    run = shutil.copytree(THIRD / "refused", tmp_path / "run")
    assert not gate_passes(lambda: xlnet_tf.load(run / "model").export(tmp_path / "export"))
    assert gate_passes(lambda: xlnet_tf.load(THIRD / "grouped").export(tmp_path / "export"))
    command("classify", "do_eval", model_dir=run, eval_file=write_csv(tmp_path / "a.csv", [("a bad day", "neg")]))
    assert "learned_nothing" not in read_json(run / "eval_results.json")
    assert not gate_passes(lambda: xlnet_tf.load(run).export(tmp_path / "export"))


def test_a_released_pickle_keeps_its_refusal(gate_passes, tmp_path):
    class Released:
        def __reduce__(self):
            contents = {path.name: path.read_bytes() for path in (THIRD / "refused/model").iterdir()}
            state = {"results": read_json(THIRD / "refused/eval_results.json"), "history": []}
            return xlnet_tf.api.model._from_files, (contents, "float32"), state

    model = pickle.loads(pickle.dumps(Released()))
    assert not gate_passes(lambda: model.export(tmp_path))
    assert pickle.loads(b"cxlnet_tf.api.predictions\nPredictions\n.") is type(model.predict(["a day"]))


def test_the_third_releases_checkpoint_resumes_with_its_split(command, tmp_path):
    run = shutil.copytree(THIRD / "unfinished", tmp_path / "run")
    flags = {"model_dir": run, "train_file": THIRD / "tickets.csv", "init_checkpoint": "start", "xla": False}
    output = command("classify", "do_train", "do_eval", **flags, log_steps=1, eval_steps=2, best_metric="eval_loss")
    assert "rows have changed" not in output
    expected = THIRD_ANSWERS["unfinished"]
    close([line["loss"] for line in read_jsonl(run / "train_log.jsonl")], expected["losses"], 1e-5)
    close(read_json(run / "eval_results.json")["eval_loss"], expected["eval_loss"], 1e-5)
    assert "labelled_rows" not in (run / "model/config.json").read_text()


def test_hashes_in_a_released_hub_folder_are_read_and_a_model_with_none_says_so():
    rows = [{"text": "we old the long saw awful new then long", "label": "neg"}, {"text": "a river", "label": "pos"}]
    assert xlnet_tf.load(THIRD / "hub").evaluate(rows)["eval_seen_rows"] == 1
    assert xlnet_tf.load(SECOND / "calibrated").evaluate(rows)["eval_seen_rows_unknown"]


def test_a_later_version_is_refused(tmp_path):
    path = shutil.copytree(HOME / "model_v1", tmp_path / "model") / "config.json"
    path.write_text(json.dumps(read_json(path) | {"format_version": 3}))
    with pytest.raises(xlnet_tf.XLNetError, match="Upgrade xlnet-tf"):
        xlnet_tf.load(path.parent)
