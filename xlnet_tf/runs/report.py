"""An evaluation in detail: a table for each class, warnings, and a page with no scripts and nothing to fetch."""

import logging
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf import files, templating
from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import number, printable
from xlnet_tf.errors import counted
from xlnet_tf.runs.job import Job
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.weights.model_dir import REPORT

log = logging.getLogger(__name__)

_CLASS_HEADER = ("Label", "Precision", "Recall", "F1", "Support")
_ADVICE = "Train for longer, try another `learning_rate=`, or start from a pretrained model."
_MOST_CLASSES, _MOST_MISTAKES = 50, 25


class Chart(NamedTuple):
    """In the coordinates of the template's SVG."""

    title: str
    points: list[tuple[float, float]]
    ticks: list[tuple[int, int, str]]


def _curve(title: str, lines: list[dict[str, Any]], key: str) -> Chart | None:
    points = [(line["step"], line[key]) for line in lines if key in line]
    if not points:
        return None
    steps, values = np.array(points, float).T
    low, high = values.min(), values.max()
    heights = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    x, y = 55 + 395 * steps / max(steps[-1], 1), 190 - 175 * heights
    ticks = [(48, 19, f"{high:.3g}"), (48, 194, f"{low:.3g}"), (58, 216, "0"), (450, 216, f"step {steps[-1]:,.0f}")]
    return Chart(title, list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True)), ticks)


def _shown(value: Any, most: int = 600) -> str:
    text = number(value)
    return printable(text if len(text) <= most else text[:most] + "…")


def _mistakes(records: Records, review: Review, predicted: list[str]) -> list[tuple]:
    worst = [n for n in np.argsort(-review.error, kind="stable")[:_MOST_MISTAKES] if review.error[n] > 0]
    return [
        (records.table.lines[n], records.text(n), review.truth[n], predicted[n], float(review.error[n])) for n in worst
    ]


def _page(
    job: Job, task: Supervised, records: Records, results: dict[str, float], review: Review, predicted: list[str]
) -> str:
    curves = [_curve("Training loss", job.history.training, "loss")]
    curves += [_curve(key, job.history.evaluations, key) for key in (task.metric, "eval_loss")]
    measure = "Error" if review.is_distance else "Confidence"
    return templating.render(
        "report.html",
        shown=_shown,
        title=f"XLNet for {task.name.replace('_', ' ')}",
        rows=counted(len(records), "row"),
        path=records.table.path,
        results=list(results.items()),
        curves=[curve for curve in curves if curve],
        review=review,
        class_header=_CLASS_HEADER,
        mistake_header=(records.table.unit.capitalize(), "Text", "True", "Predicted", measure),
        mistakes=_mistakes(records, review, predicted),
    )


def _warn_of_a_useless_model(review: Review) -> None:
    if review.confusion is None:
        if review.classes and not any(score.f1 for score in review.classes):
            log.warning(f"The model finds none of the labels. {_ADVICE}")
        return
    truth, predicted, total = review.confusion.sum(axis=1), review.confusion.sum(axis=0), review.confusion.sum()
    if np.count_nonzero(truth) < 2:
        return
    if np.count_nonzero(predicted) == 1:
        log.warning(f"The model predicts a single class, {review.classes[predicted.argmax()].label!r}. {_ADVICE}")
    elif np.trace(review.confusion) <= truth.max():
        log.warning(f"The model does no better than the majority class, at {truth.max() / total:.1%}. {_ADVICE}")


def review(job: Job, task: Supervised, numbers: Any, data: Prepared, results: dict[str, float]) -> None:
    found = task.review(numbers, data)
    if found is None:
        return
    if found.classes:
        commonest = set(sorted(found.classes, key=lambda score: -score.support)[:_MOST_CLASSES])
        job.display.table(_CLASS_HEADER, [score for score in found.classes if score in commonest])
        if len(found.classes) > _MOST_CLASSES:
            job.display.say(f"These are the {_MOST_CLASSES} commonest of {len(found.classes):,} labels.")
    _warn_of_a_useless_model(found)

    def write(path: str) -> None:
        files.write_text(path, _page(job, task, data.records, results, found, task.predictions(numbers, data).shown))

    if path := job.write_beside_model(REPORT, write):
        job.display.say(f"The report is in {path}.")
