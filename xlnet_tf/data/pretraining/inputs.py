"""The pretraining input function: rows, with new targets and orders each time they are read."""

from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import PretrainConfig
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.pretraining.permutation import part_mask, permutation_mask, random_order
from xlnet_tf.data.pretraining.rows import Rows
from xlnet_tf.data.pretraining.targets import choose_targets, target_positions, word_starts
from xlnet_tf.errors import XLNetError
from xlnet_tf.text.tokenizer import SpecialIds, Tokenizer

_FIRST_TEXT_PIECE = 9  # after the special symbols


def perm_mask(batch: Batch, config: PretrainConfig) -> tf.Tensor | None:
    """A batch's mask, [B, L, L]. The device expands it, since the order says the same in far fewer bytes."""
    if config.objective == "permutation":
        return permutation_mask(batch["order"], batch["is_target"], batch["is_symbol"], config.reuse_len)
    if config.objective == "masked" and (config.mem_len or config.eval_mem_len):
        rows, length = batch["input_ids"].shape
        return tf.broadcast_to(part_mask(length, config.reuse_len), [rows, length, length])
    return None


class PretrainingData:
    varying: tuple[str, ...] = ()

    def __init__(
        self, rows: Rows, config: PretrainConfig, tokenizer: Tokenizer | None, n_token: int, seed: int
    ) -> None:
        self.rows, self.config, self.seed = rows, config, seed
        # The 2019 records need no vocabulary: they come with their targets marked.
        self.special = tokenizer.special if tokenizer else SpecialIds()
        self.is_start = word_starts(tokenizer.pieces) if tokenizer else np.ones(n_token, bool)

    def identity(self) -> dict[str, Any]:
        return self.rows.identity()

    def dataset(self, steps: range, rows: range, failures: list[XLNetError]) -> tf.data.Dataset:
        def read() -> Any:
            try:
                yield from zip(steps, self.rows.batches(steps, rows), strict=True)
            except XLNetError as error:
                failures.append(error)  # tf.data would bury its message in a traceback

        first = next(self.rows.batches(steps, rows))
        spec = (tf.TensorSpec([], tf.int64), {name: tf.TensorSpec(x.shape, x.dtype) for name, x in first.items()})
        dataset = tf.data.Dataset.from_generator(read, output_signature=spec)
        sample = tf.autograph.experimental.do_not_convert(lambda step, batch: self._sample(step, batch, rows))
        return dataset.map(sample).prefetch(2)

    def batches(self, steps: range, rows: range) -> Any:
        failures: list[XLNetError] = []
        yield from self.dataset(steps, rows, failures).as_numpy_iterator()
        if failures:
            raise failures[0]

    def _sample(self, step: tf.Tensor, batch: Batch, rows: range) -> Batch:
        c, ids = self.config, batch["input_ids"]
        if c.objective == "causal":
            labels = batch.pop("next_ids")
            return batch | {"labels": labels, "target_weights": tf.ones_like(labels, tf.float32)}

        # Drawn for the whole batch, so that a row's numbers do not depend on which worker reads it.
        seed = tf.stack([tf.constant(self.seed, tf.int64), step])
        draws = tf.random.stateless_uniform([self.rows.batch_size, c.seq_len, 6], seed)[rows.start : rows.stop]
        parts = [slice(0, c.reuse_len), slice(c.reuse_len, None)] if c.reuse_len else [slice(None)]
        is_symbol = tf.equal(ids, self.special.sep) | tf.equal(ids, self.special.cls)
        if "is_masked" in batch:
            is_target = batch.pop("is_masked") & ~is_symbol
        else:
            second = c.num_predict * (c.seq_len - c.reuse_len) // c.seq_len
            second = min(max(second, c.num_predict - c.reuse_len), c.seq_len - c.reuse_len - 3)
            counts = [c.num_predict - second, second] if c.reuse_len else [second]
            is_start = tf.gather(self.is_start, ids)
            chosen = [
                choose_targets(is_start[:, part], ~is_symbol[:, part], batch["reversed"], count, draws[:, part, :3], c)
                for part, count in zip(parts, counts, strict=True)
            ]
            is_target = tf.concat(chosen, axis=1)
        targets, weights = target_positions(is_target, c.num_predict)
        batch |= {"targets": targets, "target_weights": weights, "labels": tf.gather(ids, targets, batch_dims=1)}

        if c.objective == "permutation":
            order = tf.concat([random_order(draws[:, part, 3], c.perm_size) for part in parts], axis=1)
            return batch | {"order": order, "is_target": is_target, "is_symbol": is_symbol}
        # As in BERT: eight targets in ten become <mask>, one a random piece, and one stays.
        text_pieces = len(self.is_start) - _FIRST_TEXT_PIECE
        noise = _FIRST_TEXT_PIECE + tf.minimum(tf.cast(draws[..., 5] * text_pieces, tf.int32), text_pieces - 1)
        corrupted = tf.where(draws[..., 4] < 0.8, self.special.mask, tf.where(draws[..., 4] < 0.9, noise, ids))
        return batch | {"input_ids": tf.where(is_target, corrupted, ids)}
