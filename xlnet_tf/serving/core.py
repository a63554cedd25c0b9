"""Running a task's numbers inside a serving graph, in bounded memory and with little padding."""

import tensorflow as tf

from xlnet_tf.data import buckets, shapes
from xlnet_tf.data.batching import Batch
from xlnet_tf.tasks.base import TOKENS, Core, Task, Tensors, padding_mask

BUCKETS = {"cpu": buckets.CPU, "gpu": buckets.ACCELERATOR}
# The tokens of padding that cost a model of width 768 about as much as one more chunk would.
_PADDING_PER_CHUNK = {"cpu": 48, "gpu": 4096}
_MOST_COST_OF_PAIRS = 0.8  # over that of a row for each sequence, in one chunk. More chunks would save the rest
_MOST_IDS_IN_SEGMENTS = 2**20  # in a chunk of long documents, with their padding
_NUMBERS = "numbers"  # beside a chunk's outputs, the rows of the batch that they belong to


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


def _shape_of(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows and the width of a batch of these lengths, as floats."""
    return tf.cast(tf.size(lengths), tf.float32), tf.cast(tf.reduce_max(lengths), tf.float32)


class ChunkedCore:
    """`Task.outputs` over a batch of any size: longest rows first, a chunk at a time, each at its own width."""

    def __init__(self, task: Task, xla: bool = False, device: str = "cpu", function: Core | None = None) -> None:
        """`function` is what to compute, if that is not the task's own `outputs`."""
        self.task, self.xla, self.device, self.buckets = task, xla, device, BUCKETS[device]
        self.packs = task.facts.packs and device == "cpu" and not xla
        specs = TOKENS | ({"packing": tf.TensorSpec([None, None], tf.int32)} if self.packs else {})
        self.outputs = tf.function(function or task.outputs, [specs], jit_compile=xla, autograph=False)

    def _paired(self, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's first sequence, and its second or -1. Short ones share rows, the longest with the shortest."""
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        if not self.packs:
            return order, tf.fill(tf.shape(order), -1)
        width = self.task.config.d_model
        is_short = tf.gather(lengths, order) <= min(width // 4, self.task.max_length // 2)
        long, short = tf.dynamic_partition(order, tf.cast(is_short, tf.int32), 2)
        sizes = tf.gather(lengths, short)
        apart = shapes.cost(*_shape_of(sizes), width)
        rows, longest = _shape_of(sizes + sizes[::-1])
        is_worthwhile = shapes.cost(rows / 2, longest, width) < _MOST_COST_OF_PAIRS * apart
        pairs = tf.where(is_worthwhile, tf.size(short) // 2, 0)
        first = tf.concat([long, short[: tf.size(short) - pairs]], 0)
        second = tf.pad(short[::-1][:pairs], [[tf.size(long), tf.size(short) - 2 * pairs]], constant_values=-1)
        return first, second

    def _chunk(self, batch: Batch, first: tf.Tensor, second: tf.Tensor, width: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        """The sequences of some rows as a batch, and their numbers in the whole batch."""
        shared = tf.cast(tf.where(second >= 0)[:, 0], tf.int32)
        numbers = tf.concat([first, tf.gather(second, shared)], 0)
        chunk = {name: _fit_width(tf.gather(batch[name], numbers), width) for name in ("input_ids", "segment_ids")}
        chunk["length"] = tf.gather(batch["length"], numbers)
        if self.packs:
            rows = tf.range(tf.size(first))
            start = tf.concat([tf.zeros_like(rows), tf.gather(chunk["length"], shared)], 0)
            chunk["packing"] = tf.where(tf.equal(tf.concat([rows, shared], 0)[:, None], rows), start[:, None], -1)
        return chunk, numbers

    def _tight_shape(self, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The next chunk's rows and width, from the lengths that are left, longest first."""
        longest = lengths[0]
        padding = tf.cumsum(longest - lengths[: tf.maximum(self.buckets.most_tokens // longest, 1)])
        allowed = _PADDING_PER_CHUNK[self.device] * 768**2 // self.task.config.d_model**2
        rows = tf.reduce_sum(tf.cast(padding <= allowed, tf.int32))
        if not self.task.long_documents:
            return rows, longest
        # Of a text that is read in segments, the padding is never read.
        in_segments = tf.reduce_sum(tf.cast(lengths > self.task.max_length, tf.int32))
        return tf.maximum(rows, tf.minimum(in_segments, _MOST_IDS_IN_SEGMENTS // longest)), longest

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
        first, second = self._paired(batch["length"])
        lengths = tf.gather(batch["length"], first) + tf.gather(tf.pad(batch["length"], [[1, 0]]), second + 1)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        first, second, lengths = (tf.gather(x, order) for x in (first, second, lengths))
        all_rows = tf.size(lengths)
        specs = self.outputs.get_concrete_function().structured_outputs | {_NUMBERS: TOKENS["length"]}

        def next_chunk(n: tf.Tensor, done: tf.Tensor, parts: dict) -> tuple:
            rows, width = self._compiled_shape(lengths[done:]) if self.xla else self._tight_shape(lengths[done:])
            chosen = tf.minimum(done + tf.range(rows), all_rows - 1)
            chunk, numbers = self._chunk(batch, tf.gather(first, chosen), tf.gather(second, chosen), width)
            outputs = self.outputs(chunk) | {_NUMBERS: numbers}
            for name in self.task.facts.per_token:
                outputs[name] = _fit_width(zero_padding(outputs[name], chunk), whole_width)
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
        *_, parts = tf.while_loop(lambda _, done, __: done < all_rows, next_chunk, (1, 0, parts), parallel_iterations=1)
        joined = {name: tf.ensure_shape(parts[name].concat(), x.shape) for name, x in specs.items()}
        back = tf.math.invert_permutation(joined.pop(_NUMBERS)[:count])  # a compiled chunk may end in filler rows
        return {name: tf.gather(x, back) for name, x in joined.items()}
