"""Embedding, filling, scoring and generating; and the backbone in a user's own Keras model."""

import functools
import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import xlnet_tf
from tests import every_task, support
from tests.support import close, micro_config
from xlnet_tf import Model, XLNet, XLNetError
from xlnet_tf.config.inference import Sampling
from xlnet_tf.inference import generation
from xlnet_tf.inference.generation import Generator
from xlnet_tf.inference.scoring import Scorer
from xlnet_tf.tasks.language.base import CONTEXT
from xlnet_tf.tasks.language.pretraining import Pretraining


@functools.cache
def pretrained(objective="permutation"):
    config = {"attn_type": "uni" if objective == "causal" else "bi"}
    return Model(every_task.make("pretraining", objective=objective, config=config))


def joint_log_probs(task, ids, rank):
    """Of the tokens that have a rank, in one pass, with nothing cached."""
    ids = np.array(ids, np.int32)
    targets, rank = np.tile(np.flatnonzero(np.array(rank) > CONTEXT), (len(ids), 1)), np.tile(rank, (len(ids), 1))
    logits, _ = task.logits_in_order(
        tf.constant(ids), tf.ones(ids.shape, tf.bool), tf.constant(rank, tf.int32), tf.constant(targets, tf.int32)
    )
    return logits, np.take_along_axis(
        tf.nn.log_softmax(logits).numpy(), np.take_along_axis(ids, targets, 1)[..., None], 2
    )[..., 0]


@pytest.mark.parametrize("order", [*itertools.permutations(range(3)), "causal"], ids=str)
def test_all_sequences_probabilities_sum_to_one(order):
    task = support.random_task(
        Pretraining, config={"n_token": 8, "attn_type": "uni" if order == "causal" else "bi"}, seq_len=8
    )
    sequences = np.array(list(itertools.product(range(8), repeat=3)))
    order = range(3) if order == "causal" else order
    close(np.exp(Scorer(task).log_probs(sequences, np.tile(order, (512, 1))).sum(axis=1)).sum(), 1)
    if task.objective == "permutation":  # and with no context at all
        close(np.exp(joint_log_probs(task, sequences, list(order))[1].sum(axis=1)).sum(), 1)


def test_score():
    texts = ["the film was good", "old river " * 30]
    short, long = pretrained().score(texts)
    close(
        short.token_log_probs,
        joint_log_probs(pretrained()._task, [[7, *pretrained().tokenizer.encode(texts)[0]]], [-1, 0, 1, 2, 3])[1][0],
    )
    assert (short.token_count, long.token_count, len(long.token_log_probs)) == (4, 60, 60)
    assert short.perplexity == pytest.approx(np.exp(-short.log_likelihood / 4))
    assert pretrained().score(texts, orders=2, seed=1) == pretrained().score(texts, orders=2, seed=1) != [short, long]
    other = pretrained().score(["new " + texts[1][4:]])[0]
    assert abs(other.token_log_probs[25] - long.token_log_probs[25]) > 1e-5  # the memory reaches into the next segment


def test_fill_with_a_full_beam_is_brute_force():
    model, (the, was) = pretrained(), pretrained().tokenizer.encode(["the", "was"])
    pairs = list(itertools.product(range(9, 200), repeat=2))
    log_probs = np.concatenate(
        [
            joint_log_probs(
                model._task, [[*the, a, *was, b, 9, 4, 3] for a, b in pairs[n : n + 5000]], [-1, 0, -1, 1, -1, -1, -1]
            )[1]
            for n in range(0, len(pairs), 5000)
        ]
    ).sum(axis=1)
    best, found = np.argsort(-log_probs)[:5], model.fill("the <mask> was <mask>.", beam_size=200)
    assert [x.fills for x in found] == [tuple(model.tokenizer.pieces[i].strip("▁") for i in pairs[n]) for n in best]
    np.testing.assert_allclose([x.probability for x in found], np.exp(log_probs[best]), rtol=1e-3)
    assert [x.text for x in found] == [model.tokenizer.decode([*the, pairs[n][0], *was, pairs[n][1], 9]) for n in best]


