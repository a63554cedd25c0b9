"""The backbone with no head: a vector for each text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.errors import XLNetError
from xlnet_tf.model.dropout import Seed
from xlnet_tf.model.heads import masked_mean
from xlnet_tf.tasks.base import Core, Engine, Loss, Task, Tensors, padding_mask
from xlnet_tf.text import layout


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    max_seq_length: int = 512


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
        row = layout.encode(self.tokenizer, [inputs["text"]], self.max_length)
        return core(layout.pad(row)) | {"truncated": row.truncated}

    def reusable(self) -> Callable:
        def call(inputs: Batch, training: Any = False) -> Tensors:
            hidden = self.read(inputs, None, training=training).hidden
            return {"hidden": hidden, "embedding": masked_mean(hidden, padding_mask(inputs))}

        return call
