"""What a run's scores come to, in a sentence, and what to try."""

from typing import NamedTuple

from xlnet_tf.config.choices import Choices
from xlnet_tf.errors import counted
from xlnet_tf.runs.defaults import follows_2019
from xlnet_tf.runs.scoring.scores import Comparison, Scores, unseen_rows
from xlnet_tf.serving import gate
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.tally import Tally, interval

_FEW_ROWS = 200
_TOO_FEW_ROWS = 30  # for a poor score to be blamed on the labels


class Verdict(NamedTuple):
    text: str
    is_bad: bool
    learned_nothing: bool = False  # whether it gives every row one answer, or none


def is_useless(review: Review, tally: Tally) -> bool:
    return not review.ranks_a_rare_class and (bool(review.flaw) or tally.value <= tally.chance)


def _finds_no_signal(comparison: Comparison | None) -> bool:
    """Whether TF-IDF cannot be told from a constant either."""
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
    """`settings` are those of the run, if it trained."""
    causes = _schedule_causes(settings) if settings else []
    if causes and settings and settings["model_dir"]:  # or the run would be resumed, with what it began with
        causes.append("Train again with `overwrite=True`, or in a new `model_dir=`.")
    if lacks_signal:
        causes.append("TF-IDF finds no signal in the labels either: check them, and the columns that were read.")
    if settings and settings["model_size"]:
        causes.append("Random weights need far more rows than a pretrained `init_checkpoint=` does.")
    return causes


def _scored(tally: Tally) -> str:
    return f"{tally.metric} {tally.value:.4g}"


def of_useless(scores: Scores, tally: Tally, settings: Choices | None, rows: str) -> Verdict:
    assert scores.review is not None
    flaw = scores.review.flaw or f"does no better than a constant answer ({_scored(tally)}, against {tally.chance:.4g})"
    causes = _causes(settings, _finds_no_signal(scores.comparison))
    if len(tally.rows) < _TOO_FEW_ROWS:
        causes.insert(0, "So few rows say little: label more, or give more as `eval_file=`.")
    advice = " ".join(causes) or "docs/troubleshooting.md lists the causes."
    text = f"Verdict: on {rows}, the model {flaw}. {advice}"
    return Verdict(text, is_bad=True, learned_nothing=gate.LEARNED_NOTHING in scores.results)


def of_scores(scores: Scores, settings: Choices | None) -> Verdict:
    review = scores.review
    assert review is not None
    rows = unseen_rows(scores.is_seen)
    tally = review.tally.select(rows)
    if is_useless(review, tally):
        return of_useless(scores, tally, settings, f"the {counted(len(rows), 'evaluation row')}")
    if scores.is_seen.all():
        return Verdict("Verdict: none, since the model has learned from every evaluation row. Give it others.", True)

    comparison = scores.comparison
    # To beat a TF-IDF that is below a constant would mean nothing.
    if comparison and not (comparison.baseline.rows and comparison.theirs.value < comparison.theirs.chance):
        tally = comparison.ours
        title = comparison.baseline.title
        other = comparison.theirs.value
        low = comparison.low
        high = comparison.high
    else:
        title = "a constant answer"
        other = tally.chance
        low, high = (bound - other for bound in interval(tally, scores.groups[rows]))
    figures = (
        f"{_scored(tally)} against {other:.4g} on {counted(len(tally.rows), 'unseen row')}, "
        f"a gain of between {low:+.3f} and {high:+.3f}"
    )
    outcome = "better than" if low > 0 else "worse than" if high < 0 else "not distinguishable from"
    advice = []
    if review.flaw:
        advice.append(f'It {review.flaw}, but ranks the rare rows first: try `class_weights="balanced"`.')
    if low <= 0:
        is_near_chance = interval(review.tally.select(rows), scores.groups[rows])[0] <= tally.chance
        advice += _causes(settings, is_near_chance and _finds_no_signal(comparison))
        if high >= 0 and len(tally.rows) < _FEW_ROWS:
            advice.append("More evaluation rows would tell them apart.")
        advice = advice or ["Try more labelled rows or a larger `init_checkpoint=`, and read the report's mistakes."]
    return Verdict(" ".join([f"Verdict: {outcome} {title} ({figures}).", *advice]), is_bad=high < 0)
