"""The backbone with no head: a vector for each text."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from xlnet_tf.config.tasks import EncoderSettings, PoolingSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError
from xlnet_tf.model.dropout import Seed, exported_seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks import documents
from xlnet_tf.tasks.base import Core, Engine, Loss, Task, Tensors, padding_mask, read
from xlnet_tf.text import layout


class Encoder(Task):
    name = "encoder"
    Settings: ClassVar[type] = EncoderSettings
    _long_documents = False

    @property
    def long_documents(self) -> bool:
        return self._long_documents

    @property
    def pooling(self) -> str:
        return self.settings.known_pooling() if isinstance(self.settings, PoolingSettings) else "mean"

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

    def _pooled(self, hidden: tf.Tensor, batch: Batch) -> tf.Tensor:
        if self.pooling == "cls":
            is_last = tf.equal(tf.range(tf.shape(hidden)[1]), batch["length"][:, None] - 1)
            return masked_mean(hidden, is_last)
        if self.pooling == "max":
            real = tf.expand_dims(padding_mask(batch), -1)
            return tf.reduce_max(tf.where(real, tf.cast(hidden, tf.float32), documents.LOWEST), axis=1)
        return masked_mean(hidden, padding_mask(batch))

    def pooled_state(self, batch: Batch, seed: Seed) -> tf.Tensor:
        def summarize(part: Batch, seed: Seed, **options: Any) -> tuple[tf.Tensor, Memory]:
            output = read(self.backbone, part, seed, **options)
            return self._pooled(output.hidden, part), output.mems

        if not self.long_documents:
            return summarize(batch, seed)[0]
        return documents.pooled(self, batch, seed, summarize, "even" if self.pooling == "cls" else self.pooling)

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
