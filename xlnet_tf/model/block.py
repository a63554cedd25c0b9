"""One Transformer-XL layer."""

import math

import tensorflow as tf

from xlnet_tf.model.attention import Biases, Keys, RelativeAttention
from xlnet_tf.model.dropout import Seed, dropout, split
from xlnet_tf.model.masks import View
from xlnet_tf.model.parts import Layer, is_recorded, sizes, unrecorded, with_gradients

# GELU's tanh form is x * sigmoid(2 * _SCALE * (x + _CUBIC * x³)).
_SCALE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


def gelu(x: tf.Tensor) -> tf.Tensor:
    """For a gradient it keeps only its slope. The automatic one keeps six tensors of that size, a layer's largest."""
    if not is_recorded(x):
        # Written in just this order, TensorFlow fuses it with the product before it.
        return 0.5 * x * (tf.tanh((x + _CUBIC * tf.square(x) * x) * _SCALE) + 1)
    with unrecorded():
        exact = tf.cast(x, tf.float32)
        inner = exact * (2 * _SCALE + 2 * _SCALE * _CUBIC * tf.square(exact))
        gate = tf.sigmoid(inner)
        slope = tf.cast(gate + tf.raw_ops.SigmoidGrad(y=gate, dy=3 * inner - 4 * _SCALE * exact), x.dtype)
        with tf.control_dependencies([slope]):  # or its parts might be kept until the backward pass
            y = tf.cast(exact * gate, x.dtype)
    return with_gradients(y, [x], lambda upstream: [upstream * slope])


class FeedForward(Layer):
    def build(self, _: None) -> None:
        self.expand = self.dense("layer_1", self.config.d_model, self.config.d_inner)
        self.contract = self.dense("layer_2", self.config.d_inner, self.config.d_model)
        self.norm = self.layer_norm()

    def call(self, x: tf.Tensor, *, seed: Seed) -> tf.Tensor:
        inner_seed, output_seed = split(seed, 2)
        # With no reshaping between them, a product, its bias and what follows become one op.
        positions = tf.reshape(x, [-1, self.config.d_model])
        inner = self.expand(positions)
        inner = gelu(inner) if self.config.ff_activation == "gelu" else tf.nn.relu(inner)
        # BERT has no dropout here, and weights that come from it lean on single units, so they bear it badly.
        inner_rate = 0.0 if self.config.converted_from else self.config.dropout
        output = self.contract(dropout(inner, inner_rate, inner_seed))
        return tf.reshape(self.norm(positions + dropout(output, self.config.dropout, output_seed)), sizes(x))


class Block(Layer):
    """Attention, then the feed-forward network. Both streams pass through it, with the same weights."""

    def build(self, _: None) -> None:
        self.rel_attn = RelativeAttention(self.config, dtype=self.dtype_policy, name="rel_attn")
        self.ff = FeedForward(self.config, dtype=self.dtype_policy, name="ff")

    def call(self, x: tf.Tensor, *, keys: Keys, view: View, biases: Biases, seed: Seed) -> tuple[tf.Tensor, tf.Tensor]:
        attention_seed, ff_seed = split(seed, 2)
        x, weights = self.rel_attn(x, keys=keys, view=view, biases=biases, seed=attention_seed)
        return self.ff(x, seed=ff_seed), weights
