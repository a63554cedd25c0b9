"""Cutting a corpus into pretraining rows. Each row of the batch reads on from where it stopped."""

import random
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from xlnet_tf.config import PretrainConfig
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.pretraining.corpus import Corpus
from xlnet_tf.errors import require
from xlnet_tf.text.tokenizer import SpecialIds


class Rows(Protocol):
    """Gives `input_ids`, `segment_ids`, `reversed` and `is_next`; perhaps `next_ids` or `is_masked` too."""

    batch_size: int
    steps_per_epoch: int

    def identity(self) -> dict[str, Any]: ...

    def batches(self, steps: range, rows: range) -> Iterator[Batch]: ...


def least_tokens(config: PretrainConfig) -> int:
    """In a shorter ring, a row would meet its own targets again, in its memory or its second segment."""
    return 4 * config.seq_len + config.mem_len


class CorpusRows:
    """With `bi_data`, the second half of the rows read the first half's stretches backwards."""

    def __init__(self, corpus: Corpus, config: PretrainConfig, special: SpecialIds, batch_size: int, seed: int) -> None:
        self.corpus, self.config, self.special, self.batch_size, self.seed = (corpus, config, special, batch_size, seed)
        self.forward_rows = (batch_size + 1) // 2 if config.bi_data else batch_size
        self.stride = config.reuse_len or config.seq_len - 3
        self.steps_per_epoch = max(1, len(corpus) // self.forward_rows // self.stride)
        needed = least_tokens(config)
        require(
            len(corpus) >= needed,
            f"The text in {corpus.origin} is too small: {len(corpus):,} tokens, where "
            f"seq_len {config.seq_len} needs {needed:,}. Give more text, or a smaller `seq_len=`.",
        )

    def identity(self) -> dict[str, Any]:
        return {"training data": self.corpus.describe()}

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        for step in steps:
            made = [self._row(step, row) for row in rows]
            yield {name: np.array([row[name] for row in made]) for name in made[0]}

    def _read(self, at: int, count: int, backwards: bool) -> tuple[np.ndarray, np.ndarray]:
        """Ids from `at` on, in the row's direction, and the positions among them where a sentence begins."""
        if not backwards:
            entries = self.corpus.read(at, count)
            return entries >> 1, np.flatnonzero(entries & 1)
        entries = self.corpus.read(at - count, count + 1)[::-1]
        return entries[1:] >> 1, np.flatnonzero(entries[:-1] & 1)

    def _row(self, step: int, row: int) -> dict[str, Any]:
        c, sep, cls = self.config, self.special.sep, self.special.cls
        backwards, stretch = divmod(row, self.forward_rows)
        sign = -1 if backwards else 1
        at = (stretch + backwards) * len(self.corpus) // self.forward_rows + sign * step * self.stride
        if c.objective == "causal":
            ids, _ = self._read(at, c.seq_len + 1, bool(backwards))
            return {"input_ids": ids[:-1], "next_ids": ids[1:], "reversed": bool(backwards)}

        room = c.seq_len - c.reuse_len - 3
        ids, starts = self._read(at, c.reuse_len + 2 * room, bool(backwards))
        rng = random.Random((self.seed << 96) + (step << 32) + row)
        a, b, is_next = self._pair(ids[c.reuse_len :], starts - c.reuse_len, room, bool(backwards), rng)
        return {
            "input_ids": np.concatenate([ids[: c.reuse_len], a, [sep], b, [sep, cls]], dtype=np.int32),
            "segment_ids": np.repeat(np.array([0, 1, 2], np.int32), [c.reuse_len + len(a) + 1, len(b) + 1, 1]),
            "is_next": np.int32(is_next),
            "reversed": bool(backwards),
        }

    def _pair(
        self, ids: np.ndarray, starts: np.ndarray, room: int, backwards: bool, rng: random.Random
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Segments A and B, `room` tokens in all, and whether B follows A in the text."""
        cuts = starts[(starts > 0) & (starts < room)].tolist()
        end = _first(starts, room, len(ids))
        if self.config.pair_loss != "none":
            # Whether there is a sentence end to cut at must not give the label away.
            cuts = cuts or [rng.randrange(1, room)]
        is_next = rng.random() < 0.5 and bool(cuts)
        a = ids[: rng.choice(cuts) if cuts else end]
        if self.config.pair_loss == "sentence_order":
            b = ids[len(a) : room]
            return (a, b, True) if is_next else (b, a, False)
        if is_next:
            b = ids[len(a) : end]
        else:
            other, starts = self._read(rng.randrange(len(self.corpus)), 3 * room, backwards)
            begin = _first(starts[starts < room], 0, 0)
            b = other[begin : _first(starts, begin + max(1, room - len(a)), len(other))]
        keep = min(len(a), max((room + 1) // 2, room - len(b)))  # the longer is trimmed, from its right
        return a[:keep], b[: room - keep], is_next


def _first(positions: np.ndarray, least: int, otherwise: int) -> int:
    later = positions[positions >= least]
    return int(later[0]) if len(later) else otherwise
