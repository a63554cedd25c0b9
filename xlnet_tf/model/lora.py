"""LoRA (Hu et al. 2021): a frozen kernel W acts as W + (alpha / rank) U V, and only U and V are trained."""

import math
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.model.parts import Dense, FromHeads, product

ALPHA = 32  # dividing it by the rank keeps the best learning rate about the same at every rank
FACTORS = ("lora_u", "lora_v")  # [D, rank] and [rank, ...], for a kernel [D, ...]


class LowRankUpdate:
    """No Keras layer, so that it can be taken off again."""

    def __init__(self, dense: Dense, rank: int, rng: np.random.Generator) -> None:
        rows, *rest = dense.kernel_shape
        u, v = np.zeros((rows, rank), np.float32), np.zeros((rank, *rest), np.float32)
        # The factor on the input's side is random and the other is zero, so training starts at W exactly.
        first = v if isinstance(dense, FromHeads) else u
        first[...] = rng.uniform(-1, 1, first.shape) / math.sqrt(first.size / rank)
        self.u, self.v = keras.Variable(u, name=FACTORS[0]), keras.Variable(v, name=FACTORS[1])
        self.scale = ALPHA / rank

    def __call__(self, x: tf.Tensor, transposed: bool) -> tf.Tensor:
        first, second = (self.v, self.u) if transposed else (self.u, self.v)
        return product(product(x, first, transposed=transposed) * self.scale, second, transposed=transposed)


def merged(kernel: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return kernel + np.float32(ALPHA / len(v)) * np.tensordot(u, v, 1)


def _adaptable(block: keras.Layer) -> Iterator[tuple[str, Dense]]:
    attention, ff = block.rel_attn, block.ff
    for part, layers in (
        (attention, (attention.q, attention.k, attention.v, attention.o)),
        (ff, (ff.expand, ff.contract)),
    ):
        for dense in layers:
            yield f"{block.name}/{part.name}/{dense.name}", dense


def attach(backbone: keras.Model, rank: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for block in backbone.blocks:
        for _, dense in _adaptable(block):
            dense.lora = LowRankUpdate(dense, rank, rng)


def weights(block: keras.Layer) -> dict[str, keras.Variable]:
    """By path from the block's own name. Empty where none is attached."""
    return {
        f"{path}/{x.name}": x for path, dense in _adaptable(block) if dense.lora for x in (dense.lora.u, dense.lora.v)
    }


def merge(backbone: keras.Model) -> None:
    """Adds each update to its kernel, and takes it off."""
    for block in backbone.blocks:
        for _, dense in _adaptable(block):
            if update := dense.lora:
                dense.kernel.assign(merged(dense.kernel.numpy(), update.u.numpy(), update.v.numpy()))
                update.u.assign(tf.zeros(update.u.shape))  # a function that was traced with it still reads it
                dense.lora = None
