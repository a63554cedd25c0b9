"""The backbone with no head: a vector for each text."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from xlnet_tf.config.tasks import EncoderSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError
from xlnet_tf.model.dropout import Seed, exported_seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.model.parts import sizes
from xlnet_tf.tasks import documents
from xlnet_tf.tasks.base import Core, Engine, Loss, Task, Tensors, padding_mask, read
from xlnet_tf.text import layout

_LOWEST = -1e9


class Encoder(Task):
    name = "encoder"
    Settings: ClassVar[type] = EncoderSettings
    _long_documents = False

    @property
    def long_documents(self) -> bool:
        return self._long_documents

    @property
    def pooling(self) -> str:
        return getattr(self.settings, "pooling", "mean")

    def for_long_documents(self) -> Task:
        task = copy.copy(self)
        task._long_documents = True
        return task

    def make_heads(self, precision: str) -> list[keras.Layer]:
        return []

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        raise XLNetError("A backbone with no head has no loss.")

    def evaluate(self, engine: Engine, data: Any) -> dict[str, float]:
        raise XLNetError("A backbone with no head has nothing to be scored by.")

    def _reduced(self, hidden: tf.Tensor, batch: Batch, exists: tf.Tensor) -> tf.Tensor:
        """One segment's part of the pooling, [B, D + 1]: its states' maximum, or their sum, and then their count."""
        position = tf.range(tf.shape(hidden)[1])
        counted = tf.equal(position, batch["length"][:, None] - 1) if self.pooling == "cls" else padding_mask(batch)
        counted = tf.expand_dims(counted & tf.expand_dims(exists, 1), -1)
        states = tf.concat([tf.cast(hidden, tf.float32), tf.ones_like(counted, tf.float32)], axis=-1)
        if self.pooling == "max":
            return tf.reduce_max(tf.where(counted, states, _LOWEST), axis=1)
        return tf.reduce_sum(states * tf.cast(counted, tf.float32), axis=1)

    def _pooled(self, hidden: tf.Tensor, batch: Batch) -> tf.Tensor:
        if self.pooling == "mean":
            return masked_mean(hidden, padding_mask(batch))
        return self._reduced(hidden, batch, batch["length"] >= 0)[:, :-1]

    def _pooled_over_segments(self, batch: Batch) -> tf.Tensor:
        is_max = self.pooling == "max"

        def add(pooled: tf.Tensor, part: Batch, exists: tf.Tensor, seed: Seed, **memory: Any) -> tuple:
            output = read(self.backbone, part, seed, **memory)
            reduced = self._reduced(output.hidden, part, exists)
            return tf.maximum(pooled, reduced) if is_max else pooled + reduced, output.mems

        start = tf.fill([sizes(batch["input_ids"])[0], self.config.d_model + 1], _LOWEST if is_max else 0.0)
        pooled = documents.reduce_segments(self, batch, None, add, start)
        return pooled[:, :-1] / pooled[:, -1:]

    def pooled_state(self, batch: Batch, seed: Seed) -> tf.Tensor:
        def in_one_pass() -> tf.Tensor:
            return self._pooled(read(self.backbone, batch, seed).hidden, batch)

        if not self.long_documents:
            return in_one_pass()
        fits = tf.shape(batch["input_ids"])[1] <= self.max_length
        return tf.cond(fits, in_one_pass, lambda: self._pooled_over_segments(batch))

    def _embedding(self, pooled: tf.Tensor) -> tf.Tensor:
        return tf.math.l2_normalize(pooled, axis=-1) if getattr(self.settings, "normalize", False) else pooled

    def outputs(self, batch: Batch, seed: Seed = None) -> Tensors:
        return {"embedding": self._embedding(self.pooled_state(batch, seed))}

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        texts, keep = [inputs["text"]], getattr(self.settings, "keep", "head")
        if self.long_documents:
            row = layout.encode(self.tokenizer, texts, tf.int32.max, keep, documents.MAX_BYTES)
        else:
            row = layout.encode(self.tokenizer, texts, self.max_length, keep)
        return core(layout.pad(row)) | {"truncated": row.truncated}

    def reusable(self) -> Callable:
        def call(inputs: Batch, training: Any = False) -> Tensors:
            hidden = read(self.backbone, inputs, exported_seed() if training else None).hidden
            return {"hidden": tf.cast(hidden, tf.float32), "embedding": self._embedding(self._pooled(hidden, inputs))}

        return call
