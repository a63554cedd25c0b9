"""The report: one HTML page, with no scripts and nothing to fetch. All of the user's text is escaped."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xlnet_tf.cli.console import number, printable
from xlnet_tf.data.readers.records import Records
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Supervised

CLASS_HEADER = ("Label", "Precision", "Recall", "F1", "Support")
_MISTAKES = 25
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2rem } p, figcaption { color: #566070 } .wide { overflow-x: auto }
table { border-collapse: collapse } td, th { padding: .3rem .7rem; border-bottom: 1px solid #dde2ea; text-align: left }
td { vertical-align: top; overflow-wrap: break-word; max-width: 36rem } .n { text-align: right; white-space: nowrap }
figure { display: inline-block; margin: 0 1rem 1rem 0; width: 29rem; max-width: 100% }
svg text { font-size: 12px; fill: #566070 }
"""


def _text(value: Any, most: int = 600) -> str:
    text = number(value)
    return html.escape(printable(text[:most] + "…" * (len(text) > most)))


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    rows = list(rows)
    kinds = [' class="n"' * (not isinstance(cell, str)) for cell in rows[0]]
    lines = ["".join(f"<th{kind}>{_text(x)}</th>" for kind, x in zip(kinds, header, strict=True))]
    lines += ["".join(f"<td{kind}>{_text(x)}</td>" for kind, x in zip(kinds, row, strict=True)) for row in rows]
    return '<div class="wide"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _curve(title: str, lines: list[dict[str, Any]], key: str) -> str:
    points = np.array([(line["step"], line[key]) for line in lines if key in line], float)
    if not len(points):
        return ""
    low, high = points[:, 1].min(), points[:, 1].max()
    x = 55 + 395 * points[:, 0] / max(points[-1, 0], 1)
    y = 190 - 175 * ((points[:, 1] - low) / (high - low) if high > low else np.full(len(points), 0.5))
    path = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
    dots = "".join(
        f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="#2563c9"/>' for a, b in zip(x, y, strict=True) if len(x) < 40
    )
    labels = [
        (48, 19, f"{high:.3g}"),
        (48, 194, f"{low:.3g}"),
        (58, 216, "0"),
        (450, 216, f"step {points[-1, 0]:,.0f}"),
    ]
    return (
        f'<figure><figcaption>{_text(title)}</figcaption><svg viewBox="0 0 460 224" role="img">'
        '<path d="M55 8V198H455" fill="none" stroke="#aab3c0"/>'
        f'<polyline points="{path}" fill="none" stroke="#2563c9" stroke-width="2"/>{dots}'
        + "".join(f'<text x="{a}" y="{b}" text-anchor="end">{label}</text>' for a, b, label in labels)
        + "</svg></figure>"
    )


def _confusion(labels: list[str], counts: np.ndarray) -> str:
    rows = ["<th></th>" + "".join(f'<th class="n">{_text(label, 30)}</th>' for label in labels)]
    for label, row in zip(labels, counts, strict=True):
        shades = 0.55 * row / max(row.sum(), 1)
        cells = (
            f'<td class="n" style="background:rgba(37,99,201,{a:.2f})">{n}</td>'
            for n, a in zip(row, shades, strict=True)
        )
        rows.append(f"<th>{_text(label, 30)}</th>{''.join(cells)}")
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<p>Rows are true labels; columns are predictions.</p><div class="wide"><table>{table}</table></div>'


def _mistakes(records: Records, review: Review, shown: list[str]) -> str:
    worst = [n for n in np.argsort(-review.wrongness, kind="stable")[:_MISTAKES] if review.wrongness[n] > 0]
    if not worst:
        return "<p>None.</p>"

    def text(n: int) -> str:
        return " ‖ ".join(x[n] if isinstance(x[n], str) else " ".join(x[n]) for x in records.inputs.values())

    header = (
        records.table.unit.capitalize(),
        "Text",
        "True",
        "Predicted",
        "Error" if review.by_error else "Confidence",
    )
    return _table(
        header,
        ((records.table.lines[n], text(n), review.truth[n], shown[n], float(review.wrongness[n])) for n in worst),
    )


def page(
    task: Supervised,
    records: Records,
    results: dict[str, float],
    review: Review,
    shown: list[str],
    train_log: list[dict[str, Any]],
    eval_log: list[dict[str, Any]],
) -> str:
    curves = _curve("Training loss", train_log, "loss")
    curves += "".join(_curve(key, eval_log, key) for key in (task.metric, "eval_loss"))
    labels = [score.label for score in review.classes]
    sections = {
        "Results": _table(("Measure", "Value"), results.items()),
        "Curves": curves,
        "By label": review.classes and _table(CLASS_HEADER, review.classes),
        "Confusion matrix": review.confusion is not None and _confusion(labels, review.confusion),
        "Largest errors" if review.by_error else "Most confident mistakes": _mistakes(records, review, shown),
    }
    title = f"XLNet for {task.name.replace('_', ' ')}"
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>"
        f"<p>Evaluated on {len(records):,} rows of {_text(records.table.path)}.</p>"
        + "".join(f"<h2>{name}</h2>{content}\n" for name, content in sections.items() if content)
        + "</html>\n"
    )
