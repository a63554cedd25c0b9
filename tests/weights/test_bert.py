"""Reading a BERT-family encoder, and the algebra that maps it to XLNet."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import encoders, support
from tests.encoders import PIECES
from tests.plans import plan
from tests.support import close
from xlnet_tf import Model, XLNetError
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.conversion.adapting import placeholder, unadapted
from xlnet_tf.tasks import registry
from xlnet_tf.weights import saving
from xlnet_tf.weights.bert import mapping
from xlnet_tf.weights.opening import open_model

WORDS = [PIECES.index(x) for x in ("the", "film", "[SEP]", "was", "very", "good", "[SEP]")]
TYPES = [0, 0, 0, 1, 1, 1, 1]
CLS = PIECES.index("[CLS]")


def read(task):
    """The pair comes second in its row, with padding after it. Returns its states, with <cls> first as in BERT."""
    ids = [WORDS[0], WORDS[2], CLS, *WORDS, CLS, 0]
    batch = {"input_ids": [ids], "segment_ids": [[0, 0, 2, *TYPES, 2, 0]], "length": [len(ids) - 1]}
    outputs = task.outputs({name: tf.constant(x) for name, x in batch.items()})
    return {name: np.roll(x[0, 3:-1], 1, axis=0) for name, x in outputs.items()}


def test_the_teacher_is_the_encoder(tmp_path):
    weights = encoders.random_weights(positions=1)
    old_names = {f"bert.{name}".replace("LayerNorm.weight", "LayerNorm.gamma"): x for name, x in weights.items()}
    task = unadapted(open_model(str(encoders.write(tmp_path / "bert", old_names))))
    close(read(task)["teacher"], encoders.bert_states(weights, [CLS, *WORDS], [0, *TYPES]))


def test_with_no_positions_the_algebra_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_RIDGE", 1e-9)
    weights = encoders.random_weights(positions=0)
    task = unadapted(open_model(str(encoders.write(tmp_path / "bert", weights))))
    saving.assign(task, mapping.with_small_table(saving.values(task)))
    assert np.std(task.backbone.embedding.table) < 0.1
    close(read(task)["student"], encoders.bert_states(weights, [CLS, *WORDS], [0, *TYPES]))


BPE = {"model": {"vocab": {"a": 0}, "merges": []}}


@pytest.mark.parametrize(
    ("config", "files", "cause"),
    [
        *(({"model_type": x}, {}, f"of type '{x}'") for x in ("roberta", "deberta-v2", "t5", "gpt2")),
        ({"position_embedding_type": "relative_key"}, {}, "relative_key positions"),
        ({"hidden_act": "silu"}, {}, "activation silu"),
        ({"tokenizer_class": "BertJapaneseTokenizer"}, {}, "BertJapaneseTokenizer"),
        ({}, {"tokenizer_config.json": {"word_tokenizer_type": "mecab"}}, "mecab"),
        ({}, {"tokenizer.json": BPE}, "BPE tokenizer"),
        ({}, {"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapaneseTokenizer"),
    ],
)
def test_other_architectures_are_refused_without_their_weights(tmp_path, config, files, cause):
    folder = encoders.write(tmp_path / "other", **config)
    (folder / "model.safetensors").unlink()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    with pytest.raises(XLNetError, match=f"{cause}.*These work: .*DistilBERT"):
        xlnet_tf.load(folder)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"num_hidden_layers": 1}, "more layers"),
        ({"num_hidden_layers": 3}, "lacks the weight layer.2"),
        ({"intermediate_size": 8}, "has shape"),
        ({"hidden_size": None}, "lacks 'hidden_size'"),
    ],
)
def test_a_config_that_is_not_the_weights_own(tmp_path, monkeypatch, config, cause):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(XLNetError, match=cause):
        xlnet_tf.load(encoders.write(tmp_path / "bert", **config))


@pytest.mark.parametrize(
    ("card", "license"),
    [
        ("---\r\nlicense: 'cc-by-nc-4.0'\r\n---\r\n", "cc-by-nc-4.0"),
        ("---\nlicense:\n- apache-2.0\n---\n", "apache-2.0"),
        ("---\nlicense:\nlanguage: en\n---\n", ""),
        ("# A model\nlicense: mit\n", ""),
    ],
)
def test_the_licence_is_the_one_in_the_front_matter(tmp_path, card, license):
    folder = encoders.write(tmp_path / "bert")
    (folder / "README.md").write_bytes(card.encode())
    assert open_model(str(folder)).config.source_license == license


def test_a_zip_of_an_early_upload_with_no_model_type(tmp_path):
    folder = encoders.write(tmp_path / "bert", model_type=None, type_vocab_size=2)
    assert open_model(shutil.make_archive(tmp_path / "early", "zip", folder)).config.converted_from == "early.zip"


def test_the_pooling_is_read_wherever_its_module_lies(tmp_path):
    folder = encoders.write(tmp_path / "bert", pooling="max")
    (folder / "1_Pooling").rename(folder / "pool")
    (folder / "modules.json").write_text('[{"type": "a.b.Pooling", "path": "pool"}]')
    assert open_model(str(folder)).pooling == PoolingSettings(pooling="max", normalize=False)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("modules.json", [{"type": "a.Pooling", "path": "1_Pooling"}, {"type": "a.Dense"}], "a Dense module"),
        ("modules.json", [{"type": "a.Pooling", "path": "lost"}], "no lost/config.json"),
        ("1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True}, "weightedmean pooling"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "['cls', 'mean'] pooling"),
    ],
)
def test_vectors_that_would_not_be_the_sources_are_refused(tmp_path, capfd, file, content, cause):
    folder = encoders.write(tmp_path / "bert", pooling="max")
    (folder / file).write_text(json.dumps(content))
    model = Model(registry.restore(placeholder(open_model(str(folder)))))
    assert cause in capfd.readouterr().err
    for use in (model.embed, model.predict, lambda _: model.export(tmp_path / "export")):
        with pytest.raises(XLNetError, match="could not be carried over"):
            use(["a day"])
    model.save(tmp_path / "saved")
    with pytest.raises(XLNetError, match="could not be carried over"):
        xlnet_tf.load(tmp_path / "saved").embed(["a day"])
    assert model.embed(["a day"], pooling="mean").shape == (1, encoders.WIDTH)
    rows = support.write_csv(tmp_path / "a.csv", [("a day", "a film"), ("good", "very good")], ("text", "text_pair"))
    made = plan(init_checkpoint=tmp_path / "saved", do_train=True, train_file=rows, task_type="contrastive")
    assert made.task.pooling == "mean"


@pytest.mark.parametrize(("more", "pieces"), [([], ["▁the", "▁film"]), (["The", "Film", "Good"], ["▁The", "▁Film"])])
def test_where_no_file_says_the_vocabulary_tells_its_case(tmp_path, more, pieces):
    folder = encoders.write(tmp_path / "bert")
    (folder / "vocab.txt").write_text("\n".join([*PIECES, *more, *"TFG"[: len(more)]]), encoding="utf-8")
    tokenizer = open_model(str(folder)).vocabulary.convert().tokenizer
    assert [tokenizer.pieces[n] for n in tokenizer.encode(["The Film"])[0]] == pieces


def test_lower_casing_ahead_of_berts_rules_is_plain_bert(tmp_path):
    folder = encoders.write(tmp_path / "bert")
    steps = [{"type": "Lowercase"}, {"type": "BertNormalizer", "lowercase": False}]
    description = {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"vocab": {piece: n for n, piece in enumerate(PIECES)}, "continuing_subword_prefix": "##"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(description))
    assert open_model(str(folder)).vocabulary.convert().tokenizer.encode(["The FILM"]) == [WORDS[:2]]
