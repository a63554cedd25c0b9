"""The checks that a model must pass to be exported, and when some rows are enough to tell.

A check gives a `Finding`, or none if it cannot tell. `Judgement.after` turns findings into refusals, and lifts them.
"""

import collections
import dataclasses

import numpy as np

from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.runs.scoring.scores import Scores
from xlnet_tf.tasks.labelling.base import Labelling
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.weights.judgement import Check, Finding

_ENOUGH_ROWS = 20  # that the model has not seen. A good model can fail a few hard ones
_ENOUGH_TELLING_ROWS = 5  # among them, that need another answer than the commonest
_TRAINING_ROWS = 128
_UNUSUAL_TRAINING_ROWS = 16


def _of_sameness(scores: Scores) -> Finding | None:
    rows = np.flatnonzero(~scores.is_seen)
    if scores.review is None or len(rows) < _ENOUGH_ROWS:
        return None
    sameness = scores.review.sameness(rows)
    passed = not sameness.description or sameness.ranks_a_rare_class
    if not passed and sameness.telling_rows < _ENOUGH_TELLING_ROWS:
        return None
    return Finding(Check.LEARNED_NOTHING, passed, len(rows))


def _of_comparison(scores: Scores, is_first: bool) -> Finding | None:
    comparison = scores.comparison
    # A baseline that has learned all of these rows would win unfairly.
    if not (comparison and comparison.baseline.model and comparison.baseline.is_binding and comparison.is_fair):
        return None
    rows = len(comparison.ours.rows)
    if rows < _ENOUGH_ROWS and not is_first:
        return None
    baseline = comparison.baseline.model.checksum()
    return Finding(Check.BELOW_BASELINE, comparison.high >= 0, rows, baseline, is_clear=comparison.low > 0)


def _of_labels(scores: Scores) -> list[Finding]:
    """A model must give each label that its baseline had right on enough rows."""
    changes = scores.comparison.label_changes if scores.comparison else ()
    return [Finding(Check.LOST_A_LABEL, x.is_given, x.rows, x.label) for x in changes if x.was_known_well]


def of_evaluation(scores: Scores, is_first: bool = False) -> list[Finding]:
    """`is_first` marks the evaluation of the run that trained the model, which has no other rows to compare on."""
    findings = [_of_sameness(scores), _of_comparison(scores, is_first)]
    return [finding for finding in findings if finding] + _of_labels(scores)


def of_training_rows(scores: Scores) -> list[Finding]:
    """A model can fail on its training rows, but not pass, since it may have learned them by heart."""
    rows = np.arange(len(scores.data.records))
    has_failed = scores.review and scores.review.sameness(rows).flaw
    return [Finding(Check.LEARNED_NOTHING, False, len(rows))] if has_failed else []


def training_sample(task: Supervised, data: Prepared) -> tuple[Prepared, Records]:
    """Returns some random training rows, prepared as for evaluation, and the other rows.

    The sample has rows with other labels than the commonest, however rare they are. Only those show a constant model.
    """
    kinds = []
    for labels in data.records.labels or ():
        kinds.append(frozenset(label_key(str(x)) for x in (labels if isinstance(labels, list) else [labels])))
    order = np.random.default_rng(0).permutation(len(data.records)).tolist()
    chosen = set(order[:_TRAINING_ROWS])
    if kinds:
        [(commonest, _)] = collections.Counter(kinds).most_common(1)
        chosen.update([row for row in order if kinds[row] != commonest][:_UNUSUAL_TRAINING_ROWS])
    others, sample = data.records.split(sorted(chosen))
    sample = dataclasses.replace(sample, held_out=False)
    if isinstance(task, Labelling):  # which has one example for each row, the same as in evaluation
        return Prepared(sample, data.examples.select(sorted(chosen))), others
    return task.prepare(sample), others
