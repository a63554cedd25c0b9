"""What a converted encoder is adapted and judged on: sentences, pairs and long texts, drawn from any prose."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.text.layout import CLS_SEGMENT
from xlnet_tf.text.tokenizer import Tokenizer

Text = tuple[list[int], list[int]]  # the ids and the segment ids of `A <sep> [B <sep>] <cls>`

_STEP_TOKENS = 512
_SHORT_ROWS = 4  # in a step that has no long row
_LONG_EVERY = 3  # steps
_SHORTEST = 8
_PAIR_SHARE = 0.4
_RANDOM_SHARE = 0.15  # of the pieces. They stand in for the words and languages that the prose lacks


class Texts:
    """Draws runs of neighbouring sentences."""

    def __init__(self, sentences: Sequence[list[int]], tokenizer: Tokenizer) -> None:
        self.sentences = sentences
        self.special = tokenizer.special
        self.ordinary = np.array([n for n, piece in enumerate(tokenizer.pieces) if not piece.startswith("<")])

    def _run(self, rng: np.random.Generator, most: int, whole_sentences: bool = True) -> list[int]:
        n = int(rng.integers(len(self.sentences)))
        ids = list(self.sentences[n])
        while len(ids) < most:
            n = (n + 1) % len(self.sentences)
            if whole_sentences and len(ids) + len(self.sentences[n]) > most:
                break
            ids += self.sentences[n]
        return ids[:most]

    def _laid_out(self, *parts: list[int]) -> Text:
        ids = [piece for part in parts for piece in (*part, self.special.sep)]
        segment_ids = [n for n, part in enumerate(parts) for _ in range(len(part) + 1)]
        return [*ids, self.special.cls], [*segment_ids, CLS_SEGMENT]

    def single(self, rng: np.random.Generator, most: int, whole_sentences: bool = True) -> Text:
        return self._laid_out(self._run(rng, most - 2, whole_sentences))

    def pair(self, rng: np.random.Generator, most: int) -> Text:
        """Half of the second texts repeat much of the first, as a paraphrase or a question does."""
        first = self._run(rng, max(1, int((most - 3) * rng.uniform(0.2, 0.8))))
        second = self._run(rng, most - 3 - len(first))
        if rng.random() < 0.5:
            start = int(rng.integers(len(first) // 2 + 1))
            repeated = [piece for piece in first[start:] if rng.random() < 0.8][: len(second) * 2 // 3]
            at = int(rng.integers(len(second) - len(repeated) + 1))
            second[at : at + len(repeated)] = repeated
        return self._laid_out(first, second)

    def with_random_pieces(self, rng: np.random.Generator, text: Text) -> Text:
        ids = np.array(text[0])
        replaced = (rng.random(len(ids)) < rng.uniform(0, 2 * _RANDOM_SHARE)) & ~np.isin(ids, self.special)
        return np.where(replaced, rng.choice(self.ordinary, len(ids)), ids).tolist(), text[1]


class AdaptationData:
    """A step is one example: a long row, or a few short rows end to end, with a length for each."""

    varying: tuple[str, ...] = ("input_ids", "segment_ids", "length")

    def __init__(self, texts: Texts, max_length: int) -> None:
        self.texts = texts
        self.max_length = max_length

    def identity(self) -> dict[str, Any]:
        return {}

    def _row(self, rng: np.random.Generator, width: int, shortest: int) -> np.ndarray:
        """Texts of any lengths until no more fit: their ids and their segment ids, [2, length]."""
        row = np.zeros((2, 0), np.int32)
        while (room := width - row.shape[1]) >= _SHORTEST:
            is_pair = rng.random() < _PAIR_SHARE
            most = int(np.exp(rng.uniform(np.log(shortest), np.log(1.5 * width))))
            most = min(max(most, _SHORTEST) * (2 if is_pair else 1), room)
            text = self.texts.pair(rng, most) if is_pair else self.texts.single(rng, most)
            row = np.concatenate([row, self.texts.with_random_pieces(rng, text)], axis=1)
        return row

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        short = _STEP_TOKENS // _SHORT_ROWS
        for step in steps:
            rng = np.random.default_rng(step)
            is_long = step % _LONG_EVERY == _LONG_EVERY - 1
            width = self.max_length if is_long else min(short, self.max_length)
            shortest = width // 2 if is_long else _SHORTEST
            filled = [self._row(rng, width, shortest) for _ in range(_STEP_TOKENS // width)]
            tokens = np.concatenate([np.pad(row, [(0, 0), (0, width - row.shape[1])]) for row in filled], axis=1)
            yield {
                "input_ids": tokens[:1].astype(np.int32),
                "segment_ids": tokens[1:].astype(np.int32),
                "length": np.array([[row.shape[1] for row in filled]], np.int32),
            }


def _as_examples(texts: list[Text]) -> Examples:
    ids, segment_ids = zip(*texts, strict=True)
    tokens = {"input_ids": np.concatenate(ids), "segment_ids": np.concatenate(segment_ids)}
    return Examples(tokens, np.array([len(row) for row in ids]))


def held_out_examples(texts: Texts, max_length: int) -> dict[str, Examples]:
    rng = np.random.default_rng(0)
    return {
        "sentences": _as_examples([texts.single(rng, min(32, max_length)) for _ in range(64)]),
        "pairs": _as_examples([texts.pair(rng, min(96, max_length)) for _ in range(32)]),
        "long": _as_examples([texts.single(rng, max_length, whole_sentences=False) for _ in range(8)]),
    }
