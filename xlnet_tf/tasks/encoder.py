"""The backbone with no head: a vector for each text."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from xlnet_tf.config.tasks import EncoderSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError
from xlnet_tf.model.dropout import Seed, make_seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.model.parts import sizes
from xlnet_tf.tasks import documents
from xlnet_tf.tasks.base import Core, Engine, Loss, Task, Tensors, padding_mask
from xlnet_tf.text import layout


class Encoder(Task):
    name = "encoder"
    Settings: ClassVar[type] = EncoderSettings
    _long_documents = False

    @property
    def long_documents(self) -> bool:
        return self._long_documents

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

    def mean_state(self, batch: Batch, seed: Seed) -> tf.Tensor:
        def in_one_pass() -> tf.Tensor:
            return masked_mean(self.read(batch, seed).hidden, padding_mask(batch))

        if not self.long_documents:
            return in_one_pass()
        fits = tf.shape(batch["input_ids"])[1] <= self.max_length
        return tf.cond(fits, in_one_pass, lambda: self._mean_over_segments(batch))

    def _mean_over_segments(self, batch: Batch) -> tf.Tensor:
        def add(sums: tf.Tensor, part: Batch, exists: tf.Tensor, seed: Seed, **memory: Any) -> tuple:
            output = self.read(part, seed, **memory)
            real = tf.cast(padding_mask(part) & exists[:, None], tf.float32)[..., None]
            states_and_count = tf.concat([tf.cast(output.hidden, tf.float32) * real, real], axis=-1)
            return sums + tf.reduce_sum(states_and_count, axis=1), output.mems

        zeros = tf.zeros([sizes(batch["input_ids"])[0], self.config.d_model + 1])
        sums = documents.reduce_segments(self, batch, None, add, zeros)
        return sums[:, :-1] / sums[:, -1:]

    def outputs(self, batch: Batch) -> Tensors:
        return {"embedding": self.mean_state(batch, None)}

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        texts, keep = [inputs["text"]], getattr(self.settings, "keep", "head")
        if self.long_documents:
            row = layout.encode(self.tokenizer, texts, tf.int32.max, keep, documents.MAX_BYTES)
        else:
            row = layout.encode(self.tokenizer, texts, self.max_length, keep)
        return core(layout.pad(row)) | {"truncated": row.truncated}

    def reusable(self) -> Callable:
        def call(inputs: Batch, training: Any = False) -> Tensors:
            # The raw op, because `tf.random` would write this process's global seed into the export.
            seed = (
                make_seed(tf.raw_ops.RandomUniformInt(shape=[1], minval=0, maxval=2**31 - 1)[0]) if training else None
            )
            hidden = self.read(inputs, seed).hidden
            return {"hidden": tf.cast(hidden, tf.float32), "embedding": masked_mean(hidden, padding_mask(inputs))}

        return call
