"""The backbone with no head: a vector for each text."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from xlnet_tf.config.tasks import EncoderSettings
from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError
from xlnet_tf.model.dropout import Seed, make_seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.tasks.base import Core, Engine, Loss, Task, Tensors, padding_mask
from xlnet_tf.text import layout


class Encoder(Task):
    name = "encoder"
    Settings: ClassVar[type] = EncoderSettings

    def make_heads(self, precision: str) -> list[keras.Layer]:
        return []

    def loss(self, batch: Batch, state: Tensors, seed: Seed) -> Loss:
        raise XLNetError("A backbone with no head has no loss.")

    def evaluate(self, engine: Engine, data: Any) -> dict[str, float]:
        raise XLNetError("A backbone with no head has nothing to be scored by.")

    def outputs(self, batch: Batch) -> Tensors:
        return {"embedding": masked_mean(self.read(batch, None).hidden, padding_mask(batch))}

    def answer(self, core: Core, **inputs: tf.Tensor) -> Tensors:
        row = layout.encode(self.tokenizer, [inputs["text"]], self.max_length, getattr(self.settings, "keep", "head"))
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
