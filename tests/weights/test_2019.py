import json
import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import support
from tests.support import FIXTURES, VOCABULARY, close, read_json, reference_case, right_padded
from xlnet_tf import XLNetConfig, XLNetError
from xlnet_tf.model.parts import named_weights
from xlnet_tf.weights import tf1
from xlnet_tf.weights.names import backbone_names

HOME = FIXTURES / "reference/gelu_untied"
DATA = "xlnet_model.ckpt.data-00000-of-00001"


def logits(model):
    batch = right_padded(reference_case("gelu_untied", "classify_last"))
    return model._task.outputs(tf.nest.map_structure(tf.constant, batch))["logits"]


def rewrite(source, prefix, change):
    reader = tf.train.load_checkpoint(str(source))
    values = change({name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()})
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(HOME, tmp_path / "copy")


def test_a_prefix_a_folder_a_zip_and_our_own_folder(tmp_path, command):
    archive = shutil.make_archive(tmp_path / "release", "zip", HOME.parent, HOME.name)
    output = command("convert", init_checkpoint=archive, head="classification_demo", output_dir=tmp_path / "ours")
    assert ": backbone, summary, logits (" in output
    assert "Unused: lm" in output
    for source in (HOME, HOME / "xlnet_model.ckpt", HOME / "xlnet_model.ckpt.index", archive):
        close(
            logits(xlnet_tf.load(source, head="classification_demo")),
            reference_case("gelu_untied", "classify_last")["logits"],
        )
    close(logits(xlnet_tf.load(tmp_path / "ours")), reference_case("gelu_untied", "classify_last")["logits"])
    assert [xlnet_tf.load(HOME, head=x).task for x in (None, "race", "squad", "regression_demo")] == [
        "pretraining",
        "multiple_choice",
        "question_answering",
        "regression",
    ]


def test_a_model_dir_gives_its_newest_checkpoint_and_its_only_head(tmp_path, capfd):
    def trained(values):
        kept = {
            k: v
            for k, v in values.items()
            if k.startswith(("model/transformer", "model/class", "model/sequnece_summary/summary/"))
        }
        return kept | {f"{name}/Adam_1": value for name, value in kept.items()} | {"beta1_power": np.float32(0.9)}

    rewrite(HOME / "xlnet_model.ckpt", tmp_path / "model.ckpt-1000", trained)
    rewrite(
        HOME / "xlnet_model.ckpt", tmp_path / "model.ckpt-200", lambda values: {k: v * 0 for k, v in values.items()}
    )
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-1000"\n')
    with pytest.raises(XLNetError, match="`model_config_path=`"):
        xlnet_tf.load(tmp_path)
    model = xlnet_tf.load(tmp_path, model_config_path=HOME / "xlnet_config.json")
    close(logits(model), reference_case("gelu_untied", "classify_last")["logits"])
    assert " tensors).\n" in capfd.readouterr().err  # and nothing is unused


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("xlnet_config.json", lambda x: x.replace(b"40", b"44"), r"layer_1/kernel has shape \(24, 40\)"),
        (
            "xlnet_config.json",
            lambda x: x.replace(b'"n_layer": 3', b'"n_layer": 4'),
            "lacks the backbone weights xlnet/layer_3",
        ),
        (
            "xlnet_config.json",
            lambda x: x.replace(b'"n_layer": 3', b'"n_layer": 2'),
            "does not fit a config of 2 layers",
        ),
        ("xlnet_config.json", lambda x: x[:-9], "not valid JSON"),
        (DATA, lambda x: x[:5000], "cut short"),
        (DATA, lambda x: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("xlnet_model.ckpt.index", lambda x: x[:500], "cut short"),
    ],
)
def test_a_broken_checkpoint(copy, name, change, message):
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(XLNetError, match=message):
        xlnet_tf.load(copy)


