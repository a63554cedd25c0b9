"""Finding wrong labels by cross-validation: each training row is judged by a model that has not seen it."""

import logging
from collections.abc import Callable

from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import counted, require
from xlnet_tf.runs import held_out, mistakes
from xlnet_tf.runs.job import Job
from xlnet_tf.runs.spec import FineTuneSpec
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights.model_dir import LABEL_ERRORS

log = logging.getLogger(__name__)

_MOST_DISAGREEING = 1 / 3

Fold = tuple[Records, Records]  # the rows to train on, and those to judge


def make_folds(job: Job[FineTuneSpec], task: Supervised, records: Records) -> list[Fold]:
    """Copies of a text stay in one fold, and so does a group."""
    from sklearn.model_selection import GroupKFold  # slow to import

    spec = job.spec
    require(task.finds_label_errors, f"`find_label_errors=True` does not go with the task {task.name}.")
    require(job.results_dir, f"`find_label_errors=True` needs a `model_dir=` to write {LABEL_ERRORS} in.")
    groups = held_out.group_numbers(records, spec.tables, by_text=True)
    require(groups.max() + 1 >= spec.data.folds, f"{records.title} has too few rows for `folds={spec.data.folds}`.")
    splitter = GroupKFold(spec.data.folds, shuffle=True, random_state=spec.training.seed)
    return [records.split(judged) for _, judged in splitter.split(groups, groups=groups)]


def find(job: Job[FineTuneSpec], folds: list[Fold], train: Callable[[Job, Records], Supervised]) -> None:
    """`train` makes a new model from the job's start."""
    job_of_folds, found, is_distance = job.in_memory(), [], False
    if job_of_folds.source and job_of_folds.source.task.get("trained_on"):
        log.warning("The starting model is fine-tuned. The wrong labels of rows that it was trained on may be missed.")
    for number, (training, judged) in enumerate(folds, 1):
        job.display.say(f"Looking for wrong labels: fold {number} of {len(folds)}.")
        task = train(job_of_folds, training)
        data = task.prepare(judged)
        review = mistakes.review(task, task.run(job.evaluator(task, job.spec.job.eval_batch_size), data), data)
        assert review is not None
        found += mistakes.listed(judged, review)
        is_distance = review.is_distance
    rows = sum(len(judged) for _, judged in folds)
    if not is_distance and len(found) > _MOST_DISAGREEING * rows:
        log.warning(
            f"The folds' models disagree with {len(found) / rows:.0%} of the labels, so most of these may be the "
            "models' own mistakes. Train for longer, or start from a pretrained model."
        )
    found.sort(key=lambda mistake: -mistake.error)
    if path := job.write_beside_model(LABEL_ERRORS, lambda path: mistakes.write(path, found, is_distance)):
        job.display.say(
            f"{path} ranks the {counted(len(found), 'training row')} whose labels the models disagree with."
        )
