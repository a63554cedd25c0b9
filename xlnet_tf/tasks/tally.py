"""A task's main metric, row by row, so that it can be had for any part of the rows, and with an interval.

The intervals are from the Bayesian bootstrap (Rubin 1981). For an accuracy, that is Jeffreys' interval.
"""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

ConstantScore = Callable[[np.ndarray], float]  # what the best constant answer scores on the rows with these numbers
_DRAWS = 4000
_MOST_GROUPS = 1000  # more are merged at random, which leaves the spread of their sum as it is


@dataclass(frozen=True)
class Tally(abc.ABC):
    """A metric that is a function of sums over the rows."""

    metric: str
    rows: np.ndarray  # [rows, 2]
    constant_score: ConstantScore | None = None
    numbers: np.ndarray | None = None  # of these rows among all that were scored, if they are only a part
    full_marks: float = 1.0

    @abc.abstractmethod
    def terms(self) -> np.ndarray:
        """What each row adds to the sums."""

    @abc.abstractmethod
    def measure(self, sums: np.ndarray) -> np.ndarray: ...

    def extremes(self) -> np.ndarray:
        """The terms of two made-up rows, a best and a worst. They keep a perfect score on few rows uncertain."""
        return np.zeros((2, self.terms().shape[1]))

    def select(self, rows: np.ndarray) -> "Tally":
        return dataclasses.replace(self, rows=self.rows[rows], numbers=self._numbers()[rows])

    def _numbers(self) -> np.ndarray:
        return np.arange(len(self.rows)) if self.numbers is None else self.numbers

    @property
    def chance(self) -> float:
        """What the best constant answer scores on these very rows."""
        return float(self.constant_score(self._numbers())) if self.constant_score else 0.0

    @property
    def value(self) -> float:
        return float(self.measure(self.terms().sum(axis=0)))


@dataclass(frozen=True)
class Share(Tally):
    """Each row has its points, and the most that it could have had. Accuracy and F1 are both of this kind."""

    def terms(self) -> np.ndarray:
        return self.rows.astype(float)

    def measure(self, sums: np.ndarray) -> np.ndarray:
        return self.full_marks * sums[..., 0] / np.maximum(sums[..., 1], 1e-12)

    def extremes(self) -> np.ndarray:
        possible = self.rows[:, 1]
        usual = possible[possible > 0].mean() if possible.any() else 1
        return np.array([[usual, usual], [0, usual]])


@dataclass(frozen=True)
class Correlation(Tally):
    """Each row has the prediction and the truth."""

    by_rank: bool = False

    def terms(self) -> np.ndarray:
        from scipy.stats import rankdata  # slow to import

        pairs = rankdata(self.rows, axis=0) if self.by_rank else self.rows.astype(float)
        x, y = ((pairs - pairs.mean(axis=0)) * (np.ptp(pairs, axis=0) > 0)).T
        return np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], axis=1)

    def measure(self, sums: np.ndarray) -> np.ndarray:
        _, x, y, xx, yy, xy = np.moveaxis(sums / sums[..., :1], -1, 0)
        spreads = np.sqrt(np.maximum((xx - x * x) * (yy - y * y), 0))
        return np.clip((xy - x * y) / np.where(spreads > 0, spreads, np.inf), -1, 1)


def mean_of(metric: str, scores: np.ndarray, constant_score: ConstantScore | None = None) -> Share:
    """Tallies a score from 0 to 1 for each row."""
    return Share(metric, np.stack([scores, np.ones(len(scores))], axis=1), constant_score)


def f1_of(
    metric: str, right: np.ndarray, predicted: np.ndarray, true: np.ndarray, constant_score: ConstantScore | None = None
) -> Share:
    """Tallies F1 from each row's counts of labels or entities."""
    return Share(metric, np.stack([2 * right, predicted + true], axis=1), constant_score)


def _draws(tally: Tally, groups: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """The metric under random weights for the groups of rows. The same groups always get the same weights."""
    rng = np.random.default_rng(0)
    _, group = np.unique(groups, return_inverse=True)
    merged = (rng.permutation(group.max() + 1) % _MOST_GROUPS)[group]
    sums = np.stack([np.bincount(merged, column) for column in tally.terms().T], axis=1)
    weights = rng.standard_exponential((_DRAWS, len(sums)))
    return tally.measure(weights @ sums + rng.gamma(0.5, size=(_DRAWS, 2)) @ extremes)


def _middle(draws: np.ndarray, value: float) -> tuple[float, float]:
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(min(low, value)), float(max(high, value))


def interval(tally: Tally, groups: np.ndarray) -> tuple[float, float]:
    """The 95% interval. Rows with the same number in `groups` are not taken to be independent."""
    return _middle(_draws(tally, groups, tally.extremes()), tally.value)


def gain_interval(tally: Tally, other: Tally, groups: np.ndarray) -> tuple[float, float]:
    """That of the difference between two tallies of the same rows."""
    gains = _draws(tally, groups, tally.extremes()) - _draws(other, groups, other.extremes()[::-1])
    return _middle(gains, tally.value - other.value)
