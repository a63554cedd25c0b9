"""Reading a text of any length: segment by segment, with memory carried between them.

A few texts are read side by side, each in a lane. When one ends, the next takes its lane, so that time follows the real
tokens while the shapes stay fixed. No gradient passes through the memory, so the backward pass reads the segments
again, one at a time. However long the texts are, only one segment's activations are ever held.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from xlnet_tf.data.batching import Batch
from xlnet_tf.model.dropout import Seed, make_seed
from xlnet_tf.model.memory import Memory, blank_memory
from xlnet_tf.model.parts import is_recorded, sizes, unrecorded, with_gradients
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import Task

T = TypeVar("T")
# From a segment, a seed and the backbone's options: a float32 vector for each row, [B, D], and the new memory.
Summarize = Callable[..., tuple[tf.Tensor, Memory]]
MAX_BYTES = 2**24
LOWEST = -1e9  # below any state, so that a maximum ignores it


class _Lanes(NamedTuple):
    place: tf.Tensor  # [R], each one's text, counted from the longest. Past the last text, the lane is idle
    number: tf.Tensor  # [R], the segment of that text which comes next
    memory: Memory


class _Segments(NamedTuple):
    """One segment for each lane."""

    rows: tf.Tensor  # [R], of the whole batch. An idle lane has the row past the last
    number: tf.Tensor  # [R], of the segment in its text
    batch: Batch
    seed: Seed
    options: dict[str, Any]  # for the backbone


def _segment(batch: Batch, rows: tf.Tensor, first: tf.Tensor, count: tf.Tensor, width: Any) -> Batch:
    """Of each of those rows, `count` tokens from `first` on, and then the row's own `<sep> <cls>`."""
    length = tf.gather(batch["length"], rows)
    closing = tf.minimum(length, 2)
    row_start = rows * tf.shape(batch["input_ids"])[1]

    def column(x: tf.Tensor) -> tf.Tensor:
        return tf.cast(x, tf.int64)[:, None]  # without XLA, a GPU leaves int32 to the host

    beyond = tf.range(tf.cast(width + 2, tf.int64)) - column(count)
    positions = tf.where(beyond < 0, column(first + count), column(length - closing)) + beyond
    positions = column(row_start) + tf.minimum(positions, column(length - 1))
    tokens = {name: tf.gather(tf.reshape(batch[name], [-1]), positions) for name in ("input_ids", "segment_ids")}
    return tokens | {"length": count + closing}


def _without_waste(lanes: _Lanes, texts: tf.Tensor) -> _Lanes:
    """Leaves out the idle lanes, and the part of the memory that none of the others has filled."""
    busy = tf.where(lanes.place < texts)[:, 0]
    lanes = tf.nest.map_structure(lambda x: tf.gather(x, busy), lanes)
    mask = lanes.memory.mask
    unfilled = tf.reduce_sum(tf.cast(~tf.reduce_any(mask, axis=0), tf.int32))
    return lanes._replace(memory=tf.nest.map_structure(lambda x: x[:, unfilled:], lanes.memory))


def _read_all(task: Task, batch: Batch, seed: Seed, visit: Callable[[T, _Segments], tuple[T, Memory]], state: T) -> T:
    """Calls `visit` on every segment of every text, in order. It returns the next state, and the new memory."""
    length, window = task.max_length, task.max_length - 2
    has_fixed_shapes = control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())
    texts = sizes(batch["input_ids"])[0]
    order = tf.concat([tf.argsort(batch["length"], direction="DESCENDING", stable=True), [texts]], 0)
    counts = tf.pad(tf.maximum(batch["length"] - 2, 0), [[0, 1]])

    def read(turn: tf.Tensor, taken: tf.Tensor, lanes: _Lanes, state: T) -> tuple:
        rows = tf.gather(order, tf.minimum(lanes.place, texts))
        left = tf.gather(counts, rows) - lanes.number * window
        count = tf.minimum(left, window)
        width = window if has_fixed_shapes else tf.reduce_max(count)
        part = _segment(batch, tf.minimum(rows, texts - 1), lanes.number * window, count, width)
        options = {"mems": lanes.memory, "mem_len": length, "reuse_len": 0}
        own_seed = None if seed is None else make_seed(seed, turn)
        state, memory = visit(state, _Segments(rows, lanes.number, part, own_seed, options))

        has_ended = left <= window
        ended = tf.cast(has_ended, tf.int32)
        lanes = _Lanes(
            tf.where(has_ended, taken + tf.cumsum(ended, exclusive=True), lanes.place),
            tf.where(has_ended, 0, lanes.number + 1),
            memory._replace(mask=memory.mask & ~has_ended[:, None]),
        )
        lanes = lanes if has_fixed_shapes else _without_waste(lanes, texts)
        return turn + 1, taken + tf.reduce_sum(ended), lanes, state

    # With a lane for every text, most lanes would wait idle for the longest.
    lane_count = tf.minimum(max(lengths.tokens_that_fit(task.config, 2 * length) // length, 1), (texts + 1) // 2)
    memory = blank_memory(task.config, lane_count, length, task.backbone.compute_dtype)
    lanes = _Lanes(tf.range(lane_count), tf.zeros([lane_count], tf.int32), memory)
    start = (tf.constant(0), lane_count, lanes if has_fixed_shapes else _without_waste(lanes, texts), state)
    # Only the size of a vector, such as a state's, is sure to stay.
    open_shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None] * min(x.shape.rank, 2)) + x.shape[2:], start)
    return tf.while_loop(
        lambda _, __, lanes, ___: tf.reduce_any(lanes.place < texts), read, start, open_shapes, parallel_iterations=1
    )[-1]


