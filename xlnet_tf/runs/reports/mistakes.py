"""The rows on which a model and the labels disagree, the most confident first."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import Display
from xlnet_tf.errors import counted
from xlnet_tf.runs.paths import LABEL_ERRORS
from xlnet_tf.runs.reports.predictions import csv_rows
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised

log = logging.getLogger(__name__)

_MOST_DISAGREEING = 1 / 3


class Mistake(NamedTuple):
    row: Any  # as messages name it: a text file's line, a sheet's row, or a DataFrame's index
    text: str
    label: str
    prediction: str
    error: float  # the model's confidence, or how far off it is


def review(task: Supervised, numbers: Any, data: Prepared) -> Review | None:
    """The task's review, with the predictions filled in."""
    found = task.review(numbers, data)
    if found is None or found.predicted is not None:
        return found
    return found._replace(predicted=task.predictions(numbers, data).shown)


def listed(records: Records, found: Review) -> list[Mistake]:
    assert found.predicted is not None
    return [
        Mistake(records.table.lines[n], records.text(n), found.truth[n], found.predicted[n], float(found.error[n]))
        for n in found.mistakes()
    ]


def write(path: str, mistakes: Iterable[Mistake], is_distance: bool) -> None:
    with csv_rows(path) as write_rows:
        write_rows([("row", "text", "label", "prediction", "error" if is_distance else "probability")])
        write_rows((str(x.row), x.text, x.label, x.prediction, f"{x.error:.6g}") for x in mistakes)


def report_label_errors(folds: list[tuple[Records, Any]], run_dir: RunDir, display: Display) -> None:
    """From each fold's rows and its review of them."""
    errors = sorted((x for fold in folds for x in listed(*fold)), key=lambda mistake: -mistake.error)
    is_distance = folds[0][1].is_distance
    share = len(errors) / sum(len(records) for records, _ in folds)
    if not is_distance and share > _MOST_DISAGREEING:
        log.warning(
            f"The folds' models disagree with {share:.0%} of the labels, so most of these may be the "
            "models' own mistakes. More rows, or a larger pretrained `init_checkpoint=`, would make fewer."
        )
    if path := run_dir.write(LABEL_ERRORS, lambda path: write(path, errors, is_distance)):
        display.say(f"{path} ranks the {counted(len(errors), 'training row')} whose labels the models disagree with.")
