"""Exact match and F1 by SQuAD's official rules; for Chinese, by CMRC 2018's."""

import collections
import difflib
import re
import string
from collections.abc import Sequence

import numpy as np

from xlnet_tf.data.readers.squad import Question

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NO_CHINESE_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_CHINESE_TOKEN = re.compile(r"\d+(?:[.,]\d+)+|[^\W\u3400-\u9fff]+|\S")


def is_chinese(context: str) -> bool:
    """Judged by the passage, so that an English one that quotes a few characters keeps the official rules."""
    return len(re.findall("[\u3400-\u9fff]", context)) > len(re.findall(r"[A-Za-z]+", context))


def _english_tokens(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def chinese_tokens(text: str) -> list[str]:
    """Each Chinese character is one, and so is each number and each Latin word."""
    return _CHINESE_TOKEN.findall(text.lower().translate(_NO_CHINESE_PUNCTUATION))


def _f1(shared: int, found: list[str], wanted: list[str]) -> float:
    return 2 * shared / (len(found) + len(wanted)) if found or wanted else 1.0


def overlap_f1(found: list[str], wanted: list[str]) -> float:
    """SQuAD's: over the tokens in common, in any order."""
    return _f1((collections.Counter(found) & collections.Counter(wanted)).total(), found, wanted)


def longest_match_f1(found: list[str], wanted: list[str]) -> float:
    """CMRC 2018's: over the longest run of tokens in common."""
    return _f1(difflib.SequenceMatcher(None, found, wanted, autojunk=False).find_longest_match().size, found, wanted)


def exact_and_f1(question: Question, answer: str) -> tuple[float, float]:
    if is_chinese(question.context):
        tokens, f1 = chinese_tokens, longest_match_f1
    else:
        tokens, f1 = _english_tokens, overlap_f1
    found, wanted = tokens(answer), list(filter(None, map(tokens, question.answers or ()))) or [[]]
    return float(found in wanted), max(f1(found, x) for x in wanted)


def score(
    questions: Sequence[Question], spans: Sequence[str], null_odds: np.ndarray, threshold: float | np.ndarray
) -> tuple[dict[str, float], float]:
    """The results in percent, and the threshold that is best by F1, set midway between two questions' odds.

    `spans` are the best spans, before any threshold.
    """
    answerable = np.array([bool(question.answers) for question in questions])
    answered = np.array([exact_and_f1(*pair) for pair in zip(questions, spans, strict=True)])
    abstained = np.repeat(~answerable[:, None], 2, axis=1).astype(float)
    applied = np.where((null_odds > threshold)[:, None], abstained, answered)
    results: dict[str, float] = {}
    for prefix, part in (("", applied), ("HasAns_", applied[answerable]), ("NoAns_", applied[~answerable])):
        if len(part):
            exact, f1 = 100 * part.mean(axis=0)
            results |= {f"{prefix}exact": float(exact), f"{prefix}f1": float(f1), f"{prefix}total": len(part)}

    # Answer the n surest questions, for each n. As in the official script, any text at all then counts as an answer.
    order = np.argsort(null_odds, kind="stable")
    gains = np.where(answerable[:, None], answered, -np.array([bool(span) for span in spans], float)[:, None])[order]
    totals = (~answerable).sum() + np.cumsum(np.pad(gains, [(1, 0), (0, 0)]), axis=0)
    odds = np.concatenate([[null_odds.min() - 2], null_odds[order], [null_odds.max() + 2]]).astype(float)
    totals[odds[:-1] == odds[1:]] = -1  # no threshold parts equal odds
    for name, column in zip(("best_exact", "best_f1"), totals.T, strict=True):
        best = int(column.argmax())
        results |= {name: float(100 * column[best] / len(questions)), f"{name}_thresh": float(odds[best])}
    return results, float(odds[best] + odds[best + 1]) / 2
