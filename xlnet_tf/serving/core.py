"""Running a task's numbers inside a serving graph, in bounded memory and with little padding."""

import tensorflow as tf

from xlnet_tf.data.batching import Batch
from xlnet_tf.tasks.base import TOKENS, Task, Tensors, padding_mask

_CHUNK_TOKENS = 1024
_SPARE = 48 * 768**2  # one more chunk costs a model of width 768 about as much as 48 tokens of padding


def bucket_widths(longest: int) -> list[int]:
    """Few widths, since XLA compiles each: powers of two, and then the longest."""
    return [*(2**n for n in range(5, 32) if 2**n * 1.25 <= longest), longest]


def compiled_shapes(task: Task) -> list[tuple[int, int]]:
    """The (rows, width) that an export with XLA uses: for each width, one row and a full chunk."""
    widths = bucket_widths(task.max_length)
    return sorted({(rows, width) for width in widths for rows in (1, _full_rows(width))})


def _full_rows(width: int) -> int:
    return max(1, min(8, _CHUNK_TOKENS // width))


def clean_tokens(task: Task, batch: Batch) -> Batch:
    """No request may fail, since that would fail all that the server has merged with it."""
    ids, segments = batch["input_ids"], batch["segment_ids"]
    width = tf.maximum(tf.shape(ids)[1], 1)
    ids, segments = (_fit_width(x, width) for x in (ids, segments))
    clean = {"input_ids": ids, "length": tf.clip_by_value(batch["length"], 1, width)}
    real = padding_mask(clean)
    known = real & (ids >= 0) & (ids < task.config.n_token)
    return clean | {"input_ids": tf.where(known, ids, 0), "segment_ids": tf.where(real, segments, 0)}


def _fit_width(x: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    x = x[:, :width]
    return tf.pad(x, [[0, 0], [0, width - tf.shape(x)[1]]] + [[0, 0]] * (x.shape.rank - 2))


class ChunkedCore:
    """`Task.outputs` over a batch of any size: longest rows first, a chunk at a time, each at its own width."""

    def __init__(self, task: Task, xla: bool = False) -> None:
        self.task, self.xla = task, xla
        self.outputs = tf.function(task.outputs, [TOKENS], jit_compile=xla, autograph=False)

    def _shape(self, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The next chunk's rows and width, from the lengths that are left, longest first."""
        longest, left = lengths[0], tf.size(lengths)
        if not self.xla:
            padding = tf.cumsum(longest - lengths[: tf.maximum(_CHUNK_TOKENS // longest, 1)])
            return tf.reduce_sum(tf.cast(padding <= _SPARE // self.task.config.d_model**2, tf.int32)), longest
        widths = bucket_widths(self.task.max_length)
        bucket = tf.minimum(tf.searchsorted(widths, longest[None])[0], len(widths) - 1)
        width, full = tf.gather(widths, bucket), tf.gather([_full_rows(width) for width in widths], bucket)
        beyond = tf.gather(
            [2**n for n in range(24)], tf.searchsorted([2**n for n in range(23)], [(longest - 1) // width + 1])[0]
        )
        return tf.where(2 * left > full, full, 1), width * beyond  # past the widest, the width doubles

    def __call__(self, batch: Batch) -> Tensors:
        count, whole_width = tf.unstack(tf.shape(batch["input_ids"]))
        order = tf.argsort(batch["length"], direction="DESCENDING", stable=True)
        lengths = tf.gather(batch["length"], order)
        specs = self.outputs.get_concrete_function().structured_outputs

        def next_chunk(n: tf.Tensor, done: tf.Tensor, parts: dict) -> tuple:
            rows, width = self._shape(lengths[done:])
            chosen = tf.gather(order, tf.minimum(done + tf.range(rows), count - 1))
            chunk = {name: tf.gather(batch[name], chosen) for name in TOKENS}
            outputs = self.outputs({name: x if name == "length" else _fit_width(x, width) for name, x in chunk.items()})
            for name in self.task.per_token:
                real = padding_mask(chunk)[(..., *[None] * (outputs[name].shape.rank - 2))]
                outputs[name] = tf.where(real, _fit_width(outputs[name], whole_width), 0)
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
