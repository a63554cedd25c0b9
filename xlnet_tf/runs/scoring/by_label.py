"""A model's score label by label, since a mean hides a label that has collapsed."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.tasks.review import ClassScore, Mark, Marks

_LEAST_RIGHT = 5  # rows that a baseline had right, for a model that never gives their label to have lost it


class LabelChange(NamedTuple):
    """How one label fares under a model and under the baseline that it is to replace."""

    label: str
    rows: int  # that have it, among those that the two are compared on
    right_before: int
    right_now: int
    is_new: bool  # the baseline does not know it
    has_fallen: bool  # by more than chance would explain
    was_known_well: bool  # the baseline has enough rows of it right, among all the rows, to expect it of the model
    is_given: bool  # the model gives it to any row at all

    @property
    def is_lost(self) -> bool:
        return self.was_known_well and not self.is_given


class Confusion(NamedTuple):
    label: str
    taken_for: str
    rows: int


def _keyed(marks: Sequence[set[Mark]], rows: Iterable[int]) -> set[tuple]:
    """Returns each mark of these rows as its label's key, its row and its place. Two models may spell a label apart."""
    return {(label_key(label), row, *place) for row in rows for label, *place in marks[row]}


def _count(keyed: set[tuple]) -> collections.Counter[str]:
    return collections.Counter(key for key, *_ in keyed)


def _has_fallen(lost: int, gained: int) -> bool:
    """The sign test, on the rows that only one of the two models has right."""
    from scipy.stats import binom  # slow to import

    return lost > gained and bool(binom.cdf(gained, lost + gained, 0.5) < 0.05)


def changes(ours: Marks, theirs: Marks, their_labels: Sequence[str], rows: Sequence[int]) -> list[LabelChange]:
    """Compares two models on each label that some row has. `rows` are the numbers of those to count."""
    every_row = range(len(ours.wanted))
    wanted = _keyed(ours.wanted, rows)
    right_now = wanted & _keyed(ours.given, rows)
    right_before = wanted & _keyed(theirs.given, rows)
    totals, now, before, lost, gained = map(
        _count, (wanted, right_now, right_before, right_before - right_now, right_now - right_before)
    )
    ever_right_before = _count(_keyed(ours.wanted, every_row) & _keyed(theirs.given, every_row))
    ever_given = _count(_keyed(ours.given, every_row))
    known = set(map(label_key, their_labels))

    compared = []
    for label in sorted({label for marks in ours.wanted for label, *_ in marks}):
        key = label_key(label)
        change = LabelChange(
            label,
            rows=totals[key],
            right_before=before[key],
            right_now=now[key],
            is_new=key not in known,
            has_fallen=_has_fallen(lost[key], gained[key]),
            was_known_well=ever_right_before[key] >= _LEAST_RIGHT,
            is_given=key in ever_given,
        )
        compared.append(change)
    return compared


def notable(compared: Sequence[LabelChange]) -> list[LabelChange]:
    """Returns the labels that were lost or clearly fell, the largest fall first, and then the new ones."""
    fallen = [change for change in compared if change.is_lost or change.has_fallen]
    fallen.sort(key=lambda change: change.right_now - change.right_before)
    return fallen + [change for change in compared if change.is_new]


def worst_first(classes: Sequence[ClassScore]) -> list[ClassScore]:
    """Labels that no row has come last, since their F1 of 0 says nothing."""
    return sorted(classes, key=lambda score: (not score.support, score.f1, -score.support))


def confusions(marks: Marks) -> list[Confusion]:
    """Returns the pairs of labels that the model mixes up, the commonest first."""
    pairs = collections.Counter[tuple[str, str]]()
    for wanted, given in zip(marks.wanted, marks.given, strict=True):
        for label, *place in wanted - given:
            pairs.update((label, other) for other, *other_place in given - wanted if other_place == place)
    ordered = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))
    return [Confusion(label, other, count) for (label, other), count in ordered]
