"""Why a model gave its answer, by occlusion: a word's score is how much the output falls when it is left out.

A long document has too many words for that, and is explained by its sentences.
"""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from xlnet_tf import templating
from xlnet_tf.data.batching import Examples
from xlnet_tf.data.readers.labels import label_ids
from xlnet_tf.errors import require
from xlnet_tf.tasks import lengths
from xlnet_tf.tasks.base import TEXTS, Engine, Task
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.text import layout
from xlnet_tf.text.letters import LETTER
from xlnet_tf.text.tokenizer import as_strings

MAX_TOKENS = 2048  # each word costs a pass over the text
_MAX_TOKENS_BY_SENTENCE = 2**15
_MOST_SENTENCES = 64  # more are joined with their neighbours
_MOST_WORDS_IN_A_SENTENCE = 60
_SENTENCE_END = re.compile(r"[.!?。！？।؟]\W*$|\n")
_WORD = re.compile(rf"(?:{LETTER}|(?<={LETTER})['’](?={LETTER}))+|\S")


class Explanation(NamedTuple):
    """A positive score speaks for the label, in log-odds; in regression, it raises the prediction by that much."""

    text: str
    label: str | None  # None in regression
    prediction: float  # the label's probability, or the number that is predicted
    words: list[str]
    offsets: list[tuple[int, int]]  # word n is text[start:end]
    scores: list[float]  # 0 for the words that were cut off
    truncated: bool
    pair: "Explanation | None" = None  # the same for a pair's second text

    def shaded(self) -> list[tuple[str, float]]:
        """The whole text in parts, each with its score over the largest, from -1 to 1."""
        texts = [self] if self.pair is None else [self, self.pair]
        largest = max((abs(score) for x in texts for score in x.scores), default=0) or 1
        parts = []
        for explained in texts:
            done = 0
            for (start, end), score in zip(explained.offsets, explained.scores, strict=True):
                parts += [(explained.text[done:start], 0.0), (explained.text[start:end], score / largest)]
                done = end
            parts += [(explained.text[done:], 0.0), (" ‖ ", 0.0)]
        return [part for part in parts[:-1] if part[0]]

    def heading(self) -> str:
        return f"{self.prediction:.4g}" if self.label is None else f"{self.label} ({self.prediction:.3f})"

    def _repr_html_(self) -> str:
        return Explanations([self])._repr_html_()


class Explanations(list[Explanation]):
    """A notebook shows them in colour."""

    def _repr_html_(self) -> str:
        return templating.render("explanations.html", explanations=self)


class Encoded(NamedTuple):
    """One row, as the model reads it."""

    texts: Sequence[str]
    ids: np.ndarray
    segments: np.ndarray
    word: np.ndarray  # for each token, its word's number over both texts; -1 for `<sep>` and `<cls>`
    offsets: list[list[tuple[int, int]]]  # for each text, its words
    truncated: bool

    @property
    def cost(self) -> int:
        """The tokens that explaining it reads."""
        return len(np.unique(self.word)) * len(self.ids)


def _words(text: str, starts: list[int], ends: list[int]) -> tuple[list[int], list[tuple[int, int]]]:
    """Each piece's word, and the words' offsets. A piece is never split, so in Chinese it is the word."""
    bounds, numbers, offsets = [match.start() for match in _WORD.finditer(text)], [], list[tuple[int, int]]()
    for start, end in zip(starts, ends, strict=True):
        last_start, last_end = offsets[-1] if offsets else (-1, -1)
        same_word = bisect.bisect_right(bounds, start) == bisect.bisect_right(bounds, max(last_end - 1, last_start))
        if offsets and (same_word or start < last_end):
            offsets[-1] = (last_start, max(end, last_end))
        else:
            offsets.append((start, end))
        numbers.append(len(offsets) - 1)
    return numbers, offsets


def _sentences(text: str, numbers: list[int], words: list[tuple[int, int]]) -> tuple[list[int], list[tuple[int, int]]]:
    """From each piece's word and the words' offsets, the same for sentences."""
    firsts = [0]
    for n in range(1, len(words)):
        before = text[words[n - 1][0] : words[n][0]]
        is_inside_a_word = before[-1:] == "."  # as in 3.5
        if (_SENTENCE_END.search(before) and not is_inside_a_word) or n - firsts[-1] >= _MOST_WORDS_IN_A_SENTENCE:
            firsts.append(n)
    firsts = firsts[:: math.ceil(len(firsts) / _MOST_SENTENCES)]
    offsets = [(words[first][0], words[stop - 1][1]) for first, stop in itertools.pairwise([*firsts, len(words)])]
    return [bisect.bisect_right(firsts, number) - 1 for number in numbers], offsets


