"""Pretraining: the permutation language model (equation 5), and the objectives that it is compared with."""

import math
from typing import ClassVar, NamedTuple

import keras
import tensorflow as tf

from xlnet_tf.config import PretrainConfig
from xlnet_tf.data.batching import Batch, Data
from xlnet_tf.model.dropout import Seed, split
from xlnet_tf.model.heads import LanguageModelHead, Logits, Summary
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks.base import Engine, Loss, Tensors, cross_entropy
from xlnet_tf.tasks.encoder import Encoder


class HeldOut(NamedTuple):
    """Text to evaluate on. Its seed is fixed, and so are its targets."""

    data: Data
    steps: int
    batch_size: int


class Pretraining(Encoder):
    name = "pretraining"
    Settings: ClassVar[type] = PretrainConfig
    settings: PretrainConfig
    free_settings = ("eval_mem_len",)

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.lm = LanguageModelHead(self.config)
        if self.settings.pair_loss == "none":
            return [self.lm]
        self.summary, self.pair = Summary(self.config, dtype=precision), Logits(self.config, 2, name="pair")
        return [self.lm, self.summary, self.pair]

    @property
    def max_length(self) -> int:
        return self.settings.seq_len

    def initial_state(self, rows: int, mem_len: int | None = None) -> Tensors:
        mem_len = self.settings.mem_len if mem_len is None else mem_len
        if not mem_len:
            return {}
        shape = [rows, self.config.n_layer, mem_len, self.config.d_model]
        return {"mems": tf.zeros(shape), "mems_mask": tf.zeros([rows, mem_len])}

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """[B, Q, D] to float32 [B, Q, V]."""
        return self.lm(self.backbone.embedding.logits(hidden))

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        s, ids = self.settings, batch["input_ids"]
        backbone_seed, summary_seed = split(seed, 2)
        # The last layer's content stream is computed only where a loss reads it.
        cls_row = tf.fill([ids.shape[0], int(s.pair_loss != "none")], s.seq_len - 1)
        if s.objective == "permutation":
            where = {"targets": batch["targets"], "rows": cls_row}
        else:
            where = {"rows": tf.concat([batch["targets"], cls_row], axis=1)} if s.objective == "masked" else {}
        output = self.backbone(
            ids,
            segment_ids=batch.get("segment_ids"),
            perm_mask=batch.get("perm_mask"),
            reversed_rows=batch["reversed"] if s.bi_data else None,
            mems=Memory(tuple(tf.unstack(state["mems"], axis=1)), state["mems_mask"] > 0) if state else None,
            mem_len=state["mems"].shape[2] if state else 0,
            reuse_len=s.reuse_len,
            seed=backbone_seed,
            **where,
        )
        labels, weights = batch["labels"], batch["target_weights"]
        hidden = output.query_hidden if s.objective == "permutation" else output.hidden[:, : labels.shape[1]]
        total = tf.reduce_sum(weights * tf.nn.sparse_softmax_cross_entropy_with_logits(labels, self.logits(hidden)))
        statistics = {"tokens": tf.cast(tf.size(ids), tf.float32), "lm_total": total}
        if s.pair_loss != "none":
            logits = self.pair(self.summary(output.hidden[:, -1:], padding_mask=None, seed=summary_seed))
            # Weighted by the row's targets, so that the loop's one division gives the sum of the two means.
            share = tf.reduce_sum(weights, axis=1)
            total += tf.reduce_sum(share * cross_entropy(batch["is_next"], logits))
            right = tf.equal(tf.argmax(logits, axis=-1, output_type=tf.int32), batch["is_next"])
            statistics["pairs_right"] = tf.reduce_sum(share * tf.cast(right, tf.float32))
        if state:
            state = {"mems": tf.stack(output.mems.states, axis=1), "mems_mask": output.mems.mask}
        return Loss(total, tf.reduce_sum(weights), statistics, {k: tf.cast(v, tf.float32) for k, v in state.items()})

    def evaluate(self, engine: Engine, data: HeldOut) -> dict[str, float]:
        sums = engine.sums(*data, lambda rows: self.initial_state(rows, self.settings.eval_mem_len))
        loss = sums["lm_total"] / sums["weight"]
        results = {"eval_loss": loss, "eval_perplexity": math.exp(min(loss, 700))}
        if "pairs_right" in sums:
            results["eval_pair_accuracy"] = sums["pairs_right"] / sums["weight"]
        return results