def _weights_of(segments: _Segments, pooling: str) -> tf.Tensor:
    """What each segment counts for in a mean, [R, 1]."""
    tokens = tf.cast(segments.batch["length"], tf.float32)[:, None]
    return tf.ones_like(tokens) if pooling == "even" else tokens


def _added(total: tf.Tensor, gradient: tf.Tensor | tf.IndexedSlices | None) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):  # the embedding table's
        return tf.tensor_scatter_nd_add(total, gradient.indices[:, None], gradient.values)
    return total if gradient is None else total + gradient


def _pooled_over_segments(task: Task, batch: Batch, seed: Seed, summarize: Summarize, pooling: str) -> tf.Tensor:
    is_max = pooling == "max"
    texts, width = sizes(batch["input_ids"])[0], task.config.d_model

    def add(so_far: tuple[tf.Tensor, tf.Tensor], segments: _Segments) -> tuple[tuple[tf.Tensor, ...], Memory]:
        """Beside each maximum, `tally` has the segment that it is from; beside each sum, the sum of the weights."""
        vectors, memory = summarize(segments.batch, segments.seed, **segments.options)
        value, tally = (tf.gather(x, segments.rows) for x in so_far)
        if is_max:
            number = tf.cast(segments.number, tf.float32)[:, None]
            new = (tf.where(vectors > value, vectors, value), tf.where(vectors > value, number, tally))
        else:
            weights = _weights_of(segments, pooling)
            new = (value + weights * vectors, tally + weights)
        at = segments.rows[:, None]
        return tuple(tf.tensor_scatter_nd_update(old, at, x) for old, x in zip(so_far, new, strict=True)), memory

    with unrecorded():
        start = (tf.fill([texts + 1, width], LOWEST if is_max else 0.0), tf.zeros([texts + 1, width]))
        value, tally = _read_all(task, batch, seed, add, start)
        pooled = tf.ensure_shape((value if is_max else value / tf.maximum(tally, 1))[:-1], [None, width])

    values = {name: tf.convert_to_tensor(weight) for name, weight in task.weights.items()}
    trained = [name for name, value in values.items() if is_recorded(value)]
    inputs = [values[name] for name in trained]

    def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
        def add_gradients(sums: list[tf.Tensor], segments: _Segments) -> tuple[list[tf.Tensor], Memory]:
            own = [tf.identity(x) for x in inputs]  # a tape can watch only what is inside the loop
            scope = keras.StatelessScope([(task.weights[name], x) for name, x in zip(trained, own, strict=True)])
            with tf.GradientTape(watch_accessed_variables=False) as tape, scope:
                tape.watch(own)
                vectors, memory = summarize(segments.batch, segments.seed, **segments.options)
            found = tf.gather(tally, segments.rows)
            if is_max:
                share = tf.cast(tf.equal(found, tf.cast(segments.number, tf.float32)[:, None]), tf.float32)
            else:
                share = _weights_of(segments, pooling) / tf.maximum(found, 1)
            more = tape.gradient(vectors, own, share * tf.gather(tf.pad(upstream, [[0, 1], [0, 0]]), segments.rows))
            return [_added(*pair) for pair in zip(sums, more, strict=True)], memory

        sums = _read_all(task, batch, seed, add_gradients, [tf.zeros_like(x) for x in inputs])
        return [tf.ensure_shape(total, x.shape) for total, x in zip(sums, inputs, strict=True)]

    return with_gradients(pooled, inputs, gradients) if trained else pooled


def pooled(task: Task, batch: Batch, seed: Seed, summarize: Summarize, pooling: str) -> tf.Tensor:
    """One vector for each text, [B, D]. Each row of the batch is a whole `text <sep> <cls>`.

    `pooling` is the `max` of its segments' vectors, their `mean` by their tokens, or their `even` mean.
    """

    def over_segments() -> tf.Tensor:
        return _pooled_over_segments(task, batch, seed, summarize, pooling)

    if "packing" not in batch:
        return over_segments()
    fits = tf.shape(batch["input_ids"])[1] <= task.max_length  # short texts that share rows are read so
    return tf.cond(fits, lambda: summarize(batch, seed)[0], over_segments)
