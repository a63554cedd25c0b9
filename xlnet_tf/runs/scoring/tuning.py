"""Fitting a temperature or a threshold on evaluation rows, and scoring those same rows fairly, by cross-fitting."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data import seen
from xlnet_tf.data.lineage import Tuned
from xlnet_tf.tasks.base import Task, with_settings, with_values_by_row
from xlnet_tf.tasks.supervised import Prepared, Supervised

log = logging.getLogger(__name__)

_FOLDS = 10


def _still_held(task: Task, tuning: Tuned) -> list[str]:
    """Returns the names of the settings that the task still has as this tuning found them."""
    return [name for name, value in tuning.settings.items() if np.array_equal(getattr(task.settings, name), value)]


def tune(task: Supervised, outputs: Any, data: Prepared, options: TuningOptions) -> tuple[Supervised, list[str]]:
    """Returns the task with the settings that suit these rows, and the names of those settings."""
    fit = task.tune(outputs, data, options, np.arange(len(data.records)))
    for level, message in fit.messages:
        log.log(level, message)
    if not fit.settings:
        return task, []
    tuned: Supervised = with_settings(task, fit.settings)
    earlier = [tuning for tuning in task.lineage.tunings if set(_still_held(tuned, tuning)) - set(fit.settings)]
    texts = seen.encode(seen.hashes(data.records))
    as_if_asked = {"retune": True, "calibrates_unasked": False, "calibrate": "calibration_temperature" in fit.settings}
    this = Tuned(texts=texts, options=dataclasses.replace(options, **as_if_asked), settings=fit.settings)
    tuned.lineage = task.lineage.with_tunings((*earlier, this))
    return tuned, list(fit.settings)


def cross_fitted(task: Supervised, outputs: Any, data: Prepared) -> tuple[Supervised, list[str]]:
    """Returns the task with each tuned setting fitted for each row without that row, and those settings' names.

    A row that the model was not tuned on gets the model's own value.
    """
    by_row: dict[str, np.ndarray] = {}
    for tuning in task.lineage.tunings:
        hashes = seen.hashes(data.records)
        was_used = np.isin(hashes, seen.decode(tuning.texts))
        if not was_used.any():
            continue
        names = _still_held(task, tuning)
        for name in names:
            by_row[name] = np.repeat([getattr(task.settings, name)], len(hashes), axis=0)
        fold = hashes % _FOLDS  # which keeps copies together, in any order of the rows
        for number in np.unique(fold[was_used]):
            others = np.flatnonzero(fold != number)
            fitted = task.tune(outputs, data, tuning.options, others).settings if len(others) else tuning.settings
            for name in names:  # only a threshold can fail to be found, and then no row passes it
                by_row[name][was_used & (fold == number)] = fitted.get(name, math.inf)
    return (with_values_by_row(task, by_row) if by_row else task), list(by_row)
