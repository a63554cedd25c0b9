"""A model's results on some rows: with an interval, without the rows that it has seen, and beside a baseline."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import counted, listing
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.scoring import by_label
from xlnet_tf.runs.scoring.baselines import Baseline
from xlnet_tf.runs.scoring.tuning import cross_fitted
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.measures import in_words
from xlnet_tf.tasks.review import Marks, Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.tasks.tagging import entities
from xlnet_tf.tasks.tally import Tally, gain_interval, interval

log = logging.getLogger(__name__)


class Comparison(NamedTuple):
    baseline: Baseline
    ours: Tally  # both of the rows that neither has seen, if there are any
    theirs: Tally
    low: float  # the interval of the gain
    high: float
    groups: np.ndarray
    is_fair: bool = True  # false where each row was seen by one of the two, or may have been
    label_changes: Sequence[by_label.LabelChange] = ()  # against a model that this one is to replace


class Scores(NamedTuple):
    data: Prepared
    outputs: Any
    results: dict[str, Any]
    notes: dict[str, str]  # shown beside the results that they are about
    review: Review | None  # None for a task that has no review, and so no interval
    groups: np.ndarray  # a number for each row. Copies and the members of a group share one
    is_seen: np.ndarray
    comparison: Comparison | None = None
    caveats: tuple[str, ...] = ()  # sentences on what the score does not show
    with_parent: Comparison | None = None  # beside the model that the run went on from, if that is not the baseline


def _named(prefix: str, metric: str) -> str:
    return prefix + metric.removeprefix("eval_")


def unseen_rows(is_seen: np.ndarray) -> np.ndarray:
    """Returns the numbers of the rows to judge by: the unseen ones, or all if there are none."""
    return np.arange(len(is_seen)) if is_seen.all() else np.flatnonzero(~is_seen)


def _coverage(review: Review, training_rows: Records | None) -> tuple[dict[str, Any], str]:
    """Returns the results and the sentence that tell which of the model's labels no evaluation row has."""
    unscored = review.unscored_labels
    results: dict[str, Any] = {"eval_unscored_labels": len(unscored)}
    sentence = (
        f"The score says nothing of {counted(len(unscored), 'label')} with no evaluation row: {listing(unscored, 5)}."
    )
    counts = training_rows.label_counts() if training_rows else None
    if counts and (count := sum(counts[label_key(label)] for label in unscored)):
        results["eval_unscored_share"] = share = count / counts.total()
        sentence += f" That leaves out {share:.1%} of the training rows' labels."
    return results, sentence


def score(
    task: Supervised, outputs: Any, data: Prepared, options: TableOptions, training_rows: Records | None = None
) -> Scores:
    """Scores the model's outputs for some labelled rows. `training_rows` show how much the score leaves out."""
    view, fitted = cross_fitted(task, outputs, data)
    measures = view.results(outputs, data)
    measures |= {name: getattr(task.settings, name) for name in fitted if name in measures}
    notes = dict(task.metrics(data).notes)
    if fitted:
        what = " and the ".join(map(in_words, fitted))
        log.info(f"The {what} came from the evaluation rows, so each row is scored with a fit to the others.")
    review = view.review(outputs, data)
    options = dataclasses.replace(options, group_column=options.group_column or task.lineage.given.get("group_column"))
    groups = held_out.group_numbers(data.records, options)
    is_seen = task.lineage.has_seen(data.records)
    if review is None:
        return Scores(data, outputs, measures, notes, None, groups, is_seen)

    metric = review.tally.metric
    low, high = interval(review.tally, groups)
    results: dict[str, Any] = {metric: measures[metric], f"{metric}_low": low, f"{metric}_high": high}
    caveats = []
    if is_seen.any():
        results["eval_seen_rows"] = int(is_seen.sum())
        notes[metric] = f"too high: the model has learned from {is_seen.sum():,} of the {counted(len(is_seen), 'row')}"
        if not is_seen.all():
            results[_named("eval_unseen_", metric)] = review.tally.select(~is_seen).value
    if not task.lineage.lists_all_seen:
        results["eval_seen_rows_unknown"] = True
        caveats.append(
            "It is unknown which rows the model has learned from. If these are among them, its score is too high."
        )
        log.warning(caveats[-1])
    if review.unscored_labels:
        coverage, sentence = _coverage(review, training_rows)
        results |= coverage
        notes["eval_unscored_labels"] = f"no row has {listing(review.unscored_labels, 5)}"
        caveats.append(sentence)
    return Scores(data, outputs, results | measures, notes, review, groups, is_seen, caveats=tuple(caveats))


def score_training_rows(task: Supervised, outputs: Any, data: Prepared) -> Scores:
    """Reviews rows that the model is known to have seen. All of them count, and they give no results to report."""
    groups = held_out.group_numbers(data.records, TableOptions())
    return Scores(data, outputs, {}, {}, task.review(outputs, data), groups, np.zeros(len(groups), bool))


def with_parent(scores: Scores, comparison: Comparison | None) -> Scores:
    if not comparison:
        return scores
    name = _named("start_", comparison.theirs.metric)
    results = scores.results | {name: comparison.theirs.value}
    return scores._replace(
        results=results, notes=scores.notes | {name: comparison.baseline.title}, with_parent=comparison
    )


def compared(scores: Scores, baseline: Baseline, theirs: Tally, their_marks: Marks | None = None) -> Scores:
    """Returns the scores with the baseline's beside them, on the rows that neither has seen."""
    assert scores.review is not None
    is_seen = scores.is_seen
    if baseline.model:
        is_seen = is_seen | baseline.model.lineage.has_seen(scores.data.records)
    rows = unseen_rows(is_seen)
    ours = scores.review.tally.select(rows)
    theirs = theirs.select(rows)
    low, high = gain_interval(ours, theirs, scores.groups[rows])
    name = _named("baseline_", ours.metric)
    results = scores.results | {name: theirs.value, "gain_low": low, "gain_high": high}
    part = f", on the {counted(len(rows), 'row')} that neither has seen" if len(rows) < len(is_seen) else ""
    if is_seen.all():
        part = ", on rows that it or the model has learned from"
    notes = scores.notes | {name: baseline.title + part}
    changes: Sequence[by_label.LabelChange] = ()
    if their_marks and scores.review.marks and baseline.model:
        labels = registry.stored_settings(baseline.model)["labels"]
        kinds = [entities.parse(label)[1] for label in labels]  # which a tagger's marks have
        changes = by_label.changes(scores.review.marks(), their_marks, [*labels, *kinds], rows.tolist())
    is_fair = not is_seen.all()
    caveats = scores.caveats
    # A starting model's past is the model's own too, and has been spoken of.
    if (
        baseline.model
        and not baseline.model.lineage.lists_all_seen
        and (baseline.is_binding or "eval_seen_rows_unknown" not in results)
    ):
        is_fair = is_fair and not scores.data.records.held_out  # rows of a training file may well have been its own
        caveats += ("It is unknown which rows the baseline has learned from. Compare on an `eval_file=` of new rows.",)
    comparison = Comparison(baseline, ours, theirs, low, high, scores.groups[rows], is_fair, changes)
    return scores._replace(results=results, notes=notes, comparison=comparison, caveats=caveats)