def test_evaluating_every_checkpoint_skips_the_pretrained_one(tmp_path, command):
    rewrite(HOME / "xlnet_model.ckpt", tmp_path / "model.ckpt-200", lambda values: values | larger_table(values))
    rewrite(
        tmp_path / "model.ckpt-200",
        tmp_path / "xlnet_model.ckpt",
        lambda values: {name: x for name, x in values.items() if name.startswith("model/transformer")},
    )
    config = support.read_json(HOME / "xlnet_config.json") | {"n_token": 200}
    (tmp_path / "xlnet_config.json").write_text(json.dumps(config))
    flags = {"eval_file": support.write_csv(tmp_path / "a.csv", [("a day", 0), ("a film", 1)])}
    flags |= {"spiece_model_file": VOCABULARY, "model_dir": tmp_path, "head": "classification_demo"}
    assert "xlnet_model.ckpt has no fine-tuned head" in command("classify", "do_eval", "eval_all_ckpt", **flags)
    assert support.read_json(tmp_path / "eval_results.json")["step"] == 200


def larger_table(values):
    name = "model/transformer/word_embedding/lookup_table"
    return {name: np.resize(values[name], (200, values[name].shape[1]))}


def test_a_vocabulary_larger_than_the_table():
    with pytest.raises(XLNetError, match=r"200 pieces, but the embedding table .* 48 rows"):
        xlnet_tf.load(HOME, spiece_model_file=VOCABULARY)


def test_a_bad_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../outside.txt", "x")
    with pytest.raises(XLNetError, match="leaves its folder"):
        xlnet_tf.load(tmp_path / "a.zip")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:30])
    with pytest.raises(XLNetError, match="zip that is cut short"):
        xlnet_tf.load(tmp_path / "a.zip")


def test_convert_replaces_no_other_files(tmp_path, command):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "holds other files" in command("convert", init_checkpoint=HOME, output_dir=tmp_path, fails=True)


def test_base_has_the_released_names_and_shapes(shared):
    home = shared / "data/xlnet_cased_L-12_H-768_A-12"
    config = tf1.read_config(str(home / "xlnet_config.json"))
    assert config == XLNetConfig()
    weights, expected = named_weights(xlnet_tf.XLNet(config)), {"global_step": [], "model/lm_loss/bias": [32000]}
    assert set(weights) == {name.ours for name in backbone_names(config)}
    for name in backbone_names(config):
        stacked = [12] if name.layer is not None else [1, 1] * name.ours.endswith("mask_emb")
        expected[name.tf1] = [*stacked, *weights[name.ours].shape]
    assert dict(tf.train.list_variables(str(home / "xlnet_model.ckpt"))) == expected


@pytest.mark.slow
def test_the_2019_scripts_results(shared, english, command, tmp_path):
    home = shutil.copytree(shared / "reference/scripts", tmp_path / "run", copy_function=shutil.copyfile)
    home.chmod(0o755)
    expected = read_json(home / "expected.json")
    flags = {"model_config_path": home / "xlnet_config.json", "spiece_model_file": english, "model_dir": home}
    flags |= {"output_dir": tmp_path / "features", "num_core_per_host": 1, "use_tpu": False, "do_eval": True}
    stsb = {"task_name": "sts-b", "data_dir": shared / "data/glue/STS-B", "max_seq_length": 48, "predict_dir": tmp_path}
    output = command("classify", "is_regression", "do_predict", **flags, **stsb)
    assert "--output_dir has no effect" in output
    close(np.ravel(read_json(tmp_path / "sts-b.logits.json")), expected["sts-b"].pop("logits"), 5e-4)
    close(
        [read_json(home / "eval_results.json")[key] for key in expected["sts-b"]],
        list(expected["sts-b"].values()),
        5e-4,
    )
    command("classify", **flags, task_name="imdb", data_dir=shared / "data/aclImdb", max_seq_length=160)
    close(
        [read_json(home / "eval_results.json")[key] for key in expected["imdb"]], list(expected["imdb"].values()), 5e-4
    )
    assert "`classify --head=classification_imdb`, `classify --head=regression_sts-b`, `squad`" in command(
        "classify", **flags, task_name="rte", data_dir=shared / "data/glue/RTE", fails=True
    )
