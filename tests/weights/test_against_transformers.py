"""transformers as a second right answer. These need the `compare` extra."""

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task, support
from tests.support import close
from xlnet_tf import Model
from xlnet_tf.inference.generation import Generator

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {"vocab_size": 200, "n_layer": 2, "d_model": 32, "n_head": 2, "d_inner": 48, "initializer_range": 0.3}
BASE = {"n_layer": 12, "d_model": 768, "n_head": 12, "d_inner": 3072}
TEXTS = ["The film was very good.", 'Zoë saw "a bad day" and 明天']


def theirs(cls, size=SMALL, **changes):
    torch.manual_seed(0)
    return cls(transformers.XLNetConfig(ff_activation="gelu_new", **size | changes)).eval()


def compare_two_streams(ours, peer, tolerance):
    rng = np.random.default_rng(0)
    ids, segments = rng.integers(9, 200, (2, 24)), rng.integers(0, 2, (2, 24))
    mask, mapping = rng.random((2, 24, 24)) < 0.3, np.eye(24, dtype=np.float32)[rng.permutation(24)[:10].reshape(2, 5)]
    inputs = {"input_ids": torch.tensor(ids), "token_type_ids": torch.tensor(segments)}
    with torch.no_grad():
        hidden = peer.transformer(**inputs).last_hidden_state
        logits = peer(**inputs, perm_mask=torch.tensor(mask).float(), target_mapping=torch.tensor(mapping)).logits
    close(ours.backbone(ids, segment_ids=segments).hidden, hidden, tolerance)
    query = ours.backbone(ids, segment_ids=segments, perm_mask=mask, target_mapping=mapping).query_hidden
    close(ours._task.logits(query), logits, tolerance)


@pytest.mark.parametrize("layout", ["safetensors", "zip", "legacy"])
def test_their_language_model_loads(tmp_path, layout):
    peer = theirs(transformers.XLNetLMHeadModel)
    peer.save_pretrained(tmp_path)
    if layout != "safetensors":
        (tmp_path / "model.safetensors").unlink()
        torch.save(peer.state_dict(), tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=layout == "zip")
    compare_two_streams(xlnet_tf.load(tmp_path), peer, 1e-4)


@pytest.mark.parametrize(
    "config", [{}, {"untie_r": False, "ff_activation": "relu"}, {"share_layers": True, "clamp_len": 5}]
)
def test_our_language_model_opens_there(tmp_path, config):
    ours = Model(every_task.make("pretraining", config=config))
    ours.save(tmp_path / "hub", "huggingface")
    peer, info = transformers.XLNetLMHeadModel.from_pretrained(tmp_path / "hub", output_loading_info=True)
    assert not any(info.values())
    compare_two_streams(ours, peer.eval(), 1e-4)


def test_a_classifier_goes_there_and_back_with_its_tokenizer(tmp_path):
    ours = Model(every_task.make("classification"))
    ours.save(tmp_path / "hub", "huggingface")
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "hub").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hub")
    assert peer.config.id2label == {0: "neg", 1: "pos"}
    with torch.no_grad():
        inputs = tokenizer(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=True)
        close(peer(**inputs).logits, ours.predict(TEXTS)["logits"])
    peer.save_pretrained(tmp_path / "back")
    tokenizer.save_pretrained(tmp_path / "back")
    (tmp_path / "back/spiece.model").unlink(missing_ok=True)
    back = xlnet_tf.load(tmp_path / "back")
    assert back.labels == ours.labels
    close(back.predict(TEXTS)["logits"], ours.predict(TEXTS)["logits"])


@pytest.mark.parametrize(
    ("head", "labels", "task", "output"),
    [
        ("XLNetModel", 2, "encoder", None),
        ("XLNetForSequenceClassification", 1, "regression", "logits"),
        ("XLNetForTokenClassification", 3, "tagging", "logits"),
        ("XLNetForMultipleChoice", 2, "multiple_choice", "logits"),
        ("XLNetForQuestionAnswering", 2, "question_answering", None),
    ],
)
def test_their_other_heads_go_both_ways(tmp_path, head, labels, task, output):
    peer, ids = theirs(getattr(transformers, head), num_labels=labels), np.arange(20, 40, dtype=np.int32).reshape(2, 10)
    peer.save_pretrained(tmp_path / "theirs")
    ours = xlnet_tf.load(tmp_path / "theirs")
    assert ours.task == task
    if output:
        found = ours._task.outputs(
            {"input_ids": tf.constant(ids), "segment_ids": tf.zeros_like(ids), "length": tf.constant([10, 10])}
        )
        with torch.no_grad():
            close(np.ravel(found[output]), peer(torch.tensor(ids[None] if "Choice" in head else ids))[output].ravel())
    ours.save(tmp_path / "ours", "huggingface")
    back = getattr(transformers, head).from_pretrained(tmp_path / "ours").state_dict()
    assert all(torch.equal(value, back[name]) for name, value in peer.state_dict().items())


