"""What turns the backbone's states into logits, which are always float32."""

from typing import Any

import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.attention import Attention
from xlnet_tf.model.dropout import Seed, dropout, split
from xlnet_tf.model.masks import View
from xlnet_tf.model.parts import Layer


def masked_mean(hidden: tf.Tensor, padding_mask: tf.Tensor) -> tf.Tensor:
    """[B, L, D] to float32 [B, D], over real tokens."""
    real = tf.expand_dims(tf.cast(padding_mask, tf.float32), -1)
    return tf.reduce_sum(tf.cast(hidden, tf.float32) * real, axis=1) / tf.maximum(tf.reduce_sum(real, axis=1), 1)


class Summary(Layer):
    """One vector for a sequence."""

    def __init__(self, config: XLNetConfig, kind: str = "last", project: bool = True, **kwargs: Any) -> None:
        self.kind, self.project = kind, project
        super().__init__(config, name="summary", **kwargs)

    def build(self, _: None) -> None:
        width = self.config.d_model
        if self.kind == "attn":
            self.summary_bias = self.weight("summary_bias", width)
            self.attention = Attention(self.config, dtype=self.dtype_policy, name="attn")
        if self.project:
            self.projection = self.dense("projection", width, width)

    def rows(self, padding_mask: tf.Tensor) -> tf.Tensor | None:
        """The one position, [B, 1], that the backbone must compute; None if all are read."""
        positions = tf.range(tf.shape(padding_mask)[1])
        if self.kind == "last":
            return tf.reduce_max(tf.where(padding_mask, positions, 0), axis=1, keepdims=True)
        if self.kind == "first":
            return tf.reduce_min(tf.where(padding_mask, positions, positions[-1]), axis=1, keepdims=True)
        return None

    def pool(self, hidden: tf.Tensor, padding_mask: tf.Tensor, seed: Seed) -> tf.Tensor:
        """From `hidden` at `rows` to [B, 1, D], before the projection."""
        if self.kind == "mean":
            hidden = tf.cast(masked_mean(hidden, padding_mask), hidden.dtype)[:, None]
        elif self.kind == "attn":
            query = tf.ones_like(hidden[:, :1]) * self.summary_bias
            view = View(None, ~tf.expand_dims(tf.expand_dims(padding_mask, 1), 1), None)
            keys = self.attention.keys(hidden)
            hidden, _ = self.attention(query, keys=keys, view=view, seed=seed, residual=False)
        return hidden

    def call(self, hidden: tf.Tensor, *, padding_mask: tf.Tensor, seed: Seed) -> tf.Tensor:
        """From `hidden` at `rows`, to [B, D]."""
        attention_seed, output_seed = split(seed, 2)
        return self.of_pooled(self.pool(hidden, padding_mask, attention_seed)[:, 0], output_seed)

    def of_pooled(self, pooled: tf.Tensor, seed: Seed) -> tf.Tensor:
        """From the pooled state, [B, D], to the summary."""
        pooled = tf.cast(pooled, self.compute_dtype)
        return dropout(tf.tanh(self.projection(pooled)) if self.project else pooled, self.config.dropout, seed)


class Logits(Layer):
    """A linear layer over the last axis."""

    keeps_float32 = True

    def __init__(self, config: XLNetConfig, count: int, name: str = "logits") -> None:
        self.count = count
        super().__init__(config, name=name)

    def build(self, _: None) -> None:
        self.kernel = self.weight("kernel", self.config.d_model, self.count)
        self.bias = self.add_weight(name="bias", shape=(self.count,), initializer="zeros")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.tensordot(x, self.kernel, 1) + self.bias


class LanguageModelHead(Layer):
    """The bias of the output layer, whose kernel is the embedding table (equation 4)."""

    keeps_float32 = True

    def __init__(self, config: XLNetConfig) -> None:
        super().__init__(config, name="lm")

    def build(self, _: None) -> None:
        self.bias = self.add_weight(name="bias", shape=(self.config.n_token,), initializer="zeros")

    def call(self, products: tf.Tensor) -> tf.Tensor:
        return products + self.bias
