"""BERT's encoder, made of XLNet's own layers. It is the teacher when an encoder is converted."""

import dataclasses
from typing import Any

import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.attention import Attention, Keys
from xlnet_tf.model.block import FeedForward
from xlnet_tf.model.masks import View
from xlnet_tf.model.parts import Layer, LayerNorm


class BertAttention(Attention):
    def build(self, _: None) -> None:
        super().build(None)
        self.query_bias = self.weight("query_bias", self.config.n_head, self.config.d_head)

    def scores(self, x: tf.Tensor, keys: Keys, view: View, biases: Any) -> tf.Tensor:
        """`biases` are MPNet's scores for the distances, [B, N, L, L], if there are any."""
        scores = super().scores(x, keys, view, tf.convert_to_tensor(self.query_bias))
        return scores if biases is None else scores + tf.cast(biases, tf.float32)


class BertBlock(Layer):
    def build(self, _: None) -> None:
        self.attention = BertAttention(self.config, dtype=self.dtype_policy, name="rel_attn")
        self.ff = FeedForward(self.config, dtype=self.dtype_policy, name="ff")
        # What the value and output biases add. It goes in through the residual, and `query_bias` allows for that.
        self.constant = self.weight("constant", self.config.d_model)

    def call(self, x: tf.Tensor, *, view: View, biases: Any) -> tuple[tf.Tensor, tf.Tensor]:
        x, weights = self.attention(x + self.constant, keys=self.attention.keys(x), view=view, seed=None, biases=biases)
        return self.ff(x, seed=None), weights


class Bert(Layer):
    """It knows order only from `positions`, so it can read tokens where XLNet has them, with `<cls>` last."""

    def __init__(
        self, config: XLNetConfig, max_length: int, epsilon: float, has_distances: bool, **kwargs: Any
    ) -> None:
        self.max_length = max_length
        self.epsilon = epsilon
        self.has_distances = has_distances
        super().__init__(config, name="bert", **kwargs)

    def build(self, _: None) -> None:
        c = self.config
        width = c.d_embed or c.d_model
        self.words = self.weight("words", c.n_token, width, autocast=False)
        self.positions = self.weight("positions", self.max_length, width, autocast=False)
        self.token_types = self.weight("token_types", 2, width, autocast=False)
        self.norm = LayerNorm(dataclasses.replace(c, d_model=width), self.epsilon)
        self.projection = self.dense("projection", width, c.d_model) if c.d_embed else None
        self.distances = self.weight("distances", 2 * self.max_length - 1, c.n_head) if self.has_distances else None
        self.blocks = [BertBlock(c, dtype=self.dtype_policy, name=f"layer_{n}") for n in range(c.n_layer)]

    def call(
        self, ids: tf.Tensor, *, positions: tf.Tensor, token_types: tf.Tensor, view: View
    ) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """From three of [B, L], each layer's output, float32 [B, L, D], and its attention weights, [B, N, L, L]."""
        lookups = ((self.words, ids), (self.positions, positions), (self.token_types, token_types))
        h = self.norm(tf.add_n([tf.gather(tf.convert_to_tensor(table.value), rows) for table, rows in lookups]))
        h = self.projection(h) if self.projection else h
        biases = None
        if self.distances is not None:
            rows = positions[:, :, None] - positions[:, None, :] + self.max_length - 1
            biases = tf.transpose(tf.gather(tf.convert_to_tensor(self.distances), rows), [0, 3, 1, 2])
        states = []
        attentions = []
        for block in self.blocks:
            h, weights = block(h, view=view, biases=biases)
            states.append(tf.cast(h, tf.float32))
            attentions.append(weights)
        return states, attentions
