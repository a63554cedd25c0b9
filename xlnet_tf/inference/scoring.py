"""A text's log-likelihood under a factorization order, in one pass for each order."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.errors import require
from xlnet_tf.inference.texts import checked, language_model
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.language.base import CONTEXT


class Score(NamedTuple):
    log_likelihood: float  # in nats; over sampled orders, the mean
    token_count: int
    perplexity: float
    pieces: list[str]
    token_log_probs: list[float]


class Scorer:
    def __init__(self, task: Task) -> None:
        self.task, self.model = task, language_model(task, "score texts", "permutation", "causal")
        self._read = tf.function(self._segment, autograph=False, reduce_retracing=True)

    def _segment(self, ids: tf.Tensor, rank: tf.Tensor, memory: Memory | None, keep: int) -> tuple[tf.Tensor, Memory]:
        """The first token is given, and the rest are scored. The last one opens the next segment, so is not kept."""
        targets = tf.zeros_like(ids[:, 1:]) + tf.range(1, tf.shape(ids)[1])
        options = {"mems": memory, "mem_len": keep, "reuse_len": keep}
        logits, memory = self.model.logits_in_order(ids, tf.ones_like(ids, tf.bool), rank, targets, **options)
        return -tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), memory

    def log_probs(self, ids: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Of each token of [B, L], after an `<eod>` and the tokens of lower `order`. Segments follow one another."""
        ids = np.pad(ids, [(0, 0), (1, 0)], constant_values=self.task.tokenizer.special.eod)
        window = self.task.max_length - 1
        parts, memory = [], None
        for start in range(0, order.shape[1], window):
            rank = np.pad(order[:, start : start + window], [(0, 0), (1, 0)], constant_values=CONTEXT)
            inputs = (tf.constant(x, tf.int32) for x in (ids[:, start : start + window + 1], rank))
            is_last = start + window >= order.shape[1]
            part, memory = self._read(*inputs, memory, 0 if is_last else window)
            parts.append(part.numpy())
        return np.concatenate(parts, axis=1)

    def score(self, texts: Iterable[str], orders: int, seed: int) -> list[Score]:
        require(0 <= orders <= 1000, f"orders must be from 0 (left to right) to 1,000, not {orders}.")
        require(0 <= seed < 2**32, f"seed must be from 0 to {2**32 - 1}.")
        require(not orders or self.model.objective == "permutation", "A causal model scores from left to right only.")
        scores = []
        for n, ids in enumerate(self.task.tokenizer.encode(checked(texts))):
            require(ids, f"Text {n + 1} is empty once it is cleaned.")
            rng = np.random.RandomState(seed)
            drawn = [rng.permutation(len(ids)) for _ in range(orders)] or [np.arange(len(ids))]
            each = np.mean([self.log_probs(np.array([ids]), order[None])[0] for order in drawn], axis=0, dtype=float)
            pieces = [self.task.tokenizer.pieces[i] for i in ids]
            scores.append(Score(float(each.sum()), len(ids), math.exp(min(-each.mean(), 700)), pieces, each.tolist()))
        return scores
