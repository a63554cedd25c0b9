"""What a run's scores come to, in a sentence, and what to try."""

from typing import NamedTuple

import numpy as np

from xlnet_tf.config.choices import Choices
from xlnet_tf.errors import counted, listing
from xlnet_tf.runs.defaults import follows_2019
from xlnet_tf.runs.scoring import by_label
from xlnet_tf.runs.scoring.scores import Comparison, Scores, unseen_rows
from xlnet_tf.tasks import measures
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.tally import Tally, interval
from xlnet_tf.weights.judgement import Judgement

_FEW_ROWS = 200
_RARE_CLASS_ADVICE = 'It does rank the rare rows first: try `class_weights="balanced"`.'
_LEAST_SHARE_OF_THE_WAY = 0.25  # from the score of a constant answer to full marks, for a model to be praised
_FAIR_SCORE = 0.7  # as a share of full marks
_TOO_FEW_ROWS = 30  # for a poor score to be blamed on the labels


class Verdict(NamedTuple):
    text: str
    is_bad: bool


def is_useless(scores: Scores) -> bool:
    """Whether the model gives the rows one answer, or does no better than that would."""
    if scores.review is None:
        return False
    rows = unseen_rows(scores.is_seen)
    sameness = scores.review.sameness(rows)
    tally = scores.review.tally.select(rows)
    return not sameness.ranks_a_rare_class and (bool(sameness.flaw) or tally.value <= tally.chance)


def _finds_no_signal(comparison: Comparison | None) -> bool:
    """Whether a linear baseline cannot be told from a constant either."""
    if not (comparison and comparison.baseline.rows) or len(comparison.theirs.rows) < _TOO_FEW_ROWS:
        return False
    return interval(comparison.theirs, comparison.groups)[0] <= comparison.theirs.chance


def _schedule_causes(settings: Choices) -> list[str]:
    rate = settings["learning_rate"]
    steps = settings["train_steps"]
    if follows_2019(settings):
        return [
            f"{counted(steps, 'step')} at rate {rate:g} may not suit this model: with `task_name=` or "
            "`model_config_path=`, the data does not choose them."
        ]
    causes = []
    usual_rate = settings.usual["learning_rate"]
    if not usual_rate / 4 <= rate <= usual_rate * 2.5:
        how = "high" if rate > usual_rate else "low"
        causes.append(f"The rate may be too {how}: without `learning_rate=` it is {usual_rate:g}, not {rate:g}.")
    if steps * 2 <= (usual_steps := settings.usual["train_steps"]):
        causes.append(
            f"{counted(steps, 'step')} may be too few: without `train_steps=` or `epochs=` there are {usual_steps:,}."
        )
    return causes


def _causes(settings: Choices | None, lacks_signal: bool) -> list[str]:
    """Returns the likely causes of a poor score. `settings` are those of the run, if it trained."""
    causes = _schedule_causes(settings) if settings else []
    if causes and settings and settings["model_dir"]:  # or the run would be resumed, with what it began with
        causes.append("Train again with `overwrite=True`, or in a new `model_dir=`.")
    if lacks_signal:
        causes.append(
            "A linear baseline finds no signal in the labels either: check them, and the columns that were read."
        )
    if settings and settings["model_size"]:
        causes.append("Random weights need far more rows than a pretrained `init_checkpoint=` does.")
    return causes


def _figure(score: float) -> str:
    """A score of 1.0 must not look like a count."""
    return str(float(f"{score:.4g}"))


def _scored(tally: Tally) -> str:
    return f"{measures.in_words(tally.metric)} {_figure(tally.value)}"


def _of_useless(scores: Scores, settings: Choices | None, rows_in_words: str) -> str:
    assert scores.review is not None
    rows = unseen_rows(scores.is_seen)
    tally = scores.review.tally.select(rows)
    sameness = scores.review.sameness(rows)
    flaw = sameness.flaw or f"does no better than a constant answer ({_scored(tally)}, against {_figure(tally.chance)})"
    causes = _causes(settings, _finds_no_signal(scores.comparison))
    if sameness.ranks_a_rare_class:
        causes.insert(0, _RARE_CLASS_ADVICE)
    if len(rows) < _TOO_FEW_ROWS:
        causes.insert(0, "So few rows say little: label more, or give more as `eval_file=`.")
    advice = " ".join(causes) or "docs/troubleshooting.md lists the causes."
    return f"Verdict: on {rows_in_words}, the model {flaw}. {advice}"


def of_training_rows(scores: Scores, settings: Choices, evaluation: Scores | None) -> Verdict:
    """For a model that has not even learned these. `evaluation` is one that could not tell, if there was any."""
    text = _of_useless(scores, settings, f"{len(scores.data.records):,} of its training rows")
    return Verdict(" ".join([text, *(evaluation.caveats if evaluation else ())]), is_bad=True)


class _Contest(NamedTuple):
    """The model against a baseline or a constant answer."""

    rival: str
    ours: Tally
    theirs: float
    low: float  # the interval of the gain
    high: float


