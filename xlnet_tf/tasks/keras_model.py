"""A task's backbone and head as one Keras model."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from xlnet_tf.config import XLNetConfig, from_mapping
from xlnet_tf.errors import require
from xlnet_tf.model.dropout import make_seed
from xlnet_tf.model.memory import rotation
from xlnet_tf.tasks.base import Embeds, Task
from xlnet_tf.tasks.registry import TASKS
from xlnet_tf.weights import saving


@keras.saving.register_keras_serializable(package="xlnet_tf")
class XLNetWithHead(keras.Model):
    """From the dict of `Model.preprocess` to the logits; or, for a model that embeds texts, to its vectors."""

    def __init__(self, config: dict[str, Any], task: str, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False
        self.description = {"config": config, "task": task, "settings": settings}
        kind = TASKS[task]
        shape = from_mapping(XLNetConfig, config)
        self.task = kind(shape, None, from_mapping(kind.Settings, settings), precision=self.dtype_policy.name)
        self.backbone = self.task.backbone
        self.heads = list(self.task.heads)
        self.seeds = keras.random.SeedGenerator()
        self.built = True
        # Keras warns of weights that get no gradient.
        self.backbone.embedding.mask_emb.trainable = False
        for head in self.heads if isinstance(self.task, Embeds) else ():
            head.trainable = False

    @classmethod
    def of(cls, task: Task) -> "XLNetWithHead":
        require(
            task.name not in ("question_answering", "completion", "multiple_choice"),
            f"A model for {task.name} has no logits of a text or a pair. Build on its `backbone`.",
        )
        settings = dataclasses.asdict(task.settings) | {"long_documents": False}  # `preprocess` gives one segment
        model = cls(dataclasses.asdict(task.config), task.name, settings, dtype=task.backbone.dtype_policy.name)
        saving.copy_weights(model.task, task)
        return model

    def get_config(self) -> dict[str, Any]:
        return self.description | {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        real = tf.cast(inputs["padding_mask"], tf.int32)
        width = tf.shape(real)[1]
        lead = tf.argmax(real, axis=1, output_type=tf.int32)  # a task takes its padding on the right
        batch = {
            name: tf.gather(tf.cast(inputs[name], tf.int32), rotation(lead, width), batch_dims=1)
            for name in ("input_ids", "segment_ids")
        }
        seed = make_seed(*tf.unstack(self.seeds.next())) if training else None
        (name, values), *_ = self.task.outputs(batch | {"length": tf.reduce_sum(real, axis=1)}, seed).items()
        return tf.gather(values, rotation(-lead, width), batch_dims=1) if name in self.task.facts.per_token else values
