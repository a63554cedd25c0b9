"""Scoring embeddings by search: each query must find its own passages among all the passages."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlnet_tf.tasks.tally import Share

_MOST_COSINES = 2**24  # in memory at once


class Search(NamedTuple):
    """One entry for each pair of a query and its passage."""

    rank: np.ndarray  # of its passage, from 1
    wrong_above: np.ndarray  # how many of those above it are not the query's own
    top: list[str]  # the passage that came first


def search(queries: Sequence[str], query_vectors: np.ndarray, passages: Sequence[str], vectors: np.ndarray) -> Search:
    """Passage n belongs to query n. Any further ones are negatives. Equal texts count as one."""
    first = {text: n for n, text in reversed(list(enumerate(passages)))}
    texts, corpus = list(first), vectors[list(first.values())]
    place = {text: n for n, text in enumerate(texts)}
    relevant = collections.defaultdict(set)
    for query, passage in zip(queries, passages, strict=False):
        relevant[query].add(place[passage])
    ranks, wrong_above, top = [], [], []
    step = max(1, _MOST_COSINES // len(texts))
    for start in range(0, len(queries), step):
        for n, cosines in enumerate(query_vectors[start : start + step] @ corpus.T, start):
            is_above = cosines >= cosines[place[passages[n]]]  # a tie counts against the model
            ranks.append(is_above.sum())
            wrong_above.append(is_above.sum() - is_above[list(relevant[queries[n]])].sum())
            top.append(texts[cosines.argmax()])
    return Search(np.array(ranks), np.array(wrong_above), top)


def random_mrr(passages: Sequence[str]) -> float:
    """What a random order of the passages scores."""
    return float(np.mean(1 / np.arange(1, len(set(passages)) + 1)))


def reciprocal_ranks(queries: Sequence[str], ranks: np.ndarray, chance: float = 0.0) -> Share:
    """A query counts once, by its best passage, so its rows share its points."""
    _, query, rows = np.unique(np.array(queries, object), return_inverse=True, return_counts=True)
    best = np.zeros(len(rows))
    np.maximum.at(best, query, 1 / ranks)
    return Share("eval_mrr", np.stack([best[query], np.ones(len(query))], axis=1) / rows[query, None], lambda _: chance)


def scores(queries: Sequence[str], passages: Sequence[str], ranks: np.ndarray) -> dict[str, float]:
    """Means over the distinct queries."""
    by_query: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for query, passage, rank in zip(queries, passages, ranks, strict=True):
        by_query[query][passage] = rank
    found = [np.array(list(own.values())) for own in by_query.values()]
    recalls = {f"eval_recall_at_{k}": float(np.mean([np.mean(own <= k) for own in found])) for k in (1, 10)}
    return recalls | {"eval_mrr": reciprocal_ranks(queries, ranks).value}
