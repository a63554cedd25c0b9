"""What must hold for any input."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.support import close, micro_config
from xlnet_tf import XLNet
from xlnet_tf.config.tasks import SUMMARY_TYPES
from xlnet_tf.data.pretraining.permutation import permutation_mask
from xlnet_tf.model.block import gelu
from xlnet_tf.model.dropout import dropout, make_seed, split
from xlnet_tf.model.heads import Summary
from xlnet_tf.model.positions import position_scores

seeds = st.integers(0, 2**31 - 1)


@functools.cache
def model(**changes):
    keras.utils.set_random_seed(0)
    return XLNet(micro_config(init_std=0.3, **changes))


def padded(rng, rows, width, left):
    """Ids, segments and the mask, with noise where the padding is."""
    ids, segments = rng.integers(9, 99, (len(rows), width)), rng.integers(0, 3, (len(rows), width))
    real = np.zeros(ids.shape, bool)
    for n, row in enumerate(rows):
        at = slice(width - len(row), None) if left[n] else slice(len(row))
        ids[n, at], segments[n, at], real[n, at] = row, row % 2, True
    return {"input_ids": ids, "segment_ids": segments, "padding_mask": real}


@given(seeds, st.integers(0, 6), st.sampled_from(["bi", "uni"]))
def test_a_row_depends_on_neither_its_neighbours_nor_its_padding(seed, extra, attn_type):
    rng, xlnet = np.random.default_rng(seed), model(attn_type=attn_type, mem_len=6, same_length=seed % 2 == 1)
    memory, alone_memory, backwards = None, None, rng.random(3) < 0.5
    for _ in range(2):  # the second segment reads the memory of the first
        rows = [rng.integers(9, 99, rng.integers(1, 9)) for _ in range(3)]
        batch = padded(rng, rows, max(map(len, rows)) + extra, rng.random(3) < 0.5)
        together = xlnet(**batch, mems=memory, reversed_rows=backwards)
        alone = xlnet(rows[0][None], segment_ids=rows[0][None] % 2, mems=alone_memory, reversed_rows=backwards[:1])
        close(together.hidden[0][batch["padding_mask"][0]], alone.hidden[0])
        memory, alone_memory = together.mems, alone.mems


@pytest.mark.parametrize("kind", SUMMARY_TYPES)
def test_one_sentence_padded_four_ways_gives_one_summary(kind):
    rng, summary = np.random.default_rng(0), Summary(model().config, kind)
    sentence, vectors = rng.integers(9, 99, 7), []
    for width in (16, 64):
        for left in (True, False):
            batch = padded(rng, [sentence], width, [left])
            real = tf.constant(batch["padding_mask"])
            vectors.append(summary(model()(**batch, rows=summary.rows(real)).hidden, padding_mask=real, seed=None))
    for vector in vectors[1:]:
        close(vector, vectors[0])


@given(seeds, st.integers(2, 8))
def test_a_target_sees_earlier_targets_only(seed, count):
    rng = np.random.default_rng(seed)
    ids, order = rng.integers(9, 99, (1, 8)), rng.permutation(8)[None]
    targets = np.argsort(order[0])[np.sort(rng.choice(8, count, replace=False))]  # in the order
    is_target = np.isin(np.arange(8), targets)[None]
    mask = permutation_mask(tf.constant(order, tf.int32), is_target, np.zeros_like(is_target), 0)

    def logits(ids):
        return model().embedding.logits(model()(ids, perm_mask=mask, targets=targets[None]).query_hidden)[0].numpy()

    n, changed = rng.integers(count), ids.copy()
    changed[0, targets[n]] += 1
    difference = np.abs(logits(changed) - logits(ids)).max(axis=-1)
    assert (difference[: n + 1] == 0).all()
    assert (difference[n + 1 :] > 1e-6).all()


def test_asking_for_some_rows_gives_those_of_the_whole():
    rng = np.random.default_rng(0)
    batch, rows = (
        padded(rng, [rng.integers(9, 99, 5), rng.integers(9, 99, 8)], 8, [True, True]),
        np.array([[7, 3], [0, 2]]),
    )
    for mem_len in (0, 4):
        whole = model()(**batch, mem_len=mem_len, return_hidden_states=True, return_attentions=True)
        close(model()(**batch, rows=rows, mem_len=mem_len).hidden, tf.gather(whole.hidden, rows, batch_dims=1))
        assert len(whole.hidden_states) == 3
        close(whole.hidden_states[0], model().embedding.tokens(batch["input_ids"]))
        close(tf.reduce_sum(whole.attentions[1][0, :, 3:, 3:], axis=-1), np.ones((2, 5)))  # none goes to padding


def test_weights_of_one_shape_start_different():
    attention = model().blocks[0].rel_attn
    assert not np.allclose(attention.q.kernel, attention.k.kernel)
    assert not np.allclose(attention.q.kernel, model().blocks[1].rel_attn.q.kernel)


def test_dropout_masks_have_the_rate_and_are_unrelated():
    seeds = [*split(make_seed(0, 1, 0), 3), make_seed(0, 2, 0), make_seed(0, 1, 1), make_seed(1, 1, 0)]
    masks = np.array([dropout(tf.ones([400, 500]), 0.25, seed) for seed in seeds])
    close(np.unique(masks), [0, 4 / 3], 1e-6)
    close((masks == 0).mean(axis=(1, 2)), [0.25] * 6, 0.004)
    shifted = [np.roll(masks[0], shift) for shift in (1, 2, 64, 500)]
    close(np.corrcoef(np.reshape([*masks, *shifted], (10, -1))), np.eye(10), 0.01)


def test_a_seed_fixes_dropout_and_no_seed_draws_afresh():
    ids = np.arange(9, 19)[None]
    np.testing.assert_array_equal(model()(ids, seed=make_seed(1)).hidden, model()(ids, seed=make_seed(1)).hidden)
    assert not np.allclose(model()(ids, training=True).hidden, model()(ids, training=True).hidden)


def test_float_ids_survive_half_precision():
    half, ids = XLNet(micro_config(n_token=2000), dtype="mixed_bfloat16"), np.array([[1001, 1999]])
    np.testing.assert_array_equal(half(ids.astype(np.float32)).hidden, half(ids).hidden)


def test_half_precision_keeps_long_distances_apart():
    half = XLNet(model().config, dtype="mixed_bfloat16")
    r = half.position_keys(600, 600)[0].numpy()[0].transpose(1, 0, 2).reshape(1200, -1)
    assert len(np.unique(r.astype(np.float32), axis=0)) == 1200


@pytest.mark.parametrize(("length", "memory"), [(256, 0), (257, 0), (600, 7)])
def test_position_scores_of_long_rows_follow_the_distance(length, memory):
    rng, keys = np.random.default_rng(0), length + memory
    q, r = (rng.normal(size=(1, 2, count, 3)).astype(np.float32) for count in (length, keys + length))
    distance = memory + np.arange(length)[:, None] - np.arange(keys)
    expected = np.einsum("bnih,bnijh->bnij", q, r[:, :, keys - distance])  # the table starts at the distance `keys`
    close(position_scores(tf.constant(q), tf.constant(r), None, keys), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 1e-3)])
def test_gelu_has_the_gradient_of_its_formula(dtype, tolerance):
    x = tf.cast([-200, -70, *np.linspace(-6, 6, 49), 70, 200], dtype)
    exact = tf.cast(x, tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, exact])
        ours = gelu(x)
        formula = exact / 2 * (1 + tf.tanh(np.sqrt(2 / np.pi) * (exact + 0.044715 * exact**3)))
    close(tape.gradient(ours, x), tape.gradient(formula, exact), tolerance)
