"""Reading a text of any length: segment by segment, with memory carried between them."""

from collections.abc import Callable

import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.model.dropout import Seed, make_seed
from xlnet_tf.model.memory import Memory, blank_memory
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.layout import CLS_SEGMENT
from xlnet_tf.text.tokenizer import SpecialIds

MAX_BYTES = 2**24


def segment(special: SpecialIds, ids: tf.Tensor, count: tf.Tensor) -> Batch:
    """The first `count` of each row of `ids`, [B, W], closed by `<sep> <cls>`."""
    ids = tf.pad(ids, [[0, 0], [0, 2]])
    beyond = tf.range(tf.shape(ids)[1]) - count[:, None]
    ids = tf.where(beyond < 0, ids, tf.where(tf.equal(beyond, 0), special.sep, special.cls))
    return {"input_ids": ids, "segment_ids": tf.where(beyond > 0, CLS_SEGMENT, 0), "length": count + 2}


def reduce_segments(task: Task, batch: Batch, seed: Seed, add: Callable, pooled: tf.Tensor) -> tf.Tensor:
    """Each row of the batch is a whole `text <sep> <cls>`.

    `add(pooled, segment, exists, seed, **memory)` reads one segment, and returns the new `pooled` and the new memory.
    `exists`, [B], is false for the rows that have ended.
    """
    length, ids, count = task.max_length, batch["input_ids"], tf.maximum(batch["length"] - 2, 0)
    window, rows = length - 2, ids.shape[0] or tf.shape(ids)[0]

    def read(n: tf.Tensor, memory: Memory, pooled: tf.Tensor) -> tuple:
        positions = tf.minimum(n * window + tf.range(window), tf.shape(ids)[1] - 1)
        left = tf.clip_by_value(count - n * window, 0, window)
        part = segment(task.tokenizer.special, tf.gather(ids, positions, axis=1), left)
        own_seed = None if seed is None else make_seed(seed, n)
        exists = (left > 0) | tf.equal(n, 0)
        new_pooled, new_memory = add(pooled, part, exists, own_seed, mems=memory, mem_len=length, reuse_len=0)
        state = (new_memory, new_pooled)
        return n + 1, *tf.nest.map_structure(lambda x, old: tf.ensure_shape(x, old.shape), state, (memory, pooled))

    segments = tf.maximum((tf.reduce_max(count) + window - 1) // window, 1)
    start = (0, blank_memory(task.config, rows, length, task.backbone.compute_dtype), pooled)
    most = None if seed is None else task.settings.max_segments  # XLA sizes the gradient's buffers by it
    return tf.while_loop(lambda n, *_: n < segments, read, start, parallel_iterations=1, maximum_iterations=most)[2]
