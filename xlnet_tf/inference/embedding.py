"""Vectors for texts and their tokens. A long text is read in segments, with memory between them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.config.inference import POOLINGS
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.buckets import ACCELERATOR
from xlnet_tf.errors import require
from xlnet_tf.inference.texts import checked, padded
from xlnet_tf.model.memory import Memory
from xlnet_tf.tasks.base import Task, read
from xlnet_tf.text.tokenizer import Tokenizer, as_strings

_BATCH_TOKENS = 4096


class TokenVectors(NamedTuple):
    pieces: list[str]
    offsets: np.ndarray  # [tokens, 2]: piece n stands for text[start:end]
    vectors: np.ndarray  # [tokens, D]


def _closed(tokenizer: Tokenizer, ids: tf.Tensor, count: tf.Tensor) -> Batch:
    """The first `count` of each row of `ids`, [B, W], closed by `<sep> <cls>`."""
    special = tokenizer.special
    ids = tf.pad(ids, [[0, 0], [0, 2]])
    beyond = tf.range(tf.shape(ids)[1]) - count[:, None]
    ids = tf.where(beyond < 0, ids, tf.where(tf.equal(beyond, 0), special.sep, special.cls))
    return {"input_ids": ids, "segment_ids": tf.where(beyond > 0, tokenizer.cls_segment, 0), "length": count + 2}


class Embedder:
    """`layer` 0 is the embeddings, and -1 the last layer."""

    def __init__(self, task: Task, layer: int, compiled: bool = False) -> None:
        count = task.config.n_layer
        require(-count - 1 <= layer <= count, f"layer must be from 0 to {count}, or count back from -1, not {layer}.")
        self.task, self.layer, self.window = task, layer, task.max_length - 2
        self.compiled = compiled
        self._read = tf.function(self._segment, jit_compile=compiled, autograph=False, reduce_retracing=True)

    def _segment(self, ids: tf.Tensor, count: tf.Tensor, memory: Memory | None, more: bool) -> tuple[tf.Tensor, Memory]:
        mem_len = self.task.max_length if more else 0
        options = {"mems": memory, "mem_len": mem_len, "reuse_len": 0, "return_hidden_states": True}
        output = read(self.task.backbone, _closed(self.task.tokenizer, ids, count), None, **options)
        return tf.cast(output.hidden_states[self.layer], tf.float32), output.mems

    def _states(self, rows: list[list[int]]) -> Iterator[tuple[int, np.ndarray]]:
        """Each row's number with the states of one of its segments, `<sep>` and `<cls>` last."""
        order = sorted(range(len(rows)), key=lambda n: -len(rows[n]))
        while order:
            longest = max(len(rows[order[0]]), 1)
            width = min(longest + 2, self.task.max_length)
            if self.compiled:
                width = ACCELERATOR.width_for(width, self.task.max_length)
                size = ACCELERATOR.row_counts(width)[-1]
                shape = (ACCELERATOR.rows_for(min(size, len(order)), width), width - 2)
            else:
                size, shape = max(1, _BATCH_TOKENS // width), None
            chosen, order, memory = order[:size], order[size:], None
            for start in range(0, longest, self.window):
                if start:
                    chosen = [n for n in chosen if len(rows[n]) > start]
                if memory and not self.compiled:
                    memory = Memory(tuple(x[: len(chosen)] for x in memory.states), memory.mask[: len(chosen)])
                ids, count = padded([rows[n][start : start + self.window] for n in chosen], shape)
                states, memory = self._read(tf.constant(ids), tf.constant(count), memory, start + self.window < longest)
                for n, row, length in zip(chosen, states.numpy(), count, strict=False):
                    yield n, row[: length + 2]

    def sentences(self, texts: Iterable[str], pooling: str) -> np.ndarray:
        require(pooling in POOLINGS, f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}.")
        rows = self.task.tokenizer.encode(checked(texts))
        pooled = np.full((len(rows), self.task.config.d_model), -np.inf if pooling == "max" else 0.0)
        counts = np.zeros((len(rows), 1))
        for n, states in self._states(rows):
            states = states[-1:] if pooling == "cls" else states
            pooled[n] = (
                np.maximum(pooled[n], states.max(axis=0)) if pooling == "max" else pooled[n] + states.sum(axis=0)
            )
            counts[n] += len(states)
        return (pooled if pooling == "max" else pooled / counts).astype(np.float32)

    def tokens(self, texts: Iterable[str]) -> list[TokenVectors]:
        tokenizer = self.task.tokenizer
        rows, starts, ends = (x.to_list() for x in tokenizer.tokenize_with_offsets(as_strings(checked(texts))))
        parts: list[list[np.ndarray]] = [[] for _ in rows]
        for n, states in self._states(rows):
            parts[n].append(states[:-2])
        return [
            TokenVectors([tokenizer.pieces[i] for i in ids], np.array([start, end], int).T, np.concatenate(vectors))
            for ids, start, end, vectors in zip(rows, starts, ends, parts, strict=True)
        ]
