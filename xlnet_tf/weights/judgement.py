"""Whether a model may be served. The judgement is stored with the weights, and the exporter's gate reads it."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass


class Check(enum.StrEnum):
    LEARNED_NOTHING = "learned_nothing"
    BELOW_BASELINE = "below_baseline"


@dataclass(frozen=True)
class Refusal:
    """A check that the model has failed, and has not passed since."""

    check: Check
    rows: int = 0  # that it failed on
    baseline: str = ""  # the checksum of the weights that it lost to. Model folder 1 did not say

    @property
    def reason(self) -> str:
        if self.check == Check.LEARNED_NOTHING:
            return "it gave every row the same answer or none, so it has learned nothing"
        rows = f" on {self.rows:,} rows" if self.rows else ""
        return f"it scored clearly below its `baseline=`{rows}"


@dataclass(frozen=True)
class Finding:
    """What one check found. A check that cannot tell has no finding."""

    check: Check
    passed: bool
    rows: int
    baseline: str = ""
    is_clear: bool = True  # false where the model passed only because the rows could not tell it from its baseline

    def is_about(self, refusal: Refusal) -> bool:
        return self.check == refusal.check and refusal.baseline in ("", self.baseline)

    def lifts(self, refusal: Refusal) -> bool:
        """Fewer rows give a wider interval, so an unclear pass counts only on as many rows as the failure had."""
        return self.passed and self.is_about(refusal) and (self.is_clear or self.rows >= refusal.rows)


@dataclass(frozen=True)
class Judgement:
    """New weights start with no refusal. From then on, only `after` changes it."""

    refusals: tuple[Refusal, ...] = ()

    def after(self, findings: Iterable[Finding]) -> "Judgement":
        """Returns the judgement with a refusal for each failure, and without those that a pass has lifted."""
        refusals = list(self.refusals)
        for finding in findings:
            refusals = [refusal for refusal in refusals if not finding.lifts(refusal)]
            if not finding.passed and not any(map(finding.is_about, refusals)):
                refusals.append(Refusal(finding.check, finding.rows, finding.baseline))
        return Judgement(tuple(refusals))
