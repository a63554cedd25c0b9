"""An evaluation in detail: a table for each class, and a page with no scripts and nothing to fetch."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlnet_tf import files, templating
from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import Display, number, printable
from xlnet_tf.errors import counted
from xlnet_tf.inference.explaining import Explainer, Explanation, can_explain
from xlnet_tf.runs.paths import MISTAKES, REPORT
from xlnet_tf.runs.reports import mistakes
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.scoring import by_label
from xlnet_tf.runs.scoring.scores import Scores
from xlnet_tf.runs.scoring.verdict import Verdict
from xlnet_tf.tasks import measures
from xlnet_tf.tasks.base import Engine
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.training.history import History

_CLASS_HEADER = ("Label", "Precision", "Recall", "F1", "Count")
_MANY_LABELS = 20  # with more, only the worst are shown first
_MOST_TABLE_ROWS = 10
_MOST_MISTAKES = 25
_EXPLAINING_BUDGET = 10**12  # tokens times weights: about 15 s on a small CPU


class Chart(NamedTuple):
    """In the coordinates of the template's SVG."""

    title: str
    points: list[tuple[float, float]]
    ticks: list[tuple[int, int, str]]
    diagonal: bool = False


class LabelTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


def _leading_tables(scores: Scores, review: Review) -> list[LabelTable]:
    """Returns what a reader should see first: the labels that changed, and of many, the worst and the most confused."""
    tables = []
    if changes := by_label.notable(scores.comparison.label_changes if scores.comparison else ()):
        rows = [(x.label, x.rows, "new" if x.is_new else x.right_before, x.right_now) for x in changes]
        header = ("Label", "Rows", "Right before", "Right now")
        tables.append(LabelTable("Labels that clearly fell from the baseline, or are new", header, rows))
    if len(review.classes) > _MANY_LABELS:
        worst = [score for score in by_label.worst_first(review.classes) if score.support and score.f1 < 1]
        title = f"The worst of the {len(review.classes):,} labels"
        tables.append(LabelTable(title, _CLASS_HEADER, worst[:_MOST_TABLE_ROWS]))
        pairs = by_label.confusions(review.marks()) if review.marks else []
        tables.append(LabelTable("The pairs most confused", ("Label", "Taken for", "Rows"), pairs[:_MOST_TABLE_ROWS]))
    return [table for table in tables if table.rows]


def _curve(title: str, lines: list[dict[str, Any]], key: str) -> Chart | None:
    points = [(line["step"], line[key]) for line in lines if key in line]
    if not points:
        return None
    steps, values = np.array(points, float).T
    low, high = values.min(), values.max()
    heights = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
    x, y = 55 + 395 * steps / max(steps[-1], 1), 190 - 175 * heights
    ticks = [
        (48, 19, f"{high:.3g}"),
        (48, 194, f"{round(low, 4):.3g}"),
        (58, 216, "0"),
        (450, 216, f"step {steps[-1]:,.0f}"),
    ]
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
        most = explainer.most_tokens
        if row.cost <= tokens_left and len(row.ids) <= most and sum(map(len, row.texts)) <= 10 * most:
            tokens_left -= row.cost
            found[place] = explainer.explain(engine, row, predicted if predicted in task.settings.labels else None)
    return found


def _page(
    history: History,
    task: Supervised,
    scores: Scores,
    review: Review,
    explanations: dict[int, Explanation],
    verdict: Verdict,
    warnings: list[str],
) -> str:
    records = scores.data.records
    main = task.metrics(scores.data).main
    results = measures.table(scores.results, scores.notes)
    curves = [_curve("Training loss", history.training, "loss")]
    curves += [_curve(f"Evaluation {measures.in_words(key)}", history.evaluations, key) for key in (main, "eval_loss")]
    classes = (scores.review or review).classes
    measure = "Error" if review.is_distance else "Confidence"
    return templating.render(
        "report.html",
        shown=_shown,
        title=f"XLNet for {task.name.replace('_', ' ')}",
        verdict=verdict,
        warnings=list(dict.fromkeys(warnings)),
        rows=counted(len(records), "row"),
        path=records.table.path,
        main_score=results[0],
        results=results,
        curves=[curve for curve in curves if curve],
        review=scores.review,
        leading_tables=_leading_tables(scores, scores.review or review),
        class_header=_CLASS_HEADER,
        classes=by_label.worst_first(classes) if len(classes) > _MANY_LABELS else classes,
        mistake_header=(records.table.unit.capitalize(), "Text", "True", "Predicted", measure),
        mistakes=mistakes.listed(records, review)[:_MOST_MISTAKES],
        mistakes_file=MISTAKES,
        explanations=explanations,
        confidence_charts=_confidence_charts(scores.review or review),
    )


def review(
    engine: Engine,
    task: Supervised,
    scores: Scores,
    verdict: Verdict,
    history: History,
    run_dir: RunDir,
    display: Display,
) -> None:
    """Every worker calls this, since each takes its share of the explaining.

    The figures are cross-fitted where the model was tuned. The mistakes are those that it makes as it is served.
    """
    records = scores.data.records
    served = mistakes.review(task, scores.outputs, scores.data)
    assert served and scores.review
    explanations = _explanations(engine, task, records, served) if run_dir.results_dir else {}
    if not run_dir.devices.is_chief:
        return
    if 0 < len(scores.review.classes) <= _MANY_LABELS:
        display.table(_CLASS_HEADER, scores.review.classes)
    for table in _leading_tables(scores, scores.review):
        display.table(table.header, table.rows, table.title)

    def write(path: str) -> None:
        files.write_text(path, _page(history, task, scores, served, explanations, verdict, run_dir.warnings))

    if path := run_dir.write(REPORT, write):
        rows = mistakes.listed(records, served)
        run_dir.write(MISTAKES, lambda path: mistakes.write(path, rows, served.is_distance))
        display.say(f"The report is in {path}, and all the mistakes are in {MISTAKES} beside it.")
