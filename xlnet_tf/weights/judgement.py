"""Whether a model may be served. The judgement is stored with the weights, and the exporter's gate reads it."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

_MOST_REASONS = 4  # in one message


class Check(enum.StrEnum):
    LEARNED_NOTHING = "learned_nothing"
    BELOW_BASELINE = "below_baseline"
    LOST_A_LABEL = "lost_a_label"


@dataclass(frozen=True)
class Refusal:
    """A check that the model has failed, and has not passed since."""

    check: Check
    rows: int = 0  # that it failed on, if that is known
    subject: str = ""  # the label that it lost; or the checksum of the baseline that it lost to, where that is known

    @property
    def reason(self) -> str:
        if self.check == Check.LEARNED_NOTHING:
            return "it gave every row the same answer or none, so it has learned nothing"
        if self.check == Check.LOST_A_LABEL:
            return f"it never gave the label {self.subject!r}, which its `baseline=` had right"
        rows = f" on {self.rows:,} rows" if self.rows else ""
        return f"it scored clearly below its `baseline=`{rows}"


@dataclass(frozen=True)
class Finding:
    """What one check found. A check that cannot tell has no finding."""

    check: Check
    passed: bool
    rows: int
    subject: str = ""
    is_clear: bool = True  # false where the model passed only because the rows could not tell it from its baseline

    def is_about(self, refusal: Refusal) -> bool:
        return self.check == refusal.check and refusal.subject in ("", self.subject)

    def lifts(self, refusal: Refusal) -> bool:
        """Fewer rows give a wider interval, so an unclear pass counts only on as many rows as the failure had."""
        return self.passed and self.is_about(refusal) and (self.is_clear or 0 < refusal.rows <= self.rows)


@dataclass(frozen=True)
class Judgement:
    """New weights start with no refusal. From then on, only `after` changes it."""

    refusals: tuple[Refusal, ...] = ()

    def reasons(self) -> list[str]:
        reasons = [refusal.reason for refusal in self.refusals]
        more = len(reasons) - _MOST_REASONS
        return [*reasons[:_MOST_REASONS], f"it failed {more:,} more checks"] if more > 1 else reasons

    def after(self, findings: Iterable[Finding]) -> "Judgement":
        """Returns the judgement with a refusal for each failure, and without those that a pass has lifted."""
        refusals = list(self.refusals)
        for finding in findings:
            refusals = [refusal for refusal in refusals if not finding.lifts(refusal)]
            if not finding.passed and not any(map(finding.is_about, refusals)):
                refusals.append(Refusal(finding.check, finding.rows, finding.subject))
        return Judgement(tuple(refusals))
