"""What a converted encoder is adapted and judged on: texts of its task's shape, made from any prose."""

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import WORD_START, Tokenizer

Text = tuple[list[int], list[int]]  # the ids and the segment ids of `A <sep> [B <sep>] <cls>`

_STEP_TOKENS = 512
_SHORTEST = 8
_PAIR_SHARE = 0.4
_RANDOM_SHARE = 0.15  # of the pieces. They stand in for the words and languages that the prose lacks
_NAME_SHARE = 0.1  # of the words, in texts that get names
_QUESTION_WORDS = ("What", "What is", "Who", "When", "Where", "Which", "Why", "How", "How many", "In what year")


class Shape(enum.Enum):
    ANY = "single texts and pairs"
    NAMES = "single texts, with names and numbers in them"
    QUERIES = "pairs, most of them a query with a passage that may or may not answer it"
    QUESTIONS = "a question with the passage that answers it, alone in its row"


class Texts:
    """Draws texts from runs of neighbouring sentences. `most` bounds a text's tokens, with its symbols."""

    def __init__(self, sentences: Sequence[list[int]], tokenizer: Tokenizer) -> None:
        self.sentences = sentences
        self.tokenizer = tokenizer
        self.pair_symbols = layout.symbol_count(tokenizer, 2)
        pieces = tokenizer.pieces
        self.ordinary = np.flatnonzero([not piece.startswith("<") for piece in pieces])
        self.starts_word = np.array([piece.startswith(WORD_START) for piece in pieces])
        capitalized = np.flatnonzero(self.starts_word & [piece[1:].istitle() for piece in pieces])
        self.names = capitalized if len(capitalized) else self.ordinary
        self.endings = np.flatnonzero([piece.islower() for piece in pieces] & ~self.starts_word)
        self.endings = np.intersect1d(self.endings, self.ordinary)
        self.numbers = tokenizer.encode(map(str, [*range(1, 100), *range(1700, 2020, 3)]))
        self.question_mark, *self.question_words = tokenizer.encode(["?", *_QUESTION_WORDS])

    def _run(self, rng: np.random.Generator, most: int, whole_sentences: bool = True) -> list[int]:
        n = int(rng.integers(len(self.sentences)))
        ids = list(self.sentences[n])
        while len(ids) < most:
            n = (n + 1) % len(self.sentences)
            if whole_sentences and len(ids) + len(self.sentences[n]) > most:
                break
            ids += self.sentences[n]
        return ids[:most]

    def _with_random_pieces(self, rng: np.random.Generator, ids: list[int]) -> list[int]:
        replaced = (rng.random(len(ids)) < rng.uniform(0, 2 * _RANDOM_SHARE)) & ~np.isin(ids, self.tokenizer.special)
        return np.where(replaced, rng.choice(self.ordinary, len(ids)), ids).tolist()

    def _words(self, ids: list[int]) -> list[list[int]]:
        starts = sorted({0, *np.flatnonzero(self.starts_word[ids]).tolist(), len(ids)})
        return [ids[start:stop] for start, stop in itertools.pairwise(starts)]

    def _name(self, rng: np.random.Generator) -> list[int]:
        """A number, or up to three words with capitals, some of which have several pieces."""
        if rng.random() < 0.2:
            return self.numbers[rng.integers(len(self.numbers))]
        ids = []
        for _ in range(rng.integers(1, 4)):
            ids.append(int(rng.choice(self.names)))
            if len(self.endings) and rng.random() < 0.25:
                ids.append(int(rng.choice(self.endings)))
        return ids

    def _passage(self, rng: np.random.Generator, most: int) -> list[int]:
        """The prose may have few names, and those are what taggers and readers look for."""
        share = rng.uniform(0, 2 * _NAME_SHARE)
        words = self._words(self._with_random_pieces(rng, self._run(rng, max(int(most * (1 - share)), 1))))
        return [piece for word in words for piece in (self._name(rng) if rng.random() < share else word)][:most]

    def _question(self, rng: np.random.Generator, passage: list[int], most: int) -> list[int]:
        """A question word, and most of the words around a gap in the passage."""
        words = self._words(passage)
        gap = int(rng.integers(len(words)))
        after = gap + int(rng.integers(1, 4))
        left, right = rng.integers(9, size=2).tolist()
        around = words[max(gap - left, 0) : gap] + words[after : after + right]
        ids = list(self.question_words[rng.integers(len(self.question_words))])
        ids += [piece for word in around if rng.random() < 0.8 for piece in word]
        return ids[: most - 1] + self.question_mark[-1:]

    def _laid_out(self, first: list[int], second: list[int] | None = None) -> Text:
        special = self.tokenizer.special
        parts = [[*first, special.sep]]
        if second is not None:
            parts.append([*[special.sep] * (self.tokenizer.separators - 1), *second, special.sep])
        segment_ids = [n for n, part in enumerate(parts) for _ in part]
        return [*itertools.chain(*parts), special.cls], [*segment_ids, layout.CLS_SEGMENT]

    def single(self, rng: np.random.Generator, most: int, whole_sentences: bool = True) -> Text:
        return self._laid_out(self._run(rng, most - 2, whole_sentences))

    def pair(self, rng: np.random.Generator, most: int) -> Text:
        """Half of the second texts repeat much of the first, as a paraphrase or a question does."""
        room = most - self.pair_symbols
        first = self._run(rng, max(1, int(room * rng.uniform(0.2, 0.8))))
        second = self._run(rng, room - len(first))
        if rng.random() < 0.5:
            start = int(rng.integers(len(first) // 2 + 1))
            repeated = [piece for piece in first[start:] if rng.random() < 0.8][: len(second) * 2 // 3]
            at = int(rng.integers(len(second) - len(repeated) + 1))
            second[at : at + len(repeated)] = repeated
        return self._laid_out(first, second)

    def question(self, rng: np.random.Generator, most: int, answerable_share: float) -> Text:
        room = most - self.pair_symbols
        longest_question = min(room // 2, 24)
        passage = self._passage(rng, room - longest_question // 2)
        about = passage if rng.random() < answerable_share else self._passage(rng, 32)
        question = self._question(rng, about, longest_question)
        return self._laid_out(question, passage[: room - len(question)])

    def of_shape(self, rng: np.random.Generator, shape: Shape, most: int, room: int) -> Text:
        """A pair may be twice as long as `most`, within `room`."""
        if shape is Shape.QUESTIONS:
            return self.question(rng, room, answerable_share=0.9)
        if shape is Shape.QUERIES and rng.random() < 0.75:
            return self.question(rng, min(3 * most, room), answerable_share=0.7)
        if shape is Shape.NAMES:
            return self._laid_out(self._passage(rng, min(most, room) - 2))
        is_pair = shape is Shape.QUERIES or rng.random() < _PAIR_SHARE
        ids, segment_ids = self.pair(rng, min(2 * most, room)) if is_pair else self.single(rng, min(most, room))
        return self._with_random_pieces(rng, ids), segment_ids


class AdaptationData:
    """A step is one example: a long row, or a few short rows end to end, with a length for each."""

    varying: tuple[str, ...] = ("input_ids", "segment_ids", "length")

    def __init__(self, texts: Texts, max_length: int, shape: Shape) -> None:
        self.texts = texts
        self.shape = shape
        widths = (256, 128, 256, 512) if shape is Shape.QUESTIONS else (128, 128, 512)  # of the steps, in turn
        self.widths = [min(width, max_length) for width in widths]

    def identity(self) -> dict[str, Any]:
        return {}

    def _row(self, rng: np.random.Generator, width: int, shortest: int) -> np.ndarray:
        """Texts of any lengths until no more fit: their ids and their segment ids, [2, length]."""
        row = np.zeros((2, 0), np.int32)
        while (room := width - row.shape[1]) >= _SHORTEST:
            most = int(np.exp(rng.uniform(np.log(shortest), np.log(1.5 * width))))
            row = np.concatenate([row, self.texts.of_shape(rng, self.shape, max(most, _SHORTEST), room)], axis=1)
            if self.shape is Shape.QUESTIONS:
                break
        return row

    def batches(self, steps: range, rows: range) -> Iterator[Batch]:
        for step in steps:
            rng = np.random.default_rng(step)
            width = self.widths[step % len(self.widths)]
            is_long = (step + 1) % len(self.widths) == 0
            filled = [self._row(rng, width, width // 2 if is_long else _SHORTEST) for _ in range(_STEP_TOKENS // width)]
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


def plain_examples(texts: Texts, max_length: int) -> dict[str, Examples]:
    """By what a message calls them."""
    rng = np.random.default_rng(0)
    return {
        "Sentences": _as_examples([texts.single(rng, min(32, max_length)) for _ in range(64)]),
        "Pairs": _as_examples([texts.pair(rng, min(96, max_length)) for _ in range(32)]),
        "Long texts": _as_examples([texts.single(rng, max_length, whole_sentences=False) for _ in range(8)]),
    }


def shaped_examples(texts: Texts, max_length: int, shape: Shape) -> Examples:
    rng = np.random.default_rng(0)
    count = 48 if shape is Shape.QUESTIONS else 128
    return _as_examples([texts.of_shape(rng, shape, 24, min(128, max_length)) for _ in range(count)])
