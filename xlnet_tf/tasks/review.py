"""An evaluation in detail, for the table of classes and the report."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf.tasks.tally import Tally, mean_of


class ClassScore(NamedTuple):
    label: str
    precision: float
    recall: float
    f1: float
    support: int


class Sameness(NamedTuple):
    """Whether a model gives some rows all one answer, or none, as a model that has learned nothing does."""

    description: str = ""  # as in "answers no question". It is empty where the answers vary
    telling_rows: int = 0  # those that such a model must get wrong. With none, a good model would answer alike
    ranks_a_rare_class: bool = False  # which makes a model useful, however seldom it chooses that class

    @property
    def flaw(self) -> str:
        return self.description if self.telling_rows else ""


FindSameness = Callable[[np.ndarray], Sameness]  # from the numbers of some rows


def one_answer(answers: Sequence[Hashable], truth: Sequence[Hashable], describe: Callable[[Any], str]) -> FindSameness:
    """Finds a model that gives every row the same answer, and describes it by that answer."""

    def find(rows: np.ndarray) -> Sameness:
        if len({answers[n] for n in rows}) > 1:
            return Sameness()
        commonest = max(collections.Counter(truth[n] for n in rows).values())
        return Sameness(describe(answers[rows[0]]), len(rows) - commonest)

    return find


def without_answers(is_answered: np.ndarray, has_answer: np.ndarray, description: str) -> FindSameness:
    """Finds a model that leaves every row without an answer."""

    def find(rows: np.ndarray) -> Sameness:
        return Sameness() if is_answered[rows].any() else Sameness(description, int(has_answer[rows].sum()))

    return find


Mark = tuple[Any, ...]  # a label; followed, for an entity, by where it starts and ends


class Marks(NamedTuple):
    """For each row, the labels that it has and those that the model gives it."""

    wanted: list[set[Mark]]
    given: list[set[Mark]]


class Review(NamedTuple):
    tally: Tally
    truth: list[str]  # spelled as `Predictions.shown` is
    error: np.ndarray  # 0 where the model is right; otherwise its confidence, or how far off it is
    classes: tuple[ClassScore, ...] = ()
    confusion: np.ndarray | None = None  # [true, predicted], in the order of `classes`
    is_distance: bool = False  # whether `error` is how far off it is
    sameness: FindSameness = lambda _: Sameness()
    marks: Callable[[], Marks] | None = None  # of a task whose labels mean the same in every row
    unscored_labels: tuple[str, ...] = ()  # those of the model's that no row has, of which the score says nothing
    predicted: list[str] | None = None  # where that is not `Predictions.shown`
    reliability: np.ndarray | None = None  # [bins, 2]: the mean probability, and how often it came true
    coverage: np.ndarray | None = None  # [thresholds, 2]: the share of rows above each, and their precision

    def mistakes(self) -> np.ndarray:
        """Their rows, the most confident or the largest first."""
        order = np.argsort(-self.error, kind="stable")
        return order[self.error[order] > 0]


def _measure(count: int, truth: np.ndarray, predicted: np.ndarray, average: str | None) -> Any:
    """From a class id for each row, or a column of booleans for each label."""
    from sklearn import metrics  # slow to import

    if truth.ndim == 2 and count == 1:  # scikit-learn would take a single column for class ids
        truth, predicted = np.pad(truth, [(0, 0), (0, 1)]), np.pad(predicted, [(0, 0), (0, 1)])
    return metrics.precision_recall_fscore_support(
        truth, predicted, labels=np.arange(count), average=average, zero_division=0
    )


def class_scores(names: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> tuple[ClassScore, ...]:
    if not names:
        return ()
    precision, recall, f1, support = _measure(len(names), truth, predicted, None)
    return tuple(map(ClassScore, names, precision.tolist(), recall.tolist(), f1.tolist(), map(int, support)))


def average_score(count: int, truth: np.ndarray, predicted: np.ndarray, average: str) -> ClassScore:
    precision, recall, f1, _ = _measure(count, truth, predicted, average) if count else (0, 0, 0, 0)
    return ClassScore(average, float(precision), float(recall), float(f1), len(truth))


def without_rows(classes: Sequence[ClassScore]) -> tuple[str, ...]:
    return tuple(score.label for score in classes if not score.support)


def accuracy(truth: np.ndarray, chosen: np.ndarray) -> Tally:
    return mean_of("eval_accuracy", truth == chosen, lambda rows: np.bincount(truth[rows]).max() / len(rows))


def review_choices(names: tuple[str, ...], truth: np.ndarray, chosen: np.ndarray, confidence: np.ndarray) -> Review:
    confusion = None
    if len(names) <= 50:
        confusion = np.bincount(truth * len(names) + chosen, minlength=len(names) ** 2).reshape(len(names), -1)
    return Review(
        accuracy(truth, chosen),
        [names[n] for n in truth],
        np.where(truth != chosen, confidence, 0),
        class_scores(names, truth, chosen),
        confusion,
        sameness=one_answer(chosen.tolist(), truth.tolist(), lambda n: f"predicts a single class, {names[n]!r}"),
    )
