"""The one attention operation: these query rows against those keys."""

from typing import Any, NamedTuple

import tensorflow as tf

from xlnet_tf.model.dropout import Seed, dropout, split
from xlnet_tf.model.masks import View
from xlnet_tf.model.parts import Dense, FromHeads, Layer, ToHeads, sizes
from xlnet_tf.model.positions import position_scores


class Keys(NamedTuple):
    """What a layer's queries attend to. Both streams share it."""

    k: tf.Tensor  # [B, N, K, H]
    v: tf.Tensor  # [B, N, K, H]
    r: tf.Tensor | None = None  # [1 or B, N, R, H], the projected positions


class Biases(NamedTuple):
    """What is added to a query, [N, H], before it meets content, positions and segments."""

    r_w_bias: tf.Tensor
    r_r_bias: tf.Tensor
    r_s_bias: tf.Tensor


class RelativeBiases(Layer):
    """Owns the three biases: one set for each layer, or one for all where they are tied."""

    def build(self, _: None) -> None:
        self.biases = [self.weight(name, self.config.n_head, self.config.d_head) for name in Biases._fields]

    def values(self) -> Biases:
        return Biases(*(tf.cast(bias, self.compute_dtype) for bias in self.biases))


class Attention(Layer):
    """Scaled multi-head attention, with its output projection and layer norm."""

    def build(self, _: None) -> None:
        self.q, self.k, self.v = (self.projection(ToHeads, name) for name in "qkv")
        self.o = self.projection(FromHeads, "o")
        self.norm = self.layer_norm()
        self.scale = self.config.d_head**-0.5

    def projection(self, kind: type[Dense], name: str) -> Dense:
        c = self.config
        return kind(c, (c.d_model, c.n_head, c.d_head), dtype=self.dtype_policy, name=name)

    def keys(self, content: tf.Tensor) -> Keys:
        return Keys(self.k(content), self.v(content))

    def scores(self, x: tf.Tensor, keys: Keys, view: View, biases: Any) -> tf.Tensor:
        """[B, N, Q, K], in float32. Plain attention has one bias for its queries, or none."""
        return tf.cast(tf.matmul(self.q(x, biases) * self.scale, keys.k, transpose_b=True), tf.float32)

    def call(
        self, x: tf.Tensor, *, keys: Keys, view: View, seed: Seed, biases: Biases | None = None, residual: bool = True
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the new rows, [B, Q, D], and the attention weights, [B, N, Q, K]."""
        weights_seed, output_seed = split(seed, 2)
        scores = self.scores(x, keys, view, biases)
        weights = tf.nn.softmax(scores + tf.where(view.masked, -1e30, 0.0))
        if view.sees_any is not None:
            # A softmax over nothing but masked keys is uniform, which would show a target its own token.
            weights *= tf.cast(view.sees_any, tf.float32)
        dropped = dropout(tf.cast(weights, x.dtype), self.config.dropatt, weights_seed)
        output = dropout(self.o(tf.matmul(dropped, keys.v)), self.config.dropout, output_seed)
        return self.norm(output + x if residual else output), weights


class RelativeAttention(Attention):
    """Attention whose score adds terms for relative position and relative segment (sections 2.4, 2.5)."""

    def build(self, _: None) -> None:
        super().build(None)
        c = self.config
        self.r = self.projection(ToHeads, "r")
        self.seg_embed = self.weight("seg_embed", 2, c.n_head, c.d_head)

    def scores(self, x: tf.Tensor, keys: Keys, view: View, biases: Any) -> tf.Tensor:
        # The content's bias comes free with the projection. The other two terms add their difference from it.
        q = self.q(x, biases.r_w_bias) * self.scale
        content = tf.matmul(q, keys.k, transpose_b=True)
        q_position = q + tf.expand_dims((biases.r_r_bias - biases.r_w_bias) * self.scale, 1)
        position = position_scores(q_position, keys.r, view.rows, sizes(keys.k)[2])
        scores = tf.cast(content, tf.float32) + tf.cast(position, tf.float32)
        if view.other_segment is None:
            return scores
        # Softmax ignores what is added to a whole row, so only the difference of the two embeddings counts.
        same, other = tf.unstack(tf.cast(self.seg_embed, q.dtype))
        apart = tf.expand_dims(other - same, 1)
        to_segment = tf.expand_dims((biases.r_s_bias - biases.r_w_bias) * self.scale, 1)
        segment = _dot(q, apart) + _dot(to_segment, apart)
        return scores + segment * tf.cast(view.other_segment, tf.float32)


def _dot(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(x * y, tf.float32), axis=-1, keepdims=True)