@pytest.mark.parametrize("objective", ["permutation", "masked"])
def test_one_blank_as_the_export_fills_it_and_as_several_pieces(objective):
    model, text = pretrained(objective), "<mask> film was good"
    found, served = model.fill(text), model._task.fill_first(tf.constant([text, "no blank"]))
    assert [x.decode() for x in served["candidates"][0].numpy()] == [x.fills[0] for x in found]
    close(served["probabilities"], [[x.probability for x in found], [0] * 5])
    wide = model.fill(text, top_k=400, max_pieces=2)
    assert wide[0].probability == pytest.approx(found[0].probability / 2, rel=0.05)
    assert len({x.text for x in wide} - {x.text for x in model.fill(text, top_k=200)}) > 100


@pytest.mark.parametrize("objective", ["permutation", "causal"])
def test_cached_decoding_equals_uncached(objective):
    task, prompts, more = (
        pretrained(objective)._task,
        [[20, 21, 22, 23], [30, 31]],
        np.array([[40, 41, 42], [50, 51, 52]], np.int32),
    )
    generator = Generator(task)
    logits, cache = generator.start(
        np.array([[20, 21, 22, 23], [30, 31, 99, 99]], np.int32), np.array([4, 2], np.int32), 3
    )
    steps = [logits]
    for token in more.T:
        logits, cache = generator.advance(cache, tf.constant(token))
        steps.append(logits)
    for n, prompt in enumerate(prompts):
        close(
            np.array(steps)[:, n],
            joint_log_probs(task, [[*prompt, *more[n], 0]], [CONTEXT] * len(prompt) + [0, 1, 2, 3])[0][0],
        )


@pytest.mark.parametrize("mode", ["frozen", "exact"])
def test_generation_is_seeded_and_does_not_depend_on_the_batch(mode):
    model, prompts = pretrained(), ["the film", "a very long and old story", "good"]
    options = {"max_new_tokens": 8, "seed": 1, "mode": mode, "filler": "river house " * 5}
    texts = model.generate(prompts, **options)
    assert texts == model.generate(prompts, batch_size=1, **options) != model.generate(prompts, **options | {"seed": 2})
    assert "".join(model.generate_stream(prompts[0], **options)) == texts[0]
    assert texts != model.generate(prompts, **options | {"filler": ""})
    assert not any("river house" in text or "<eod>" in text for text in texts)
    assert model.generate(prompts, **options | {"temperature": 0}) == model.generate(prompts, **options | {"top_k": 1})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.4, 0.3, 0.2]),
        ({"top_k": 2}, [0, 4 / 7, 3 / 7, 0]),
        ({"top_p": 0.75}, [0, 4 / 9, 3 / 9, 2 / 9]),
        ({"temperature": 0.5}, np.array([1, 16, 9, 4]) / 30),
        ({"repetition_penalty": 2}, np.array([0.1, 0.16, 0.3, 0.2]) / 0.76),
    ],
)
def test_sampling(options, expected):
    rng, logits, sampling = np.random.default_rng(0), np.log([0.1, 0.4, 0.3, 0.2]), Sampling(**options)
    close(
        np.bincount([generation.choose(logits, [1], sampling, rng) for _ in range(4000)], minlength=4) / 4000,
        expected,
        0.025,
    )


def test_embed():
    model, texts = pretrained(), ["the film was good", "Zoë  saw", "old river " * 30]
    vectors = model.embed(texts)
    close(vectors[:2], model.predict(texts[:2])["embedding"])
    close(vectors, np.concatenate([model.embed([text]) for text in texts]))
    _, second, long = model.embed_tokens(texts)
    assert "".join(texts[1][a:b] for a, b in second.offsets) == "Zoësaw"
    assert long.vectors.shape == (60, 32)
    assert np.abs(long.vectors[22:44] - model.embed_tokens(["old river " * 11])[0].vectors).max() > 1e-3  # memory
    close(
        model.embed_tokens(texts, layer=0)[0].vectors,
        model.backbone.embedding.table.numpy()[model.tokenizer.encode(texts)[0]],
    )
    hidden = model.backbone(
        np.array([[*model.tokenizer.encode(texts)[0], 4, 3]]), segment_ids=np.array([[0] * 5 + [2]])
    ).hidden[0]
    close([model.embed(texts, pooling=x)[0] for x in ("cls", "max")], [hidden[-1], np.max(hidden, axis=0)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pretrained().fill("no blank"), "no <mask>"),
        (lambda: pretrained().fill("<mask> " * 7, max_pieces=2), "Too many blanks"),
        (lambda: pretrained().score([" "]), "Text 1 is empty"),
        (lambda: pretrained().embed("a bare text"), "put the one text in a list"),
        (lambda: pretrained().embed(["a"], layer=3), "layer must be from 0 to 2"),
        (lambda: pretrained().generate(["a"], top_p=1.5), "top_p must be"),
        (lambda: pretrained().generate(["a"], temperature=-1), "temperature must be"),
        (lambda: pretrained().generate(["a"], max_new_tokens=10**6), "4,096 tokens together"),
        (lambda: pretrained().generate(["a"], do_sample=True), "no setting do_sample"),
        (lambda: pretrained().predict([("a", "b")]), "text must hold one value for each row"),
        (lambda: pretrained("causal").fill("<mask>"), "causal objective cannot fill"),
        (lambda: pretrained("masked").generate(["a"]), "masked objective cannot generate"),
        (lambda: Model(every_task.make("classification")).score(["a"]), "no language-model head"),
    ],
)
def test_a_mistake_gets_a_clear_error(call, message):
    with pytest.raises(XLNetError, match=message):
        call()


