"""What a converted encoder is adapted and judged on: texts of its task's shape, made from any prose."""

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.data.batching import Batch, Examples
from xlnet_tf.text import layout
from xlnet_tf.text.tokenizer import WORD_START, Tokenizer

Text = tuple[list[int], list[int]]  # the ids and the segment ids of `A <sep> [B <sep>] <cls>`

_STEP_TOKENS = 512
_SHORTEST = 8
_PAIR_SHARE = 0.4
_RANDOM_SHARE = 0.15  # of the pieces. They stand in for the words and languages that the prose lacks
_NAME_SHARE = 0.15  # of the longer words of a passage, on average
_OTHER_WORD_SHARE = 0.3  # and of the rest of them, which become any other word
_QUESTION_WORDS = {  # by what they ask for
    "name": ("Who", "Who was", "What", "Which", "Where"),
    "year": ("When", "When was", "In what year"),
    "number": ("How many", "How much"),
    "word": ("What", "What is", "What are", "What does", "What type of", "Why", "How"),
}


class Word(NamedTuple):
    ids: list[int]
    kind: str  # a key of _QUESTION_WORDS; empty for a short word or a mark, which no question asks for


def _ids(words: Sequence[Word]) -> list[int]:
    return [piece for word in words for piece in word.ids]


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

        def pieces_where(holds: Callable[[str], bool], starts_word: bool) -> np.ndarray:
            """All ordinary pieces, if the vocabulary has none such."""
            letters = (piece.removeprefix(WORD_START) for piece in pieces)
            found = np.flatnonzero([x.isalpha() and holds(x) for x in letters] & (self.starts_word == starts_word))
            return found if len(found) else self.ordinary

        self.lower_case = pieces_where(lambda x: x == x.lower() and len(x.encode()) >= 3, starts_word=True)
        self.capitalized = pieces_where(str.istitle, starts_word=True)
        self.endings = pieces_where(str.islower, starts_word=False)
        self.numbers = {
            "number": tokenizer.encode(map(str, range(1, 100))),
            "year": tokenizer.encode(map(str, range(1700, 2020))),
        }
        self.question_words = {kind: tokenizer.encode(words) for kind, words in _QUESTION_WORDS.items()}
        [self.question_mark] = tokenizer.encode(["?"])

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

    def _name(self, rng: np.random.Generator) -> Word:
        """A number, a year, or up to three words with capitals, some of which have two pieces."""
        kind = str(rng.choice(["number", "year", "name"], p=[0.1, 0.1, 0.8]))
        if kind in self.numbers:
            return Word(self.numbers[kind][rng.integers(len(self.numbers[kind]))], kind)
        ids = []
        for _ in range(rng.integers(1, 4)):
            ids.append(int(rng.choice(self.capitalized)))
            if rng.random() < 0.25:
                ids.append(int(rng.choice(self.endings)))
        return Word(ids, kind)

    def _other_word(self, rng: np.random.Generator) -> Word:
        return Word([int(rng.choice(self.lower_case))], "word")

    def _passage(self, rng: np.random.Generator, most: int) -> list[Word]:
        """The short words keep the prose's grammar. Some others become names, which taggers and readers look for."""
        ids = self._run(rng, most)
        name_share, other_share = rng.uniform(0, 2, size=2) * (_NAME_SHARE, _OTHER_WORD_SHARE)
        words: list[Word] = []
        room = most
        for start, stop in itertools.pairwise(sorted({0, *np.flatnonzero(self.starts_word[ids]), len(ids)})):
            is_short = stop - start == 1 and len(self.tokenizer.pieces[ids[start]].removeprefix(WORD_START)) < 4
            word = Word(ids[start:stop], "" if is_short else "word")
            if not is_short and rng.random() < name_share:
                word = self._name(rng)
            elif not is_short and rng.random() < other_share:
                word = self._other_word(rng)
            words.append(word._replace(ids=word.ids[:room]))
            room -= len(word.ids)
            if room <= 0:
                break
        return words

    def _question(self, rng: np.random.Generator, passage: list[Word], most: int) -> list[int]:
        """A question word that suits a gap in the passage, and most of the words around that gap."""
        names = [n for n, word in enumerate(passage) if word.kind not in ("", "word")]
        longer_words = [n for n, word in enumerate(passage) if word.kind]
        gap = int(rng.choice(names if names and rng.random() < 0.6 else longer_words or [0]))
        kind = passage[gap].kind or "word"
        end = gap + (int(rng.integers(1, 5)) if kind == "word" else 1)
        left, right = rng.integers(9, size=2).tolist()
        before, after = passage[max(gap - left, 0) : gap], passage[end : end + right]
        ids = list(self.question_words[kind][rng.integers(len(self.question_words[kind]))])
        for word in before + after if rng.random() < 0.6 else after + before:
            is_mark = not self.tokenizer.pieces[word.ids[-1]][-1].isalnum()
            if not is_mark and rng.random() < 0.85:
                ids += word.ids if rng.random() < 0.9 else self._other_word(rng).ids
        return ids[: most - 1] + self.question_mark[-1:]

    def _laid_out(self, first: list[int], second: list[int] | None = None) -> Text:
        special = self.tokenizer.special
        parts = [[*first, special.sep]]
        if second is not None:
            parts.append([*[special.sep] * (self.tokenizer.separators - 1), *second, special.sep])
        segment_ids = [n for n, part in enumerate(parts) for _ in part]
        return [*itertools.chain(*parts), special.cls], [*segment_ids, self.tokenizer.cls_segment]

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
        return self._laid_out(question, _ids(passage)[: room - len(question)])

    def of_shape(self, rng: np.random.Generator, shape: Shape, most: int, room: int) -> Text:
        """A pair may be twice as long as `most`, within `room`."""
        if shape is Shape.QUESTIONS:
            return self.question(rng, room, answerable_share=0.95)
        if shape is Shape.QUERIES and rng.random() < 0.75:
            return self.question(rng, min(3 * most, room), answerable_share=0.7)
        if shape is Shape.NAMES:
            return self._laid_out(_ids(self._passage(rng, min(most, room) - 2)))
        is_pair = shape is Shape.QUERIES or rng.random() < _PAIR_SHARE
        ids, segment_ids = self.pair(rng, min(2 * most, room)) if is_pair else self.single(rng, min(most, room))
        return self._with_random_pieces(rng, ids), segment_ids


class AdaptationData:
    """A step is one example: a long row, or a few short rows end to end, with a length for each."""

    varying: tuple[str, ...] = ("input_ids", "segment_ids", "length")

    def __init__(self, texts: Texts, max_length: int, shape: Shape) -> None:
        self.texts = texts
        self.shape = shape
        widths = (256, 128, 256, 384) if shape is Shape.QUESTIONS else (128, 256, 128, 512)  # of the steps, in turn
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
    return _as_examples([texts.of_shape(rng, shape, 24, min(160, max_length)) for _ in range(count)])
