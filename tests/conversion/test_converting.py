"""Starting from a BERT-family encoder: the cache, and what the converted model can do."""

import errno
import json
import shutil

import numpy as np
import pytest

import xlnet_tf
from tests import encoders, every_task, support
from tests.support import close, read_json
from xlnet_tf import XLNetError
from xlnet_tf.conversion import adapting, converting, teaching
from xlnet_tf.serving.formats.standalone import Predictor
from xlnet_tf.serving.repository import Servable
from xlnet_tf.training import watch
from xlnet_tf.weights import folder, saving

pytestmark = pytest.mark.slow

TEXTS = ["The film was good.", "a bad day"]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """An encoder, and a cache that holds its conversion."""
    home = tmp_path_factory.mktemp("converted")
    encoder = encoders.write(home / "tiny-bert", pooling="cls")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setattr(teaching, "chosen_length", lambda *_: 2)
        patch.setattr(adapting, "read_docstrings", lambda: [(x, "", None) for x in support.prose(1000).splitlines()])
        xlnet_tf.load(encoder)
    return encoder, home / "cache"


@pytest.fixture
def encoder(converted, monkeypatch):
    """It can come from the cache only."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(converted[1]))
    monkeypatch.setattr(adapting, "adapt", lambda *_: pytest.fail("It was converted again."))
    return converted[0]


@pytest.fixture
def conversions(encoder, tmp_path, monkeypatch):
    """With an empty cache, and a conversion that takes no time. Lists each one that is made."""
    made, ready = [], converting.convert(adapting.BertEncoder(str(encoder), "", ""), None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(adapting, "adapt", lambda source, *_: made.append(source.origin) or ready)
    return made


def entries(cache):
    return [path for path in cache.glob("xlnet-tf/converted/*") if path.suffix != ".lock"]


def expected_vectors(model, pooling):
    weights, special = encoders.random_weights(), model.tokenizer.special
    rows = ([special.cls, *ids, special.sep] for ids in model.tokenizer.encode(TEXTS))
    states = [encoders.bert_states(weights, row, [0] * len(row)) for row in rows]
    vectors = np.array([{"cls": x[0], "max": x.max(0), "mean": x.mean(0)}[pooling] for x in states])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("pooling", ["cls", "max"])
def test_embed_and_the_export_pool_as_the_source_does(encoder, tmp_path, pooling):
    model = xlnet_tf.load(encoders.write(tmp_path / "same-weights", pooling=pooling))
    vectors = model.embed(TEXTS)
    close(vectors, expected_vectors(model, pooling), 0.06)
    assert np.abs(vectors - expected_vectors(model, "mean")).max() > 0.2
    close(model.predict(TEXTS)["embedding"], vectors)
    assert np.linalg.norm(model.embed(TEXTS, normalize=False), axis=1).min() > 2


def test_the_folder_records_its_source(encoder, command, tmp_path):
    for form in ("native", "huggingface"):
        for _ in range(2):  # its own card does not stop it from being replaced
            command("convert", init_checkpoint=encoder, output_dir=tmp_path / form, format=form)
        card = (tmp_path / form / "README.md").read_text()
        assert all(x in card for x in ("    tiny-bert\n", "    mit\n", "converted, not pretrained with permutations"))
        assert str(encoder.parent) not in card + (tmp_path / form / "config.json").read_text()
        model = xlnet_tf.load(tmp_path / form)
        assert (model.config.converted_from, model.config.source_license) == ("tiny-bert", "mit")
        close(model.embed(TEXTS), xlnet_tf.load(encoder).embed(TEXTS))
    (tmp_path / "native/README.md").write_text("My notes")
    assert "holds other files" in command(
        "convert", init_checkpoint=encoder, output_dir=tmp_path / "native", fails=True
    )


def test_the_cache_holds_an_ordinary_model_folder(encoder, converted):
    [entry] = entries(converted[1])
    assert "converted, not pretrained" in (entry / "README.md").read_text()
    assert read_json(entry / "config.json")["task"]["pooling"] == "cls"


def test_a_cache_that_cannot_be_written_is_named(encoder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(encoder / "config.json"))
    with pytest.raises(XLNetError, match="Set XDG_CACHE_HOME"):
        xlnet_tf.load(encoder)


def test_it_cannot_predict_words_yet(encoder):
    model = xlnet_tf.load(encoder)
    for attempt in (lambda: model.fill("a <mask>"), lambda: model.score(TEXTS), lambda: model.generate(TEXTS)):
        with pytest.raises(XLNetError, match="Continue its pretraining first, with `xlnet-tf pretrain`"):
            attempt()


def test_the_key_is_the_content_and_the_recipe(conversions, tmp_path, monkeypatch):
    first = encoders.write(tmp_path / "first")
    other = encoders.write(tmp_path / "other", encoders.random_weights(seed=1))
    cased = shutil.copytree(first, tmp_path / "cased")
    (cased / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    for source in (first, shutil.copytree(first, tmp_path / "copy"), other, cased):
        assert xlnet_tf.load(source).config.converted_from == source.name
    monkeypatch.setattr(adapting, "RECIPE_VERSION", adapting.RECIPE_VERSION + 1)
    xlnet_tf.load(first)
    assert conversions == [str(x) for x in (first, other, cased, first)]


def test_a_full_disk_or_damage_leaves_no_half_model(encoder, conversions, command, tmp_path, monkeypatch):
    def write_half(path, *_):
        support.Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(folder, "write_tensors", write_half)
        assert "The disk is full" in command("embed", init_checkpoint=encoder, text="a", fails=True)
    assert entries(tmp_path / "cache") == []
    expected = xlnet_tf.load(encoder).embed(TEXTS)
    [entry] = entries(tmp_path / "cache")
    (entry / "model.safetensors").write_bytes(b"half")
    shutil.copytree(entry, entry.with_name(f".partial-{entry.name}-killed"))
    close(xlnet_tf.load(encoder).embed(TEXTS), expected, 0)
    assert entries(tmp_path / "cache") == [entry]
    assert len(conversions) == 3


def test_text_of_the_users_own_stays_out_of_the_cache(encoder, conversions, tmp_path):
    xlnet_tf.load(encoder, input_glob="private.txt")
    assert len(conversions) == 1
    assert not (tmp_path / "cache").exists()


def test_settings_that_would_have_no_effect_are_refused(encoder):
    with pytest.raises(XLNetError, match=r"is an XLNet already.*`train_steps=`"):
        xlnet_tf.load(support.FIXTURES / "formats/model_v1", train_steps=5)
    with pytest.raises(XLNetError, match="has its own config and vocabulary"):
        xlnet_tf.load(encoder, spiece_model_file=support.VOCABULARY)
    with pytest.raises(XLNetError, match="Fine-tune it first"):
        xlnet_tf.fine_tune({"text": TEXTS, "label": ["a", "b"]}, model_size="tiny", teacher=encoder)


def test_a_poor_conversion_is_refused_and_the_next_try_goes_on(command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(teaching, "chosen_length", lambda *_: 2)
    encoder = encoders.write(tmp_path / "bert", encoders.random_weights(positions=5))
    (tmp_path / "a.txt").write_text(support.prose(1000))
    flags = {"init_checkpoint": encoder, "output_dir": tmp_path / "out", "input_glob": tmp_path / "a.txt"}
    output = command("convert", **flags, fails=True)
    assert all(x in output for x in ("Sentences", "Pairs", "Long texts", "is poor", "Its 2 steps are kept"))
    output = command("convert", **flags, fails=True)
    assert all(x in output for x in ("Going on from the 2 steps", "Its 4 steps are kept"))
    assert "has taken 4 steps already" in command("convert", **flags, train_steps=3, fails=True)
    assert not (tmp_path / "out").exists()


def test_an_interrupted_conversion_ends_as_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(teaching, "_ROUND", 6)
    monkeypatch.setattr(teaching, "_WARMUP_STEPS", 2)
    monkeypatch.setattr(teaching, "_WITH_A_HEAD", teaching.Patience(least_gain=1.0, least_rounds=1))
    encoder, _ = encoders.write_with_head(tmp_path / "bert", "SequenceClassification", 2)
    (tmp_path / "a.txt").write_text(support.prose(1000))
    whole = xlnet_tf.load(encoder, input_glob=tmp_path / "a.txt")
    steps = []

    def on_step(watcher, step):
        steps.append(step)
        watcher.stop_requested = step in (8, 21)  # while the length is open, and while the rate decays

    monkeypatch.setattr(watch._Watcher, "on_step", on_step)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt, match="Run it again to resume"):
            xlnet_tf.load(encoder, input_glob=tmp_path / "a.txt")
    resumed = xlnet_tf.load(encoder, input_glob=tmp_path / "a.txt")
    assert steps == list(range(1, 30))
    np.testing.assert_equal(saving.values(resumed._task), saving.values(whole._task))
    assert entries(tmp_path / "cache") == []


def test_a_classifier_trains_resumes_and_serves_raw_text(encoder, command, tmp_path):
    start = shutil.copytree(encoder, tmp_path / "tiny-bert")
    flags = {"init_checkpoint": start, "train_file": support.write_csv(tmp_path / "a.csv", support.reviews(300))}
    flags |= {"model_dir": tmp_path / "run", "xla": False, "summary_type": "mean"}
    output = command("classify", "do_train", "do_eval", **flags, train_steps=20)
    assert "at rate 0.001." in output
    shutil.rmtree(start)
    command("classify", "do_train", "do_eval", **flags, train_steps=300, learning_rate=0.01, export_dir=tmp_path / "x")
    assert read_json(tmp_path / "run/eval_results.json")["eval_accuracy"] > 0.9
    texts = np.array(["The film was GRÉAT".encode(), b"the film was awful"], object)
    assert Servable(str(tmp_path / "x/1")).predict("serving_default", {"text": texts})["label"].tolist() == [
        b"pos",
        b"neg",
    ]
    assert "converted, not pretrained" in (tmp_path / "x/README.md").read_text()
    assert read_json(tmp_path / "x/1/assets.extra/model.json")["source_license"] == "mit"


@pytest.mark.parametrize("name", [x for x in every_task.TRAINABLE if x not in ("pretraining", "classification")])
def test_every_task_takes_it(encoder, command, tmp_path, name):
    script, flags = every_task.command_line(name, tmp_path, support.MICRO | {"init_checkpoint": encoder})
    if name in ("tagging", "question_answering"):  # which find offsets in the export
        flags |= {"export_dir": tmp_path / "export", "force_export": True}  # two steps learn nothing
    command(script, **flags, train_steps=2, model_dir=tmp_path / "run")
    assert read_json(tmp_path / "run/eval_results.json")
    assert read_json(tmp_path / "run/model/config.json")["task"].get("pooling") == {"contrastive": "cls"}.get(name)
    assert "converted, not pretrained" in (tmp_path / "run/model/README.md").read_text()


@pytest.mark.parametrize("form", ["onnx", "litert"])
def test_the_other_formats_take_it(encoder, tmp_path, form):
    model = xlnet_tf.load(encoder)
    predictor = Predictor(support.Path(model.export(tmp_path, format=form)))
    close([predictor.predict(text)["embedding"] for text in TEXTS], model.embed(TEXTS))


@pytest.mark.parametrize("pooling", ["cls", "max"])
def test_an_export_pools_a_long_text_as_embed_does(encoder, tmp_path, pooling):
    model = xlnet_tf.load(encoder, pooling=pooling)
    texts = [support.prose(20), "a bad day"]
    export = Servable(model.export(tmp_path, long_documents=True))
    served = export.predict("serving_default", {"text": np.array([x.encode() for x in texts], object)})
    close(served["embedding"], model.embed(texts))


def test_pretraining_starts_at_the_unigram_loss(encoder, command, tmp_path):
    text = support.prose(3000)
    (tmp_path / "a.txt").write_text(text)
    flags = {"seq_len": 32, "train_steps": 150, "learning_rate": 0.003, "model_dir": tmp_path / "run"}
    command("pretrain", init_checkpoint=encoder, input_glob=tmp_path / "a.txt", **flags)
    _, counts = np.unique(xlnet_tf.load(encoder).tokenizer.encode([text]), return_counts=True)
    unigram = -(counts / counts.sum() * np.log(counts / counts.sum())).sum()
    assert support.read_jsonl(tmp_path / "run/eval_log.jsonl")[0]["eval_loss"] == pytest.approx(unigram, abs=0.2)
    [best, *_] = xlnet_tf.load(tmp_path / "run").fill("the <mask> was good")
    assert best.fills[0] in encoders.PIECES


def test_two_processes_and_a_kill_convert_once(tmp_path):
    flags = {
        "init_checkpoint": encoders.write(tmp_path / "bert"),
        "text": "a day",
        "env": {"XDG_CACHE_HOME": str(tmp_path)},
    }
    with support.start("embed", **flags) as killed:
        assert "Converting it" in killed.stdout.readline()
        others = [support.start("embed", **flags) for _ in range(2)]
        assert all("Waiting for it" in process.stdout.readline() for process in others)
        killed.kill()
    outputs = [support.finish(process) for process in others]
    assert sorted("Agreement with the encoder" in output for output in outputs) == [False, True]
    assert outputs[0].splitlines()[-1] == outputs[1].splitlines()[-1]
    assert len(entries(tmp_path)) == 1


def test_workers_get_the_chiefs_conversion(encoder, converted, command, tmp_path):
    flags = {"init_checkpoint": encoder, "train_file": support.write_csv(tmp_path / "a.csv", support.reviews(40))}
    flags |= {"train_steps": 3, "log_steps": 1, "dropout": 0, "dropatt": 0, "xla": False, "learning_rate": 0.01}
    flags["use_summ_proj"] = False  # so no linear start, whose states each side would compute in other batches
    # In two parts, as the workers take it, so that both round alike.
    command("classify", "do_train", **flags, accumulation_steps=2, model_dir=tmp_path / "one")
    cluster, workers = {"worker": support.free_addresses(2)}, []
    for n, cache in enumerate((converted[1], tmp_path / "empty")):
        env = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}})}
        env["XDG_CACHE_HOME"] = str(cache)
        workers.append(support.start("classify", "do_train", **flags, model_dir=tmp_path / "two", env=env))
    assert "Waiting for the chief" in [support.finish(worker) for worker in workers][1]
    one, two = ([x["loss"] for x in support.read_jsonl(tmp_path / run / "train_log.jsonl")] for run in ("one", "two"))
    close(two, one, 1e-6)
