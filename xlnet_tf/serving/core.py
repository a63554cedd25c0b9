"""Running a task's numbers inside a serving graph, in bounded memory and with little padding."""

import tensorflow as tf

from xlnet_tf.data import buckets
from xlnet_tf.data.batching import Batch
from xlnet_tf.tasks.base import TOKENS, Core, Task, Tensors, padding_mask

BUCKETS = {"cpu": buckets.CPU, "gpu": buckets.ACCELERATOR}
# The tokens of padding that cost a model of width 768 about as much as one more chunk would.
_PADDING_PER_CHUNK = {"cpu": 48, "gpu": 4096}


def _clean_tokens(task: Task, batch: Batch) -> Batch:
    """No request may fail, since that would fail all that the server has merged with it."""
    ids, segments = batch["input_ids"], batch["segment_ids"]
    width = tf.maximum(tf.shape(ids)[1], 1)
    ids, segments = (_fit_width(x, width) for x in (ids, segments))
    clean = {"input_ids": ids, "length": tf.clip_by_value(batch["length"], 1, width)}
    real = padding_mask(clean)
    known = real & (ids >= 0) & (ids < task.config.n_token)
    unknown = task.optional_tokenizer.unknown_id if task.optional_tokenizer else 0
    return clean | {"input_ids": tf.where(known, ids, unknown), "segment_ids": tf.where(real, segments, 0)}


def guarded(task: Task, core: Core, batch: Batch, any_length: bool = False) -> Tensors:
    """For ids from outside. A row that is too long or malformed is mended and flagged `invalid`, and spoils no other.

    Attention takes memory by the square of a row's length, so no more is read than the model's own. A model for long
    documents reads any length in segments.
    """
    ids = batch["input_ids"]
    width = tf.shape(ids)[1]
    most = width if any_length or task.long_documents else tf.minimum(width, task.max_length)
    clean = _clean_tokens(task, batch | {"input_ids": ids[:, :most]})
    is_changed = tf.not_equal(clean["input_ids"][:, :most], ids[:, :most]) & padding_mask(clean)[:, :most]
    outputs = core(clean)
    for name in task.facts.per_token:
        outputs[name] = _fit_width(outputs[name], tf.maximum(width, 1))
    return outputs | {"invalid": tf.not_equal(clean["length"], batch["length"]) | tf.reduce_any(is_changed, axis=1)}


def zero_padding(x: tf.Tensor, batch: Batch) -> tf.Tensor:
    """For an output that has the tokens on axis 1."""
    real = padding_mask(batch)
    for _ in range(x.shape.rank - 2):
        real = tf.expand_dims(real, -1)
    return tf.where(real, x, 0)


def _fit_width(x: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    x = x[:, :width]
    return tf.pad(x, [[0, 0], [0, width - tf.shape(x)[1]]] + [[0, 0]] * (x.shape.rank - 2))


def _first_at_least(values: list[int], least: tf.Tensor) -> tf.Tensor:
    """An index into sorted `values`; the last, if none is as large."""
    return tf.reduce_sum(tf.cast(tf.constant(values[:-1], tf.int32) < least, tf.int32))


class ChunkedCore:
    """`Task.outputs` over a batch of any size: longest rows first, a chunk at a time, each at its own width."""

    def __init__(self, task: Task, xla: bool = False, device: str = "cpu", function: Core | None = None) -> None:
        """`function` is what to compute, if that is not the task's own `outputs`."""
        self.task, self.xla, self.device, self.buckets = task, xla, device, BUCKETS[device]
        self.outputs = tf.function(function or task.outputs, [TOKENS], jit_compile=xla, autograph=False)

    def _tight_shape(self, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The next chunk's rows and width, from the lengths that are left, longest first."""
        longest = lengths[0]
        padding = tf.cumsum(longest - lengths[: tf.maximum(self.buckets.most_tokens // longest, 1)])
        allowed = _PADDING_PER_CHUNK[self.device] * 768**2 // self.task.config.d_model**2
        return tf.reduce_sum(tf.cast(padding <= allowed, tf.int32)), longest

    def _compiled_shape(self, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The same, from among the buckets' shapes."""
        longest, left = lengths[0], tf.size(lengths)
        widths = self.buckets.widths(self.task.max_length)
        row_counts = tf.gather([self.buckets.row_counts(width) for width in widths], _first_at_least(widths, longest))
        filled = tf.cast(left, tf.float32) > self.buckets.least_fill * tf.cast(row_counts, tf.float32)
        # Past the widest, the width doubles.
        widths += [widths[-1] * 2**n for n in range(1, 31) if widths[-1] * 2**n < 2**31]
        return tf.reduce_max(tf.where(filled, row_counts, 1)), tf.gather(widths, _first_at_least(widths, longest))

    def __call__(self, batch: Batch) -> Tensors:
        count, whole_width = tf.unstack(tf.shape(batch["input_ids"]))
        order = tf.argsort(batch["length"], direction="DESCENDING", stable=True)
        lengths = tf.gather(batch["length"], order)
        specs = self.outputs.get_concrete_function().structured_outputs

        def next_chunk(n: tf.Tensor, done: tf.Tensor, parts: dict) -> tuple:
            rows, width = self._compiled_shape(lengths[done:]) if self.xla else self._tight_shape(lengths[done:])
            chosen = tf.gather(order, tf.minimum(done + tf.range(rows), count - 1))
            chunk = {name: tf.gather(batch[name], chosen) for name in TOKENS}
            outputs = self.outputs({name: x if name == "length" else _fit_width(x, width) for name, x in chunk.items()})
            for name in self.task.facts.per_token:
                outputs[name] = zero_padding(_fit_width(outputs[name], whole_width), chunk)
            return n + 1, done + rows, {name: parts[name].write(n, x) for name, x in outputs.items()}

        # An empty first part gives an empty batch its shapes.
        empty = {
            name: tf.zeros([0, *(whole_width if size is None else size for size in x.shape[1:])], x.dtype)
            for name, x in specs.items()
        }
        parts = {
            name: tf.TensorArray(x.dtype, 1, dynamic_size=True, infer_shape=False).write(0, x)
            for name, x in empty.items()
        }
        *_, parts = tf.while_loop(lambda _, done, __: done < count, next_chunk, (1, 0, parts), parallel_iterations=1)
        back = tf.math.invert_permutation(order)
        return {name: tf.gather(tf.ensure_shape(parts[name].concat(), x.shape), back) for name, x in specs.items()}
