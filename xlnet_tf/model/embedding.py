"""The embedding table, which is also the language model's output layer."""

import tensorflow as tf

from xlnet_tf.model.parts import Layer, product


class Embedding(Layer):
    def build(self, _: None) -> None:
        c = self.config
        # In mixed precision, Keras would cast the whole table to look up a few rows.
        self.table = self.weight("table", c.n_token, c.d_embed or c.d_model, autocast=False)
        self.mask_emb = self.weight("mask_emb", c.d_model)
        self.projection = self.weight("projection", c.d_embed, c.d_model) if c.d_embed else None

    def tokens(self, ids: tf.Tensor) -> tf.Tensor:
        """The content stream's first state, [B, L, D]."""
        # Once a variable itself has been gathered from, TensorFlow copies all of it at every later read.
        x = tf.cast(tf.gather(tf.convert_to_tensor(self.table.value), ids), self.compute_dtype)
        return x if self.projection is None else product(x, self.projection)

    def queries(self, targets: tf.Tensor) -> tf.Tensor:
        """The query stream's first state, [B, P, D]: the same vector for every target."""
        return tf.ones_like(targets, self.compute_dtype)[..., None] * tf.cast(self.mask_emb, self.compute_dtype)

    def logits(self, x: tf.Tensor) -> tf.Tensor:
        """e(x)ᵀg for every piece, [B, Q, V]."""
        if self.projection is not None:
            x = product(x, self.projection, transposed=True)
        return product(x, self.table, transposed=True)