def test_exact_generation_gives_their_next_token_logits(tmp_path):
    task, ids = every_task.make("pretraining"), np.arange(20, 29, dtype=np.int32)[None]
    Model(task).save(tmp_path / "hub", "huggingface")
    peer = transformers.XLNetLMHeadModel.from_pretrained(tmp_path / "hub").eval()
    with torch.no_grad():
        expected = peer(**peer.prepare_inputs_for_generation(torch.tensor(ids).long())).logits[:, 0]
    close(Generator(task).read_anew(ids, np.array([9], np.int32))[0], expected)


PEAK = """
import json, re, sys
import xlnet_tf
xlnet_tf.load(sys.argv[1])
print(json.dumps(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024))
"""


@pytest.mark.slow
def test_base_size_in_both_directions(tmp_path):
    peer = theirs(transformers.XLNetLMHeadModel, BASE)
    peer.save_pretrained(tmp_path / "theirs")
    peak = support.python(PEAK, tmp_path / "theirs")
    print(f"loading Base peaks at {peak / 1e9:.2f} GB")
    assert peak < 2.5e9
    ours = xlnet_tf.load(tmp_path / "theirs")
    compare_two_streams(ours, peer, 1e-3)
    ours.save(tmp_path / "ours", "huggingface")
    compare_two_streams(ours, transformers.XLNetLMHeadModel.from_pretrained(tmp_path / "ours").eval(), 1e-3)


@pytest.mark.parametrize(
    ("name", "settings", "output"),
    [
        ("classification", {"calibration_temperature": 2.5, "summary_type": "mean"}, "probabilities"),
        ("multi_label", {"calibration_temperature": 0.5, "label_thresholds": (1.0, 0.0)}, "probabilities"),
        ("regression", {"target_mean": 30.0, "target_scale": 4.0, "pair": False}, "score"),
    ],
)
def test_their_pipeline_gives_our_probabilities_and_scores(name, settings, output, tmp_path):
    ours = Model(every_task.make(name, config={"n_layer": 1}, **settings))
    ours.save(tmp_path / "hub", "huggingface")
    found = transformers.pipeline("text-classification", str(tmp_path / "hub"), top_k=None)(TEXTS)
    scores = [[x["score"] for x in sorted(row, key=lambda x: x["label"])] for row in found]
    close(np.squeeze(scores), ours.predict(TEXTS)[output])
    assert ("thresholds that choose" in (tmp_path / "hub/README.md").read_text()) == (name == "multi_label")


@pytest.mark.parametrize("summary_type", ["last", "first", "mean"])
def test_a_batch_in_their_pipeline_is_right_or_refused(summary_type, tmp_path):
    settings = {"summary_type": summary_type, "max_seq_length": 12, "keep": "tail"}
    ours = Model(every_task.make("classification", config={"n_layer": 1}, **settings))
    ours.save(tmp_path / "hub", "huggingface")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hub"), top_k=None, truncation=True)
    texts = ["a day", "the old film " * 9 + "was good", "bad"]
    if summary_type == "mean":
        with pytest.raises(ValueError, match="pad"):
            pipeline(texts, batch_size=8)
        assert "--summary_type=last" in (tmp_path / "hub/README.md").read_text()
    found = pipeline(texts, batch_size=1 if summary_type == "mean" else 8)
    scores = [[x["score"] for x in sorted(row, key=lambda x: x["label"])] for row in found]
    close(scores, ours.predict(texts)["probabilities"])
    pipeline.save_pretrained(tmp_path / "back")
    assert xlnet_tf.load(tmp_path / "back")._task.settings == ours._task.settings
