"""Exact match and F1 by SQuAD's official rules; for Chinese, F1 over characters."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from xlnet_tf.data.readers.squad import Question

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def is_chinese(context: str) -> bool:
    """Judged by the passage, so that an English one that quotes a few characters keeps the official rules."""
    return len(re.findall("[\u3400-\u9fff]", context)) > len(re.findall(r"[A-Za-z]+", context))


def units(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(_NO_PUNCTUATION)
    if chinese:
        return [c for c in text if not c.isspace() and not unicodedata.category(c).startswith("P")]
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def overlap_f1(found: list[str], wanted: list[str]) -> float:
    if not (found and wanted):
        return float(found == wanted)
    return 2 * (collections.Counter(found) & collections.Counter(wanted)).total() / (len(found) + len(wanted))


def _scores(question: Question, answer: str) -> tuple[float, float]:
    chinese = is_chinese(question.context)
    found, wanted = (
        units(answer, chinese),
        [x for text in question.answers or () if (x := units(text, chinese))] or [[]],
    )
    return float(found in wanted), max(overlap_f1(found, x) for x in wanted)


def score(
    questions: Sequence[Question], spans: Sequence[str], null_odds: np.ndarray, threshold: float | None
) -> tuple[dict[str, float], float]:
    """The results in percent, and the threshold that is best by F1, set midway between two questions' odds.

    `spans` are the best spans, before any threshold.
    """
    answerable = np.array([bool(question.answers) for question in questions])
    answered = np.array([_scores(*pair) for pair in zip(questions, spans, strict=True)])
    abstained = np.repeat(~answerable[:, None], 2, axis=1).astype(float)
    applied = answered if threshold is None else np.where(null_odds[:, None] > threshold, abstained, answered)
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
