"""A model's results on some rows: with an interval, without the rows that it has seen, and beside a baseline."""

import logging
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data import seen
from xlnet_tf.errors import counted
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.scoring.tuning import cross_fitted
from xlnet_tf.serving import gate
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.tasks.tally import Tally, gain_interval, interval

log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    baseline: Baseline
    ours: Tally  # both of the rows that neither has seen, if there are any
    theirs: Tally
    low: float  # the interval of the gain
    high: float
    groups: np.ndarray


class Scores(NamedTuple):
    data: Prepared
    outputs: Any
    results: dict[str, Any]
    notes: dict[str, str]  # shown beside the results that they are about
    review: Review | None  # None for a task that has no review, and so no interval
    groups: np.ndarray  # a number for each row. Copies and the members of a group share one
    is_seen: np.ndarray
    comparison: Comparison | None = None


def _named(prefix: str, metric: str) -> str:
    return prefix + metric.removeprefix("eval_")


def unseen_rows(is_seen: np.ndarray) -> np.ndarray:
    """Those to judge by. Where all were seen there are no others."""
    return np.arange(len(is_seen)) if is_seen.all() else np.flatnonzero(~is_seen)


def score(task: Supervised, outputs: Any, data: Prepared, options: TableOptions) -> Scores:
    view, fitted = cross_fitted(task, outputs, data)
    found = view.results(outputs, data)
    found |= {name: getattr(task.settings, name) for name in fitted if name in found}
    notes = dict(task.metrics(data).notes)
    if fitted:
        log.info(f"The model was tuned on these rows, so each is scored by a fit to the others: {', '.join(fitted)}.")
    review = view.review(outputs, data)
    groups = held_out.group_numbers(data.records, options)
    is_seen = np.isin(seen.hashes(data.records), seen.by(task.trained_on))
    if review is None:
        return Scores(data, outputs, found, notes, None, groups, is_seen)

    metric = review.tally.metric
    low, high = interval(review.tally, groups)
    results: dict[str, Any] = {metric: found[metric], f"{metric}_low": low, f"{metric}_high": high}
    notes[f"{metric}_low"] = "the 95% interval"
    if is_seen.any():
        results["eval_seen_rows"] = int(is_seen.sum())
        notes[metric] = f"too high: the model has learned from {is_seen.sum():,} of the {counted(len(is_seen), 'row')}"
        if not is_seen.all():
            results[_named("eval_unseen_", metric)] = review.tally.select(~is_seen).value
    if review.flaw and not review.ranks_a_rare_class:
        found[gate.LEARNED_NOTHING] = True
    return Scores(data, outputs, results | found, notes, review, groups, is_seen)


def compared(scores: Scores, baseline: Baseline, theirs: Tally) -> Scores:
    assert scores.review is not None
    is_seen = scores.is_seen | np.isin(seen.hashes(scores.data.records), baseline.seen_texts())
    rows = unseen_rows(is_seen)
    ours = scores.review.tally.select(rows)
    theirs = theirs.select(rows)
    low, high = gain_interval(ours, theirs, scores.groups[rows])
    name = _named("baseline_", ours.metric)
    results = scores.results | {name: theirs.value, "gain_low": low, "gain_high": high}
    # A baseline that has learned all of these rows would win unfairly.
    if baseline.is_binding and high < 0 and not is_seen.all():
        results[gate.BELOW_BASELINE] = True
    part = f", on the {counted(len(rows), 'row')} that neither has seen" if len(rows) < len(is_seen) else ""
    if is_seen.all():
        part = ", on rows that it or the model has learned from"
    notes = scores.notes | {name: baseline.title + part, "gain_low": "the 95% interval of the gain over it"}
    comparison = Comparison(baseline, ours, theirs, low, high, scores.groups[rows])
    return scores._replace(results=results, notes=notes, comparison=comparison)
