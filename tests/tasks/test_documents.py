"""Long documents: what is computed, what it costs, when a run chooses it, and where such a model can go."""

import json

import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task
from tests.plans import chosen, plan, pretend_to_train
from tests.support import AS_IN_2019, MICRO, close, read_json, reviews, write_csv
from xlnet_tf import Model, XLNetError
from xlnet_tf.model.dropout import make_seed
from xlnet_tf.serving import gate
from xlnet_tf.tasks import documents
from xlnet_tf.tasks.base import read
from xlnet_tf.weights import saving

COUNTS = [15, 0, 38, 6, 7]  # tokens of text, of which a segment holds 6


def batch_of(counts):
    ids = np.random.default_rng(0).integers(20, 200, (len(counts), max(counts) + 5), np.int32)
    for row, count in zip(ids, counts, strict=True):
        row[count : count + 2] = [4, 3]
    return {"input_ids": tf.constant(ids), "segment_ids": tf.where(ids == 3, 2, 0), "length": tf.constant(counts) + 2}


def plainly(task, words):
    """One text's logits, from a plain loop whose activations are all kept."""
    memory, states, summaries = None, [], []
    for start in range(0, max(len(words), 1), 6):
        ids = [*words[start : start + 6], 4, 3]
        row = {"input_ids": [ids], "segment_ids": [[0] * (len(ids) - 1) + [2]], "length": [len(ids)]}
        output = read(
            task.backbone, {k: tf.constant(x, tf.int32) for k, x in row.items()}, None, mems=memory, mem_len=8
        )
        memory = output.mems
        states.append(output.hidden[0])
        summaries.append(tf.tanh(task.summary.projection(tf.reduce_mean(output.hidden, 1))))
    if task.settings.segment_pooling == "max":
        return task.linear(tf.reduce_max(summaries, axis=0))
    return task.linear(tf.tanh(task.summary.projection(tf.reduce_mean(tf.concat(states, 0), 0)[None])))


