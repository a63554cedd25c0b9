"""The question-answering head: a start, an end that depends on the start, and whether there is an answer."""

import tensorflow as tf

from xlnet_tf.config import XLNetConfig
from xlnet_tf.model.dropout import Seed, dropout
from xlnet_tf.model.parts import Layer, product


def _log_softmax(logits: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    return tf.nn.log_softmax(tf.where(allowed, logits, -1e30))


class SpanHead(Layer):
    """`hidden` is float32 [B, L, D]. `allowed`, [B, L], marks the passage and `<cls>`."""

    keeps_float32 = True

    def __init__(self, config: XLNetConfig) -> None:
        super().__init__(config, name="span")

    def build(self, _: None) -> None:
        width = self.config.d_model
        self.start = self.dense("start", width, 1)
        self.end_hidden = self.dense("end_hidden", 2 * width, width)
        self.norm = self.layer_norm()
        self.end = self.dense("end", width, 1)
        self.answer_hidden = self.dense("answer_hidden", 2 * width, width)
        self.answer = self.dense("answer", width, 1, bias=False)

    def start_log_probs(self, hidden: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
        """[B, L]."""
        return _log_softmax(self.start(hidden)[..., 0], allowed)

    def end_log_probs(self, hidden: tf.Tensor, allowed: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
        """[B, S, L], for each of the `starts`, [B, S]."""
        # The dense layer over [token, start token], taken in halves, so that the tokens pass through it only once.
        of_token, of_start = tf.split(tf.convert_to_tensor(self.end_hidden.kernel), 2)
        tokens = product(hidden, of_token, self.end_hidden.bias)
        start_tokens = product(tf.gather(hidden, starts, batch_dims=1), of_start)
        features = tf.tanh(tokens[:, None] + start_tokens[:, :, None])
        shape = tf.shape(features)
        logits = self.end(self.norm(tf.reshape(features, [-1, shape[2], self.config.d_model])))
        return _log_softmax(tf.reshape(logits, shape[:3]), allowed[:, None])

    def no_answer_logit(self, hidden: tf.Tensor, start_log_probs: tf.Tensor, cls: tf.Tensor, seed: Seed) -> tf.Tensor:
        """[B], from the start-weighted mean and the state at `cls`, [B]."""
        mean = tf.matmul(tf.exp(start_log_probs)[:, None], hidden)
        features = self.answer_hidden(tf.concat([mean, tf.gather(hidden, cls[:, None], batch_dims=1)], axis=-1))
        return self.answer(dropout(tf.tanh(features), self.config.dropout, seed))[:, 0, 0]
