"""Fitting a step's examples into a shape."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlnet_tf.data.batching import Examples, Shuffled
from xlnet_tf.data.shapes import Compiling
from xlnet_tf.model.packing import Packing


def numbered(lengths):
    """Each token's id is its own."""
    return Examples({"input_ids": 1 + np.arange(sum(lengths))}, np.array(lengths))


@given(st.lists(st.integers(1, 70), min_size=1, max_size=40), st.sampled_from([1, 2, 4]))
def test_every_token_is_packed_once_and_beside_its_neighbours(lengths, parts):
    examples = numbered(lengths)
    tight, plain = Shuffled(examples, 8, 0).tightened(parts, 768, True), Shuffled(examples, 8, 0)
    [batch], [whole] = (data.batches(range(300, 301), range(8 // parts)) for data in (tight, plain))
    ids, real = batch["input_ids"], batch["input_ids"] > 0
    assert ids[real].tolist() == whole["input_ids"][whole["input_ids"] > 0].tolist()
    if tight.packs:
        packing = Packing(batch["packing"], batch["length"], ids.shape[1])
        packed = packing.pack(ids)[..., None]
        assert packing.unpack(packed).numpy()[real, 0].tolist() == ids[real].tolist()
        asked = np.take_along_axis(packed.numpy(), packing.pack_queries(0 * ids[:, :1]).numpy()[..., None], 1)
        assert packing.unpack_queries(asked).numpy().ravel().tolist() == ids[:, 0].tolist()


@pytest.mark.parametrize(("compiling", "filled"), [(Compiling(5000, 4, 10_000), 0.75), (None, 0.9)])
def test_short_texts_take_little_padding_and_few_compiled_shapes(compiling, filled):
    lengths = np.random.default_rng(0).geometric(1 / 12, 5000) + 2
    data = Shuffled(numbered(lengths), 32, 0).tightened(1, 768, True, compiling)
    batches = list(data.batches(range(400), range(32)))
    shapes = [(x["packing"].shape[1], x["input_ids"].shape[1]) for x in batches]
    assert not compiling or len(set(shapes)) <= compiling.most_shapes
    assert sum(x["length"].sum() for x in batches) > filled * np.prod(shapes, axis=1).sum()


def test_full_rows_are_not_packed():
    [batch] = Shuffled(numbered([30, 31, 32] * 8), 8, 0).tightened(1, 768, True).batches(range(1), range(8))
    assert "packing" not in batch and batch["input_ids"].shape == (8, 32)


def test_one_long_text_widens_only_its_own_step():
    lengths = [*np.random.default_rng(0).integers(5, 60, 32 * 1500 - 1), 2048]
    batches = Shuffled(numbered(lengths), 32, 1).tightened(1, 768, True).batches(range(1500), range(32))
    sizes = sorted(x["packing"].shape[1] * x["input_ids"].shape[1] for x in batches)
    assert sizes[-2] < 2048 <= sizes[-1] <= 2 * 2048
