"""An evaluation in detail: a table for each class, warnings, and a page with no scripts and nothing to fetch."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf import files, templating
from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import Display, number, printable
from xlnet_tf.errors import counted
from xlnet_tf.inference.explaining import MAX_TOKENS, Explainer, Explanation, can_explain
from xlnet_tf.runs.paths import MISTAKES, REPORT
from xlnet_tf.runs.reports import mistakes
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.tasks.base import Engine
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.training.history import History

log = logging.getLogger(__name__)

_CLASS_HEADER = ("Label", "Precision", "Recall", "F1", "Support")
_ADVICE = "Train for longer, or try another `learning_rate=`. docs/troubleshooting.md lists other causes."
_MOST_CLASSES, _MOST_MISTAKES = 50, 25
_EXPLAINING_BUDGET = 10**12  # tokens times weights: about 15 s on a small CPU


class Chart(NamedTuple):
    """In the coordinates of the template's SVG."""

    title: str
    points: list[tuple[float, float]]
    ticks: list[tuple[int, int, str]]
    diagonal: bool = False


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


def _shares_chart(title: str, points: np.ndarray, low: float, diagonal: bool = False) -> Chart:
    """Both axes end at 1. The vertical one starts at `low`."""
    points = points[np.unique(np.linspace(0, len(points) - 1, 200).astype(int))]
    x, y = 55 + 395 * points[:, 0], 190 - 175 * (points[:, 1] - low) / (1 - low)
    ticks = [(48, 19, "1"), (48, 194, f"{low:g}"), (58, 216, "0"), (256, 216, "0.5"), (450, 216, "1")]
    return Chart(title, list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True)), ticks, diagonal)


def _confidence_charts(review: Review) -> list[Chart]:
    if review.reliability is None or review.coverage is None:
        return []
    lowest = min(math.floor(review.coverage[:, 1].min() * 10) / 10, 0.9)
    return [
        _shares_chart("Reliability diagram: accuracy against predicted probability", review.reliability, 0, True),
        _shares_chart("Precision against coverage, the most confident rows first", review.coverage, lowest),
    ]


def _shown(value: Any, most: int = 600) -> str:
    text = number(value)
    return printable(text if len(text) <= most else text[:most] + "…")


def _explanations(engine: Engine, task: Supervised, records: Records, review: Review) -> dict[int, Explanation]:
    """Of the first mistakes, by their place among them, as far as the budget goes."""
    rows = review.mistakes()[:_MOST_MISTAKES]
    if not (len(rows) and can_explain(task) and review.predicted):
        return {}
    explainer, found = Explainer(task), {}
    tokens_left = _EXPLAINING_BUDGET // sum(math.prod(weight.shape) for weight in task.weights.values())
    for place, row in enumerate(explainer.encode(list(records.select(rows).inputs.values()))):
        predicted = review.predicted[rows[place]]
        if row.cost <= tokens_left and len(row.ids) <= MAX_TOKENS and sum(map(len, row.texts)) <= 10 * MAX_TOKENS:
            tokens_left -= row.cost
            found[place] = explainer.explain(engine, row, predicted if predicted in task.settings.labels else None)
    return found


def _page(
    history: History,
    task: Supervised,
    data: Prepared,
    results: dict[str, float],
    review: Review,
    explanations: dict[int, Explanation],
) -> str:
    records = data.records
    curves = [_curve("Training loss", history.training, "loss")]
    curves += [_curve(key, history.evaluations, key) for key in (task.metrics(data).main, "eval_loss")]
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
        mistakes=mistakes.listed(records, review)[:_MOST_MISTAKES],
        mistakes_file=MISTAKES,
        explanations=explanations,
        confidence_charts=_confidence_charts(review),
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


def review(
    engine: Engine,
    task: Supervised,
    numbers: Any,
    data: Prepared,
    results: dict[str, float],
    history: History,
    run_dir: RunDir,
    display: Display,
) -> None:
    """Every worker calls this, since each takes its share of the explaining."""
    found = mistakes.review(task, numbers, data)
    if found is None:
        return
    explanations = _explanations(engine, task, data.records, found) if run_dir.results_dir else {}
    if not run_dir.devices.is_chief:
        return
    if found.classes:
        commonest = set(sorted(found.classes, key=lambda score: -score.support)[:_MOST_CLASSES])
        display.table(_CLASS_HEADER, [score for score in found.classes if score in commonest])
        if len(found.classes) > _MOST_CLASSES:
            display.say(f"These are the {_MOST_CLASSES} commonest of {len(found.classes):,} labels.")
    _warn_of_a_useless_model(found)

    def write(path: str) -> None:
        files.write_text(path, _page(history, task, data, results, found, explanations))

    if path := run_dir.write(REPORT, write):
        rows = mistakes.listed(data.records, found)
        run_dir.write(MISTAKES, lambda path: mistakes.write(path, rows, found.is_distance))
        display.say(f"The report is in {path}, and all the mistakes are in {MISTAKES} beside it.")
