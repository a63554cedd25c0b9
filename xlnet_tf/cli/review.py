"""An evaluation in detail: a table for each class, warnings, and the report page."""

import logging

import numpy as np

from xlnet_tf import files
from xlnet_tf.cli import console, report
from xlnet_tf.cli.job import Job
from xlnet_tf.tasks.review import Review
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.training.history import EVAL_LOG, TRAIN_LOG, read_log

log = logging.getLogger(__name__)

_ADVICE = "Train for longer, try another --learning_rate, or start from a pretrained model."
_MOST_ROWS = 50


def _warn(review: Review) -> None:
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


def review(job: Job, task: Supervised, numbers: np.ndarray, data: Prepared, results: dict[str, float]) -> None:
    if not job.devices.is_chief:
        return
    found = task.review(numbers, data)
    if found.classes:
        commonest = set(sorted(found.classes, key=lambda score: -score.support)[:_MOST_ROWS])
        console.show_table(report.CLASS_HEADER, [score for score in found.classes if score in commonest])
        if len(found.classes) > _MOST_ROWS:
            log.info(f"These are the {_MOST_ROWS} commonest of {len(found.classes):,} labels. The report has all.")
    _warn(found)
    logs = [read_log(job.flags.model_dir, name) if job.flags.model_dir else [] for name in (TRAIN_LOG, EVAL_LOG)]
    page = report.page(task, data.records, results, found, task.predictions(numbers, data).shown, *logs)
    if path := job.write_beside_model("report.html", lambda path: files.write_text(path, page)):
        log.info(f"The report is in {path}.")