def _contest(scores: Scores, tally: Tally, groups: np.ndarray) -> _Contest:
    comparison = scores.comparison
    # To beat a linear model that is below a constant would mean nothing.
    if comparison and not (comparison.baseline.rows and comparison.theirs.value < comparison.theirs.chance):
        title = comparison.baseline.title
        return _Contest(title, comparison.ours, comparison.theirs.value, comparison.low, comparison.high)
    low, high = interval(tally, groups)
    return _Contest("a constant answer", tally, tally.chance, low - tally.chance, high - tally.chance)


def _outcome(low: float, high: float) -> str:
    return "better than" if low > 0 else "worse than" if high < 0 else "not distinguishable from"


def _advice_for_a_task(settings: Choices | None) -> str:
    if settings and settings["task_type"] == "question_answering" and not settings["question_first"]:
        return (
            "A reader takes tens of thousands of questions to train. With fewer, start from a trained one, such as "
            '`init_checkpoint="distilbert/distilbert-base-cased-distilled-squad"`.'
        )
    return "More labelled rows help most. The report's mistakes show which kinds are lacking."


def _about_the_parent(comparison: Comparison | None) -> list[str]:
    if not (comparison and comparison.is_fair):
        return []
    figures = f"{_figure(comparison.ours.value)} against {_figure(comparison.theirs.value)}"
    return [f"It is {_outcome(comparison.low, comparison.high)} {comparison.baseline.title} ({figures})."]


def _of_contest(scores: Scores, review: Review, settings: Choices | None) -> Verdict:
    rows = unseen_rows(scores.is_seen)
    tally = review.tally.select(rows)
    rival, ours, theirs, low, high = _contest(scores, tally, scores.groups[rows])
    noun = "row" if "eval_seen_rows_unknown" in scores.results else "unseen row"
    figures = (
        f"{_scored(ours)} against {_figure(theirs)} on {counted(len(ours.rows), noun)}, "
        f"a gain of between {low:+.3f} and {high:+.3f}"
    )
    is_poor = low > 0 and tally.value - tally.chance < _LEAST_SHARE_OF_THE_WAY * (tally.full_marks - tally.chance)
    outcome = "a poor model, though above" if is_poor else _outcome(low, high)
    advice = []
    if flaw := review.sameness(rows).flaw:
        advice.append(f"It {flaw}. {_RARE_CLASS_ADVICE}")
    if low <= 0 or is_poor:
        is_near_chance = interval(tally, scores.groups[rows])[0] <= tally.chance
        advice += _causes(settings, is_near_chance and _finds_no_signal(scores.comparison))
        if low <= 0 <= high and len(ours.rows) < _FEW_ROWS:
            advice.append("More evaluation rows would tell them apart.")
        advice = advice or [_advice_for_a_task(settings)]
    elif not scores.comparison and tally.value < _FAIR_SCORE * tally.full_marks:  # a constant is easy to beat
        advice.append(_advice_for_a_task(settings))
    return Verdict(" ".join([f"Verdict: {outcome} {rival} ({figures}).", *advice]), is_bad=high < 0 or is_poor)


def _about_labels(changes: list[by_label.LabelChange]) -> list[str]:
    """Returns a sentence for each way in which single labels differ from the baseline's."""
    by_kind: dict[str, list[str]] = {"It never gives": [], "Clearly fell": [], "New": []}
    for change in changes:
        counts = f"{change.right_now:,} of {change.rows:,} right"
        if change.is_new:
            by_kind["New"].append(f"{change.label} ({counts})")
        else:
            kind = "It never gives" if change.is_lost else "Clearly fell"
            by_kind[kind].append(f"{change.label} ({counts}, from {change.right_before:,})")
    return [f"{kind}: {listing(labels, 3, 120)}." for kind, labels in by_kind.items() if labels]


def of_scores(scores: Scores, settings: Choices | None) -> Verdict:
    """`settings` are those of the run, if it trained."""
    review = scores.review
    assert review is not None
    rows = unseen_rows(scores.is_seen)
    tally = review.tally.select(rows)
    rows_in_words = f"the {counted(len(rows), 'evaluation row')}"
    if tally.value == tally.chance == tally.full_marks:
        verdict = Verdict(
            f"Verdict: none, since one constant answer is right on {rows_in_words}. Give it others.", True
        )
    elif is_useless(scores):
        verdict = Verdict(_of_useless(scores, settings, rows_in_words), is_bad=True)
    elif scores.is_seen.all():
        verdict = Verdict("Verdict: none, since the model has learned from every evaluation row. Give it others.", True)
    else:
        verdict = _of_contest(scores, review, settings)
    changes = by_label.notable(scores.comparison.label_changes) if scores.comparison else []
    parent = scores.with_parent
    text = " ".join([verdict.text, *_about_the_parent(parent), *_about_labels(changes), *scores.caveats])
    has_fallen = bool(parent and parent.is_fair and parent.high < 0)
    return Verdict(text, is_bad=verdict.is_bad or has_fallen or any(change.is_lost for change in changes))


def with_refusals(verdict: Verdict, judgement: Judgement) -> Verdict:
    """A good verdict does not hide a refusal that these rows could not lift."""
    if verdict.is_bad or not judgement.refusals:
        return verdict
    reasons = "; and ".join(judgement.reasons())
    return Verdict(
        f"{verdict.text} It still cannot be exported, since in an earlier evaluation {reasons}.", is_bad=True
    )