def with_gradients(task, compute):
    weights = {name: weight.value for name, weight in task.weights.items() if not name.endswith("mask_emb")}
    with tf.GradientTape() as tape:
        logits = compute()
        loss = tf.reduce_sum(tf.sin(logits))
    return logits, {name: tf.convert_to_tensor(x) for name, x in tape.gradient(loss, weights).items()}


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_logits_and_gradients_are_those_of_a_plain_loop(pooling, xla):
    task = every_task.make("long_documents", summary_type="mean", segment_pooling=pooling)
    batch = batch_of(COUNTS)
    texts = [row[:count].tolist() for row, count in zip(batch["input_ids"].numpy(), COUNTS, strict=True)]
    logits, gradients = with_gradients(task, lambda: tf.concat([plainly(task, words) for words in texts], 0))
    run = tf.function(lambda x: with_gradients(task, lambda: task.logits(x, None)), jit_compile=xla, autograph=False)
    found, found_gradients = run(batch)
    close(found, logits)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(found_gradients[name], gradient, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_backward_pass_meets_the_same_dropout(xla):
    task = every_task.make("long_documents", summary_type="mean", segment_pooling="mean", config={"n_layer": 1})
    run = tf.function(
        lambda: with_gradients(task, lambda: task.logits(batch_of(COUNTS), make_seed(5))),
        jit_compile=xla,
        autograph=False,
    )
    name = "xlnet/layer_0/ff/layer_2/bias"
    gradient = run()[1][name]
    step = 0.01 * gradient / tf.norm(gradient)
    losses = []
    for change in (step, -2 * step):
        task.weights[name].assign_add(change)
        losses.append(np.sin(run()[0]).sum())
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(np.linalg.norm(gradient), rel=0.01)


def test_only_real_segments_are_read():
    task, shapes = every_task.make("long_documents", config={"n_layer": 1}), []

    def summarize(part, seed, **options):
        shapes.append(part["input_ids"].shape)
        return task.summarize(part, seed, **options)

    documents.pooled(task, batch_of([60, 2, 2, 2, 2, 2]), None, summarize, "mean")
    assert sum(rows for rows, _ in shapes) == 10 + 5
    assert max(width for _, width in shapes) == 8


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """By the share of their texts that is too long."""
    home = tmp_path_factory.mktemp("documents")

    def rows(share):
        return [
            ("the old house " * 900 * (n < share * 40) + text, label) for n, (text, label) in enumerate(reviews(40))
        ]

    return {share: write_csv(home / f"{share}.csv", rows(share)) for share in (0.05, 0.25)}


def reading(made):
    return [value for value, _ in chosen(made, "long_documents", "max_seq_length")]


@pytest.mark.parametrize(
    ("share", "given", "expected"),
    [
        (0.25, {}, [True, 128]),
        (0.05, {}, [False, 512]),
        (0.25, {"long_documents": False}, [False, 512]),
        (0.25, {"keep": "head"}, [False, 512]),
        (0.25, {"max_seq_length": 256}, [False, 256]),
        (0.05, {"long_documents": True, "max_seq_length": 64}, [True, 64]),
    ],
)
def test_a_run_reads_texts_whole_where_many_would_be_cut(files, share, given, expected, tmp_path):
    made = plan(**MICRO, train_file=files[share], do_train=True, model_dir=tmp_path, **given)
    assert reading(made) == expected
    assert (made.training.rows[0].examples.lengths.max() > 2700) == expected[0]  # more than 16 segments


def test_the_2019_defaults_cut(files, tmp_path):
    assert reading(plan(**AS_IN_2019, train_file=files[0.25], do_train=True, model_dir=tmp_path)) == [False, 128]


def test_a_child_reads_as_its_parent_did_unless_it_is_told_to_cut(files, tmp_path):
    def child(parent, **given):
        return plan(init_checkpoint=parent, train_file=files[0.05], do_train=True, model_dir=tmp_path / "run", **given)

    parent = pretend_to_train(
        plan(**MICRO, train_file=files[0.25], do_train=True, model_dir=tmp_path / "run"), tmp_path / "new"
    )
    assert reading(child(parent)) == [True, 128]
    assert child(parent).task.settings.segment_pooling == "mean"
    assert reading(child(parent, keep="tail")) == [False, 512]
    pairs = write_csv(tmp_path / "pairs.csv", [(x, "a day", y) for x, y in reviews(40)], ["text", "text_pair", "label"])
    made = plan(init_checkpoint=parent, train_file=pairs, do_train=True, model_dir=tmp_path / "run")
    assert reading(made) == [False, 128]

    Model(every_task.make("long_documents")).save(tmp_path / "old")
    stored = read_json(path := tmp_path / "old/config.json")
    del stored["task"]["segment_pooling"]  # which no release stored
    path.write_text(json.dumps(stored))
    settings = child(tmp_path / "old").task.settings
    assert (settings.long_documents, settings.segment_pooling, settings.max_segments) == (True, "max", None)


def test_a_model_that_chose_whole_texts_is_cut_for_other_formats_and_scored_so(files, tmp_path, capfd):
    model = Model(every_task.make("long_documents", summary_type="mean", segment_pooling="mean", config={"n_layer": 1}))
    model.save(tmp_path / "hub", "huggingface")
    assert "from the head and the tail" in "".join(capfd.readouterr())
    model.save(tmp_path / "m")
    cut = xlnet_tf.load(tmp_path / "m", keep="both").evaluate(files[0.25])
    whole = model.evaluate(files[0.25])

    path = model.export(tmp_path / "onnx", format="onnx", eval=files[0.25], force=True)
    assert model.results["eval_loss"] == pytest.approx(whole["eval_loss"], abs=1e-5)
    assert model.results["export_eval_loss"] == pytest.approx(cut["eval_loss"], abs=1e-4)
    assert abs(cut["eval_loss"] - whole["eval_loss"]) > 1e-3
    description = read_json(tmp_path / path / "assets.extra/model.json")
    assert (description["settings"]["keep"], description["score"]["value"]) == ("both", cut["eval_accuracy"])

    with pytest.raises(XLNetError, match="needs a loop"):
        xlnet_tf.load(tmp_path / "m", long_documents=True).export(tmp_path / "asked", format="onnx")


def test_a_long_text_is_explained_by_its_sentences():
    sentences = [f"we saw {n}.5 days " + "of the old house " * 8 + "end" + ".?!"[n % 3] for n in range(20)]
    model = Model(every_task.make("long_documents", max_seq_length=64, config={"n_layer": 1}))
    [found] = model.explain([" ".join(sentences)])
    assert found.words == sentences
    logits = model.predict([" ".join(sentences), " ".join(sentences[:3] + sentences[4:])])["logits"]
    odds = (logits[:, 1] - logits[:, 0]) * (1 if found.label == "pos" else -1)
    close(found.scores[3], odds[0] - odds[1])


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, True])
def test_a_folder_in_service_keeps_its_way_with_long_texts(whole, tmp_path):
    model = Model(every_task.make("encoder", config={"n_layer": 1}))
    first = tmp_path / model.export(tmp_path, long_documents=whole) / "assets.extra/model.json"
    assert gate.cuts_long_texts(str(tmp_path)) != whole
    first.write_text(json.dumps({k: x for k, x in read_json(first).items() if k != "long_documents"}))  # as released
    served = tf.saved_model.load(model.export(tmp_path)).signatures["serving_default"]
    assert served(text=tf.constant(["the old house " * 40]))["truncated"].numpy().tolist() == [not whole]


@pytest.mark.parametrize(
    ("given", "reading"),
    [
        ({}, (True, 8)),
        ({"keep": "tail"}, (False, 512)),
        ({"long_documents": False}, (False, 512)),
        ({"max_seq_length": 64}, (False, 64)),
        ({"max_seq_length": 64, "long_documents": True}, (True, 64)),
    ],
)
def test_a_model_that_is_only_used_cuts_its_texts_if_asked(tmp_path, given, reading):
    saving.save(every_task.make("long_documents", segment_pooling="mean"), tmp_path / "model")
    rows = write_csv(tmp_path / "a.csv", reviews(4))
    task = plan(init_checkpoint=tmp_path / "model", do_eval=True, eval_file=rows, **given).task
    assert (task.long_documents, task.max_length) == reading
