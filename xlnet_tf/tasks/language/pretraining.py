"""Pretraining: the permutation language model (equation 5), and the objectives that it is compared with."""

import math
from typing import ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from xlnet_tf.config import PretrainConfig
from xlnet_tf.data.batching import Batch, Data
from xlnet_tf.data.pretraining.inputs import perm_mask
from xlnet_tf.model.dropout import Seed, split
from xlnet_tf.model.heads import LanguageModelHead, Logits, Summary
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks.base import TEXTS, Core, Engine, HeadFit, Loss, Signature, Tensors, cross_entropy
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.language.base import CONTEXT, LanguageModel
from xlnet_tf.text import blanks, layout
from xlnet_tf.text.normalize import row_numbers

_CANDIDATES = 5


class HeldOut(NamedTuple):
    """Text to evaluate on. Its seed is fixed, and so are its targets."""

    data: Data
    steps: int
    batch_size: int


class Pretraining(Encoder, LanguageModel):
    name = "pretraining"
    Settings: ClassVar[type] = PretrainConfig
    settings: PretrainConfig

    def make_heads(self, precision: str) -> list[keras.Layer]:
        self.lm = LanguageModelHead(self.config)
        if self.settings.pair_loss == "none":
            return [self.lm]
        self.summary, self.pair = Summary(self.config, dtype=precision), Logits(self.config, 2, name="pair")
        return [self.lm, self.summary, self.pair]

    @property
    def max_length(self) -> int:
        return self.settings.seq_len

    def start_head(self, piece_counts: np.ndarray, fit: HeadFit | None) -> None:
        """Starts the output bias at the unigram model.

        Otherwise the layers learn that first, by giving all positions one state, and at a high rate never recover.
        """
        smoothed = piece_counts + 1.0
        self.lm.bias.assign(np.log(smoothed / smoothed.mean()))

    def initial_state(self, rows: int, mem_len: int | None = None) -> Tensors:
        mem_len = self.settings.mem_len if mem_len is None else mem_len
        if not mem_len:
            return {}
        shape = [rows, self.config.n_layer, mem_len, self.config.d_model]
        return {"mems": tf.zeros(shape), "mems_mask": tf.zeros([rows, mem_len])}

    @property
    def objective(self) -> str:
        return "causal" if self.config.attn_type == "uni" else self.settings.objective

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        s, ids = self.settings, batch["input_ids"]
        backbone_seed, summary_seed = split(seed, 2)
        # The last layer's content stream is computed only where a loss reads it.
        cls_row = tf.fill([ids.shape[0], 0 if s.pair_loss == "none" else 1], s.seq_len - 1)
        if s.objective == "permutation":
            where = {"targets": batch["targets"], "rows": cls_row}
        elif s.objective == "masked":
            where = {"rows": tf.concat([batch["targets"], cls_row], axis=1)}
        else:
            where = {}
        output = self.backbone(
            ids,
            segment_ids=batch.get("segment_ids"),
            perm_mask=perm_mask(batch, s),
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

    def signatures(self, core: Core) -> dict[str, Signature]:
        fills = self.objective != "causal" and "<eop>" in self.tokenizer.pieces
        return super().signatures(core) | ({"fill": Signature(self.fill_first, {"text": TEXTS})} if fills else {})

    def fill_first(self, text: tf.Tensor) -> Tensors:
        """The best pieces for each text's first blank. With no blank, they are empty and have probability 0."""
        special, whole, room = self.tokenizer.special, blanks.tokenize(self.tokenizer, text), self.max_length - 2
        position = tf.where(tf.equal(whole.values, special.mask), layout.positions(whole), 2**30)
        first = tf.math.unsorted_segment_min(position, row_numbers(whole), whole.nrows())
        found = first < 2**30
        # A long text keeps the tokens around its blank.
        kept = layout.cut(
            layout.cut(whole, tf.maximum(tf.where(found, first, 0) + (room + 1) // 2, room)), room, "tail"
        )
        row = layout.join(self.tokenizer, [kept], (layout.lengths(whole) > room) | layout.is_clipped(text))
        batch = layout.pad(row)
        ids = tf.pad(batch["input_ids"], [[0, 0], [0, 1]])  # an empty batch needs a width too
        masked = tf.equal(ids, special.mask)
        rank = tf.where(masked, tf.range(tf.shape(ids)[1]), CONTEXT)
        targets = tf.argmax(tf.cast(masked, tf.int32), axis=1, output_type=tf.int32)[:, None]

        def one(inputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
            """A row at a time, at its own length, so that a large batch needs little memory."""
            ids, rank, target, length = inputs
            real = tf.ones([1, length], tf.bool)
            return self.logits_in_order(ids[None, :length], real, rank[None, :length], target[None])[0][0, 0]

        spec = tf.TensorSpec([self.config.n_token])
        logits = tf.map_fn(one, (ids, rank, targets, batch["length"]), fn_output_signature=spec, parallel_iterations=1)
        log_probs, best = tf.math.top_k(tf.nn.log_softmax(logits) + self.forbidden_logits(), _CANDIDATES)
        pieces = self.tokenizer.detokenize(tf.RaggedTensor.from_tensor(tf.reshape(best, [-1, 1])))
        return {
            "candidates": tf.where(found[:, None], tf.reshape(pieces, [-1, _CANDIDATES]), ""),
            "probabilities": tf.where(found[:, None], tf.exp(log_probs), 0.0),
            "truncated": row.truncated,
        }
