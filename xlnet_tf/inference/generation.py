"""Continuing a prompt, one token at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config.inference import Sampling
from xlnet_tf.data.buckets import ACCELERATOR
from xlnet_tf.errors import require
from xlnet_tf.inference.texts import checked, language_model, padded
from xlnet_tf.model import decoding
from xlnet_tf.tasks.base import Task
from xlnet_tf.text.tokenizer import WORD_START

MAX_TOKENS = 4096  # of a prompt and its continuation
SHORT_PROMPT = 64
# XLNet never trained on a nearly empty context, and continues a short prompt badly unless text comes before it.
FILLER = (
    "The harbour town kept its records in a narrow building behind the fish market. For more than a century, clerks "
    "wrote down every ship that came in, what it carried and where it was bound. Most of the books are dull, but "
    "they show how the place changed: timber gave way to coal, coal to oil, and at last the docks were used mainly by "
    "ferries and visitors. A teacher who read them all one winter said that she had learned more from the margins, "
    "where the clerks complained about the weather and each other, than from any history of the region."
)


def choose(logits: np.ndarray, seen: list[int], sampling: Sampling, rng: np.random.Generator) -> int:
    logits, penalty = logits.astype(float), sampling.repetition_penalty
    logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    if not sampling.temperature:
        return int(logits.argmax())
    ranked = sampling.top_k or sampling.top_p < 1
    best = np.argsort(-logits, kind="stable")[: sampling.top_k or None] if ranked else np.flatnonzero(logits > -np.inf)
    shares = np.cumsum(np.exp((logits[best] - logits.max()) / sampling.temperature))
    shares = shares[: np.searchsorted(shares, sampling.top_p * shares[-1]) + 1]
    return int(best[np.searchsorted(shares, rng.random() * shares[-1])])


class Generator:
    def __init__(self, task: Task, compiled: bool = False) -> None:
        self.compiled = compiled
        self.task, self.model = task, language_model(task, "generate text", "permutation", "causal")
        ids, length = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32)

        def with_logits(step: Callable, signature: Any = None) -> Callable:
            def run(*arguments: Any) -> tuple[tf.Tensor, Any]:
                hidden, rest = step(task.backbone, *arguments)
                return self.model.logits(hidden)[:, 0], rest

            return tf.function(run, signature, jit_compile=compiled, autograph=False, reduce_retracing=True)

        self.read_anew = with_logits(lambda *x: (decoding.read_prompt(*x)[0], ()), [ids, length])
        self.start = with_logits(decoding.start, [ids, length, tf.TensorSpec([], tf.int32)])
        self.advance = with_logits(decoding.advance)

    def _prompts(self, texts: list[str], sampling: Sampling) -> tuple[list[list[int]], list[list[int]], list[int]]:
        """What the model reads, the part of it that counts as already said, and the ids that end a text."""
        task, tokenizer, prompts = self.task, self.task.tokenizer, self.model.prompt_ids(texts)
        if self.model.replies:
            return prompts, [[] for _ in texts], [tokenizer.special.sep]
        usual = FILLER if self.model.objective == "permutation" and task.max_length >= 256 else ""
        [filler] = tokenizer.encode([usual if sampling.filler is None else sampling.filler])
        rows = [[*filler, tokenizer.special.eod, *ids] if len(ids) < SHORT_PROMPT else list(ids) for ids in prompts]
        return rows, prompts, [tokenizer.special.eod]

    def _padded(self, rows: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        if not self.compiled:
            return padded(rows)
        width = ACCELERATOR.width_for(max(map(len, rows)) + 1, MAX_TOKENS)  # the model adds the position to predict
        return padded(rows, (ACCELERATOR.rows_for(len(rows), width), width - 1))

    def complete(self, texts: list[str], sampling: Sampling, first: int) -> list[str]:
        steps = list(self.stream(texts, sampling, first))
        found = ["".join(step[n] for step in steps) for n in range(len(texts))]
        return [text.strip() for text in found] if self.model.replies else found

    def stream(self, texts: Iterable[str], sampling: Sampling, first: int = 0) -> Iterator[list[str]]:
        """At each step, the text that each prompt gains. `first` numbers the first prompt, for its random numbers."""
        if not (texts := checked(texts)):
            return
        rows, seen, stops = self._prompts(texts, sampling)
        longest = max(map(len, rows))
        require(
            longest + sampling.max_new_tokens <= MAX_TOKENS,
            f"A prompt ({longest:,} tokens) and max_new_tokens may be {MAX_TOKENS:,} tokens together, at most.",
        )
        forbidden_logits, pieces, ended = (
            self.model.forbidden_logits(*stops),
            self.task.tokenizer.pieces,
            np.zeros(len(rows), bool),
        )
        # Each prompt has its own random numbers, so that its text does not depend on the batch.
        rngs = [
            np.random.default_rng(None if sampling.seed is None else [sampling.seed, first + n])
            for n in range(len(rows))
        ]
        exact = sampling.mode == "exact" and self.model.objective == "permutation"
        ids, length = self._padded(rows)
        room = ACCELERATOR.width_for(sampling.max_new_tokens, MAX_TOKENS) if self.compiled else sampling.max_new_tokens
        logits, cache = self.read_anew(ids, length) if exact else self.start(ids, length, room)
        for step in range(1, sampling.max_new_tokens + 1):
            tokens = [
                choose(row + forbidden_logits, said, sampling, rng)
                for row, said, rng in zip(logits.numpy()[: len(rows)], seen, rngs, strict=True)
            ]
            ended |= np.isin(tokens, stops)
            if ended.all():
                return
            yield [
                "" if done else pieces[token].replace(WORD_START, " ")
                for token, done in zip(tokens, ended, strict=True)
            ]
            for row, said, token in zip(rows, seen, tokens, strict=True):
                row.append(token)
                said.append(token)
            if step == sampling.max_new_tokens:
                return
            if exact:
                logits, cache = self.read_anew(*self._padded(rows))
            else:
                logits, cache = self.advance(cache, np.pad(np.array(tokens, np.int32), (0, len(ids) - len(rows))))
