"""tensorflow-text's SentencePiece ops, on a model that outlives TensorFlow's kernel cache.

The library's own wrapper ties the model to one cached kernel, and loses it when `tf.random.set_seed` clears the
cache. A model with a shared name is kept.
"""

import hashlib

import tensorflow as tf
from tensorflow_text.python.ops.sentencepiece_tokenizer import gen_sentencepiece_tokenizer as ops

_NO_SAMPLING = {"nbest_size": 0, "alpha": 1.0, "add_bos": False, "add_eos": False, "reverse": False}


class SentencePiece(tf.saved_model.experimental.TrackableResource):
    def __init__(self, proto: bytes) -> None:
        super().__init__()
        self._proto = proto
        with tf.init_scope():
            _ = self.resource_handle

    def _create_resource(self) -> tf.Tensor:
        return ops.sentencepiece_op(model=self._proto, shared_name=f"spiece_{hashlib.sha256(self._proto).hexdigest()}")

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        ids, splits = ops.sentencepiece_tokenize_op(self.resource_handle, texts, **_NO_SAMPLING)
        return tf.RaggedTensor.from_row_splits(ids, splits, validate=False)

    def tokenize_with_offsets(self, texts: tf.Tensor) -> list[tf.RaggedTensor]:
        """The ids, and the bytes at which each starts and ends."""
        ids, splits, *offsets = ops.sentencepiece_tokenize_with_offsets_op(self.resource_handle, texts, **_NO_SAMPLING)
        return [tf.RaggedTensor.from_row_splits(x, splits, validate=False) for x in (ids, *offsets)]