@pytest.mark.slow
def test_the_commands(command, tmp_path):
    model, texts = pretrained(), [text for text, _ in support.reviews(300)]
    model.save(tmp_path / "model")
    (tmp_path / "texts.txt").write_text("\n".join(texts))

    def lines(name, *switches, **flags):
        output = command(name, *switches, init_checkpoint=tmp_path / "model", **flags)
        return [json.loads(line) for line in output.split("\n") if line.startswith("{")]

    for name in ("out.npy", "out.jsonl"):
        lines("embed", input_file=tmp_path / "texts.txt", output_file=tmp_path / name)
    close(np.load(tmp_path / "out.npy"), model.embed(texts))
    close([line["embedding"] for line in support.read_jsonl(tmp_path / "out.jsonl")], model.embed(texts))
    assert lines("embed", "json", "tokens", text="good day")[0]["tokens"][1]["start"] == 5
    assert lines("fill", "json", text="a <mask>")[0]["candidates"][0]["text"] == model.fill("a <mask>")[0].text
    assert lines("score", "json", text="good day")[0]["log_likelihood"] == pytest.approx(
        model.score(["good day"])[0].log_likelihood
    )
    [expected] = model.generate(["good day"], seed=3, max_new_tokens=5)
    assert lines("generate", "json", text="good day", seed=3, max_new_tokens=5)[0]["text"] == expected
    assert f"good day{expected}\n" in command(
        "generate", init_checkpoint=tmp_path / "model", text="good day", seed=3, max_new_tokens=5
    )


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.backbone, self.head = XLNet(micro_config()), keras.layers.Dense(2, dtype="float32")

    def call(self, ids, training=False):
        return self.head(self.backbone(ids, padding_mask=ids > 0, training=training).hidden[:, 0])


def functional():
    ids = keras.Input((None,), dtype="int32")
    hidden = XLNet(micro_config())(ids, padding_mask=ids > 0).hidden
    return keras.Model(ids, keras.layers.Dense(2, dtype="float32")(hidden[:, 0]))


@pytest.mark.parametrize(
    ("make", "policy"),
    [
        (functional, "float32"),
        pytest.param(functional, "mixed_bfloat16", marks=pytest.mark.slow),
        pytest.param(Subclassed, "float32", marks=pytest.mark.slow),
    ],
)
def test_in_a_users_keras_model(make, policy, tmp_path):
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(policy)
    try:
        model = make()
    finally:
        keras.config.set_dtype_policy("float32")
    ids = np.random.default_rng(0).integers(0, 4, (64, 6), np.int32) + np.array([1, 0, 0, 0, 0, 0], np.int32)
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(ids, ids[:, 0] % 2, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert not np.allclose(model(ids, training=True), model(ids, training=True))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", custom_objects={"Subclassed": Subclassed})
    close(loaded(ids), model(ids), 1e-6)
    if policy == "float32":
        loaded.export(tmp_path / "export", verbose=False, input_signature=[tf.TensorSpec([None, None], tf.int32)])
        served = tf.saved_model.load(tmp_path / "export")
        close(served.serve(ids[:3, :4]), model(ids[:3, :4]), 1e-5)


def test_the_public_names():
    assert all(hasattr(xlnet_tf, name) for name in xlnet_tf.__all__)
