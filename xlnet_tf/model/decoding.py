"""Reading one new token at a time, with keys, values and positions cached.

The prompt is read once, two-way if the model is. Each later token sees all before it and is never seen by them:
the factorization order in which the prompt is context and the rest are targets, from left to right.
"""

from typing import NamedTuple

import tensorflow as tf

from xlnet_tf.model.attention import Keys
from xlnet_tf.model.backbone import XLNet, XLNetOutput
from xlnet_tf.model.masks import View


class Cache(NamedTuple):
    layers: tuple[Keys, ...]  # k and v have a fixed number of positions, T
    length: tf.Tensor  # [B], the positions filled


def read_prompt(model: XLNet, ids: tf.Tensor, length: tf.Tensor) -> tuple[tf.Tensor, XLNetOutput]:
    """The state that predicts each row's next token, [B, 1, D]. `ids` are padded on the right."""
    ids = tf.pad(ids, [[0, 0], [0, 1]])
    real = tf.range(tf.shape(ids)[1]) < length[:, None]
    options = {"padding_mask": real, "mem_len": 0, "return_hidden_states": True}
    if model.config.attn_type == "uni":
        output = model(ids, rows=length[:, None] - 1, **options)
        return output.hidden, output
    output = model(ids, targets=length[:, None], rows=ids[:, :0], **options)
    return output.query_hidden, output


def start(model: XLNet, ids: tf.Tensor, length: tf.Tensor, room: tf.Tensor | int) -> tuple[tf.Tensor, Cache]:
    """As `read_prompt`, with a cache that has `room` for more tokens."""
    hidden, output = read_prompt(model, ids, length)
    positions = tf.shape(ids)[1] + 1 + room
    layers = []
    for n, r in enumerate(model.position_keys(positions, positions)):
        k, v, _ = model.block(n)[0].rel_attn.keys(output.hidden_states[n])
        k, v = (tf.pad(x, [[0, 0], [0, 0], [0, room], [0, 0]]) for x in (k, v))
        layers.append(Keys(k, v, r))
    return hidden, Cache(tuple(layers), length)


def advance(model: XLNet, cache: Cache, token: tf.Tensor) -> tuple[tf.Tensor, Cache]:
    """Reads one more token, [B]. Its content row and the next position's query row pass the layers together."""
    at, position = cache.length[:, None], tf.range(tf.shape(cache.layers[0].k)[2])
    x, rows = model.embedding.tokens(token[:, None]), at
    if model.config.attn_type == "bi":
        x, rows = tf.concat([x, model.embedding.queries(at)], axis=1), tf.concat([at, at + 1], axis=1)
    view = View(rows, (position > at)[:, None, None], None)
    row, head = tf.meshgrid(tf.range(tf.size(token)), tf.range(model.config.n_head), indexing="ij")
    here = tf.stack([row, head, tf.broadcast_to(at, tf.shape(head))], axis=-1)[:, :, None]

    def store(cached: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        if cached.dtype == tf.float32:
            return tf.tensor_scatter_nd_update(cached, here, new)
        # Slower on a CPU; but without XLA, a GPU has no such scatter in half precision.
        return tf.where(tf.equal(position, at)[:, None, :, None], new, cached)

    layers = []
    for n, old in enumerate(cache.layers):
        block, biases = model.block(n)
        new = block.rel_attn.keys(x[:, :1])
        layers.append(Keys(store(old.k, new.k), store(old.v, new.v), old.r))
        x, _ = block(x, keys=layers[-1], view=view, biases=biases.values(), seed=None)
    return x[:, -1:], Cache(tuple(layers), cache.length + 1)
