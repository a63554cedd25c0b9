"""Storing a run's model and its scores. This is when `MODEL_DIR/model` changes:

| A run that           | Changes                                                                                      |
|----------------------|----------------------------------------------------------------------------------------------|
| trains               | All of it, once it is assessed. `start` has refused a folder that the run could not resume   |
| trains, to overwrite | The same, but `RunDir.begin` has deleted the old model just before the first step            |
| tunes its own model  | The tuned settings, the lineage and the judgement. The weights, only where the run has chosen |
|                      | a checkpoint with `eval_all_ckpt`, or where there was no model yet                           |
| only evaluates       | The judgement, and only if it has evaluated the very weights and settings that are stored    |
| does anything else   | Nothing                                                                                      |

Each of these writes happens under the folder's lock. When weights or settings are replaced, their scores go first, so
that not even a kill leaves scores beside a model that they are not about.
"""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

from xlnet_tf import files
from xlnet_tf.config import from_mapping
from xlnet_tf.config.fields import tuned_settings
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.runs import inheriting
from xlnet_tf.runs.evaluate import Assessment
from xlnet_tf.runs.paths import SCORE_FILES
from xlnet_tf.runs.plan import Plan
from xlnet_tf.runs.run_dir import RunDir
from xlnet_tf.runs.start import Used
from xlnet_tf.tasks.base import Task, with_settings
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights import folder, saving
from xlnet_tf.weights.judgement import Finding
from xlnet_tf.weights.model_dir import IS_STORED_MODEL, MODEL, RESULTS
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)


def _stored_model(run_dir: RunDir) -> Source | None:
    with contextlib.suppress(XLNetError):  # there is none, or it is damaged
        return folder.open_folder(os.path.join(run_dir.model_dir, MODEL)) if run_dir.model_dir else None
    return None


def _is_stored(task: Task, stored: Source) -> bool:
    return saving.is_set_as(task, stored) and saving.has_weights_of(task, stored)


def restore_tuning_and_judgement(task: Task, tunable: Iterable[str], run_dir: RunDir) -> Task:
    """Returns the task with the stored model's tuning and judgement, if that model has the task's very weights.

    A checkpoint holds neither. So a finished run that is run again needs this, and so does a chosen checkpoint.
    """
    stored = _stored_model(run_dir)
    tuned = {name: stored.task.get(name) for name in tunable} if stored else {}
    is_tuned_or_refused = stored and (stored.judgement.refusals or any(x is not None for x in tuned.values()))
    has_same_weights = stored and is_tuned_or_refused and saving.has_weights_of(task, stored)
    run_dir.devices.exchange(0)  # every worker has read the model before the chief replaces it
    if not (stored and has_same_weights):
        return task
    task = with_settings(task, tuned)
    given = {**stored.lineage.given, **task.lineage.given}
    task.lineage = task.lineage.with_tunings(stored.lineage.tunings).with_given(given)
    task.judgement = stored.judgement
    return task


def _write_model(task: Task, stored: Source | None, run_dir: RunDir) -> str | None:
    """Returns the model's path, unless there is no folder to write to."""

    def write(path: str) -> None:
        has_weights = stored is not None and saving.has_weights_of(task, stored)
        if not (stored and has_weights and from_mapping(task.Settings, stored.task) == task.settings):
            run_dir.remove(*SCORE_FILES)
        if has_weights:
            folder.update(path, saving.describe(task), task.lineage, task.judgement)
        else:
            saving.save(task, path)

    return run_dir.write(MODEL, write) if run_dir.model_dir else None


def _store_tuned(plan: Plan, task: Task, findings: Sequence[Finding], run_dir: RunDir) -> str | None:
    """Only the settings that can be tuned change. Any others that the user gave were for this run alone."""
    stored = _stored_model(run_dir)
    if stored is None:  # the run has only checkpoints so far
        return _write_model(task, None, run_dir)
    has_weights = saving.has_weights_of(task, stored)
    require(  # which an object store, having no locks, cannot rule out
        has_weights or (plan.evaluation and plan.evaluation.among_checkpoints),
        f"Another run has replaced the model in {run_dir.model_dir} meanwhile, so nothing was stored. Tune it again.",
    )
    names = [name for name in tuned_settings(task.settings) if name in plan.tunable or plan.settings.is_given(name)]
    tuned = {name: getattr(task.settings, name) for name in names}
    kept = with_settings(task, vars(from_mapping(task.Settings, stored.task)) | tuned)
    if has_weights:
        is_as_evaluated = kept.settings == task.settings and saving.reads_as(task, stored)
        kept.judgement = stored.judgement.after(findings if is_as_evaluated else ())
    return _write_model(kept, stored, run_dir)


def _store_findings(task: Task, findings: Sequence[Finding], run_dir: RunDir) -> None:
    """For a run that only evaluates. It takes the lock only if there is something to write."""
    has_failed = any(not finding.passed for finding in findings)
    stored = _stored_model(run_dir)
    if run_dir.results_dir != run_dir.model_dir or not (stored and (stored.judgement.refusals or has_failed)):
        return

    def write(path: str) -> None:
        with run_dir.lock():
            stored = folder.open_folder(path)  # anew, now that it cannot change
            judgement = stored.judgement.after(findings if _is_stored(task, stored) else ())
            # Even an unchanged one is written. In model folder 1 it lies in the scores that are about to be replaced.
            folder.update(path, stored.task, stored.lineage, judgement)

    try:
        run_dir.write(MODEL, write)
    except XLNetError as error:
        log.warning(f"What this evaluation found is not stored with the model. {error}")


def store_results(task: Task, results: dict[str, Any], run_dir: RunDir) -> None:
    """Scores that are not those of the model beside them are marked so."""
    stored = _stored_model(run_dir) if run_dir.results_dir == run_dir.model_dir else None
    if stored and not _is_stored(task, stored):
        results = results | {IS_STORED_MODEL: False}
    run_dir.write(RESULTS, lambda path: files.write_json(path, results))


def store(plan: Plan, assessment: Assessment, run_dir: RunDir) -> str | None:
    """Stores what this kind of run may change, and then its scores. Returns the model's path, if it wrote the model."""
    task = assessment.task
    path = None
    if not isinstance(plan.start, Used):
        path = _write_model(task, _stored_model(run_dir), run_dir)
    elif assessment.tuned and plan.start.is_own:
        assert isinstance(task, Supervised)
        inheriting.remember_tuning(task, plan.settings)
        path = _store_tuned(plan, task, assessment.findings, run_dir)
    elif assessment.results:
        if assessment.tuned:
            log.info(f"The model is left as it is, so these hold for this run only: {listing(assessment.tuned)}.")
        _store_findings(task, assessment.findings, run_dir)
    if assessment.results:
        store_results(task, assessment.results, run_dir)
    return path
