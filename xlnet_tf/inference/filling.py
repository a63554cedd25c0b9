"""Filling blanks jointly: each piece is conditioned on the text and on the pieces filled before it."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf.errors import require
from xlnet_tf.inference.texts import checked, language_model
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.language.base import CONTEXT
from xlnet_tf.text import blanks
from xlnet_tf.text.tokenizer import WORD_START, as_strings

MAX_BLANKS, MAX_LAYOUTS, MAX_BEAM = 32, 64, 10_000
_BATCH_TOKENS = 4096


class Candidate(NamedTuple):
    text: str  # the whole text, filled in
    probability: float
    fills: tuple[str, ...]  # for each blank


class Filler:
    def __init__(self, task: Task) -> None:
        self.task, self.model = task, language_model(task, "fill blanks", "permutation", "masked")
        self._forbidden_logits = self.model.forbidden_logits()
        grid = tf.TensorSpec([None, None], tf.int32)
        self._log_probs = tf.function(
            self._at, [grid, tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)], autograph=False
        )

    def _at(self, ids: tf.Tensor, rank: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        zeros = tf.zeros_like(ids)
        logits, _ = self.model.logits_in_order(ids, tf.equal(zeros, 0), zeros + rank, zeros[:, :1] + position)
        return tf.nn.log_softmax(logits[:, 0]) + self._forbidden_logits

    def _search(self, ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The best fillings of the masked positions, from left to right, and their log-probabilities."""
        masked = ids == self.task.tokenizer.special.mask
        rank = np.where(masked, np.arange(len(ids)), CONTEXT).astype(np.int32)
        beam, scores, size = ids[None], np.zeros(1, np.float32), max(1, _BATCH_TOKENS // len(ids))
        for position in np.flatnonzero(masked):
            tops = [
                tf.math.top_k(
                    self._log_probs(beam[n : n + size], rank, np.int32(position)),
                    min(width, len(self._forbidden_logits)),
                )
                for n in range(0, len(beam), size)
            ]
            log_probs, pieces = (np.concatenate(x) for x in zip(*tops, strict=True))
            totals = (scores[:, None] + log_probs).ravel()
            best = np.argsort(-totals, kind="stable")[:width]
            best = best[np.isfinite(totals[best])]
            beam, scores = beam[best // pieces.shape[1]], totals[best]
            beam[:, position] = pieces.ravel()[best]
        return beam[:, masked], scores

    def fill(self, text: str, top_k: int, beam_size: int | None, max_pieces: int) -> list[Candidate]:
        require(isinstance(text, str), "fill takes one text.")
        tokenizer, width = self.task.tokenizer, beam_size or max(top_k, 10)
        count = checked([text])[0].count(blanks.BLANK)
        require(count, f"The text has no {blanks.BLANK} to fill.")
        require(1 <= top_k <= width <= MAX_BEAM, f"top_k must be at least 1, and beam_size from top_k to {MAX_BEAM:,}.")
        require(max_pieces >= 1, f"max_pieces must be at least 1, not {max_pieces}.")
        require(
            count <= MAX_BLANKS and max_pieces**count <= MAX_LAYOUTS,
            f"Too many blanks: at most {MAX_BLANKS}, and max_pieces ** blanks at most {MAX_LAYOUTS}.",
        )
        ids = np.append(
            blanks.tokenize(tokenizer, as_strings([text])).values, [tokenizer.special.sep, tokenizer.special.cls]
        ).astype(np.int32)
        masked = ids == tokenizer.special.mask
        require(
            masked.sum() == count and len(ids) <= max(self.task.max_length, 512),
            f"The text is too long to fill: the limit is {max(self.task.max_length, 512)} tokens.",
        )
        found: dict[str, Candidate] = {}
        # Each choice of the blanks' lengths is searched apart, and counts as equally likely beforehand.
        for lengths in itertools.product(range(1, max_pieces + 1), repeat=count):
            repeats = np.ones(len(ids), int)
            repeats[masked] = lengths
            for pieces, score in zip(*self._search(np.repeat(ids, repeats), width), strict=True):
                parts = np.split(pieces, np.cumsum(lengths)[:-1])
                fills = ["".join(tokenizer.pieces[i] for i in part).replace(WORD_START, " ") for part in parts]
                *befores, after = text.split(blanks.BLANK)
                whole = (
                    "".join(before.rstrip() + fill for before, fill in zip(befores, fills, strict=True)) + after
                ).strip()
                earlier = found.get(whole, Candidate(whole, 0.0, tuple(fill.strip() for fill in fills)))
                found[whole] = earlier._replace(probability=earlier.probability + math.exp(score) / max_pieces**count)
        return sorted(found.values(), key=lambda candidate: -candidate.probability)[:top_k]