def can_explain(task: Task) -> bool:
    return isinstance(task, Labelling) and "text" in task.inputs()


class Explainer:
    def __init__(self, task: Task) -> None:
        require(can_explain(task), f"Only classification, multi_label and regression are explained, not {task.name}.")
        assert isinstance(task, Labelling)
        self.task = task
        self.most_tokens = _MAX_TOKENS_BY_SENTENCE if task.long_documents else MAX_TOKENS
        self._tokenize = tf.function(
            lambda texts: task.tokenizer.tokenize_with_offsets(layout.clip(texts)), [TEXTS], autograph=False
        )

    def encode(self, columns: Sequence[Sequence[str]]) -> list[Encoded]:
        """From the texts, and for a model of pairs the second texts."""
        task, first = self.task, len(self.task.tokenizer)
        pieces = [self._tokenize(as_strings(texts)) for texts in columns]
        # Each token's number goes through the layout in place of its id, to tell which tokens are kept.
        numbered, count = [], first
        for x in pieces:
            numbered.append(x.ids.with_values(count + tf.range(tf.size(x.ids.values))))
            count += int(tf.size(x.ids.values))
        length = tf.int32.max if task.long_documents else task.max_length
        rows = layout.fit(task.tokenizer, numbered, length, task.settings.keep)
        ids = np.concatenate([np.arange(first), *(x.ids.values.numpy() for x in pieces)])

        word, offsets = [-1] * first, [list[list[tuple[int, int]]]() for _ in columns[0]]
        for texts, x in zip(columns, pieces, strict=True):
            for own, text, starts, ends in zip(offsets, texts, x.starts.to_list(), x.ends.to_list(), strict=True):
                numbers, found = _words(text, starts, ends)
                if task.long_documents and len(numbers) > lengths.LONGEST:
                    numbers, found = _sentences(text, numbers, found)
                earlier = sum(map(len, own))
                word += [earlier + number for number in numbers]
                own.append(found)
        words, segments, cut = np.array(word), rows.segment_ids.to_list(), rows.truncated.numpy().tolist()
        return [
            Encoded([texts[n] for texts in columns], ids[kept], np.array(segments[n]), words[kept], offsets[n], cut[n])
            for n, kept in enumerate(rows.input_ids.to_list())
        ]

    def explain(self, engine: Engine, row: Encoded, label: str | None = None) -> Explanation:
        """By default, of the most probable label."""
        require(
            len(row.ids) <= self.most_tokens,
            f"A text has {len(row.ids):,} tokens, over the limit of {self.most_tokens:,} for an explanation. "
            "Give a part.",
        )
        names = self.task.settings.labels
        require(names or label is None, "A regression model has no labels, so leave `label=` out.")
        read = np.unique(row.word[row.word >= 0])
        masks = [np.ones(len(row.ids), bool), *(row.word != word for word in read)]
        tokens = {"input_ids": row.ids, "segment_ids": row.segments}
        tokens = {name: np.concatenate([values[mask] for mask in masks]) for name, values in tokens.items()}
        logits = engine.outputs(Examples(tokens, np.sum(masks, axis=1)))["logits"]

        chosen = logits[0].argmax() if label is None else label_ids([label], names, lambda _: "`label=`")[0]
        values = self.task.explained_values(logits)[:, chosen]
        scores = np.zeros(sum(map(len, row.offsets)))
        scores[read] = values[0] - values[1:]
        prediction = float(tf.sigmoid(values[0]) if names else values[0])
        explanation = None
        own_scores = np.split(scores, [len(row.offsets[0])])
        for n, text in reversed(list(enumerate(row.texts))):
            words = [text[start:end] for start, end in row.offsets[n]]
            found = (words, row.offsets[n], own_scores[n].tolist(), row.truncated)
            explanation = Explanation(text, names[chosen] if names else None, prediction, *found, explanation)
        assert explanation is not None
        return explanation
