"""One Transformer-XL layer."""

import math

import tensorflow as tf

from xlnet_tf.model.attention import Biases, Keys, RelativeAttention
from xlnet_tf.model.dropout import Seed, dropout, split
from xlnet_tf.model.masks import View
from xlnet_tf.model.parts import Layer, with_gradient

# GELU's tanh form is x * sigmoid(x * (_LINEAR + _CUBIC * x²)).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def gelu(x: tf.Tensor) -> tf.Tensor:
    """Its gradient needs only x. The automatic one keeps five more tensors of that size, a layer's largest."""

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):  # so that none of this is done early, and kept
            late = tf.cast(tf.identity(x), tf.float32)
        cubic = _CUBIC * tf.square(late)
        gate = tf.sigmoid(late * (_LINEAR + cubic))
        slope = gate + tf.raw_ops.SigmoidGrad(y=gate, dy=late) * (_LINEAR + 3 * cubic)
        return upstream * tf.cast(slope, x.dtype)

    return with_gradient(lambda: tf.nn.gelu(x, approximate=True), x, gradient)


class FeedForward(Layer):
    def build(self, _: None) -> None:
        self.expand = self.dense("layer_1", self.config.d_model, self.config.d_inner)
        self.contract = self.dense("layer_2", self.config.d_inner, self.config.d_model)
        self.norm = self.layer_norm()

    def call(self, x: tf.Tensor, *, seed: Seed) -> tf.Tensor:
        inner_seed, output_seed = split(seed, 2)
        inner = self.expand(x)
        inner = gelu(inner) if self.config.ff_activation == "gelu" else tf.nn.relu(inner)
        # BERT has no dropout here, and weights that come from it lean on single units, so they bear it badly.
        inner_rate = 0.0 if self.config.converted_from else self.config.dropout
        output = self.contract(dropout(inner, inner_rate, inner_seed))
        return self.norm(x + dropout(output, self.config.dropout, output_seed))


class Block(Layer):
    """Attention, then the feed-forward network. Both streams pass through it, with the same weights."""

    def build(self, _: None) -> None:
        self.rel_attn = RelativeAttention(self.config, dtype=self.dtype_policy, name="rel_attn")
        self.ff = FeedForward(self.config, dtype=self.dtype_policy, name="ff")

    def call(self, x: tf.Tensor, *, keys: Keys, view: View, biases: Biases, seed: Seed) -> tuple[tf.Tensor, tf.Tensor]:
        attention_seed, ff_seed = split(seed, 2)
        x, weights = self.rel_attn(x, keys=keys, view=view, biases=biases, seed=attention_seed)
        return self.ff(x, seed=ff_seed), weights
