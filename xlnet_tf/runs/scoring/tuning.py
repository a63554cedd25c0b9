"""Fitting a temperature or a threshold on evaluation rows, and scoring those same rows fairly, by cross-fitting."""

import copy
import dataclasses
import logging
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from xlnet_tf.config import from_mapping
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data import seen
from xlnet_tf.tasks.base import Task, with_settings
from xlnet_tf.tasks.supervised import Prepared, Supervised, Tunable

log = logging.getLogger(__name__)

KEY = "tuned_on"  # in `trained_on`: for each tuning, its rows, its options and the settings that it gave
_FOLDS = 10


def _holding(task: Task, tuning: dict[str, Any]) -> list[str]:
    """Those of its settings that the task still has."""
    return [name for name, x in tuning["settings"].items() if np.array_equal(getattr(task.settings, name), x)]


def tune(task: Supervised, outputs: Any, data: Prepared, options: TuningOptions) -> tuple[Supervised, list[str]]:
    """The task with the settings that suit these rows, and their names."""
    if not isinstance(task, Tunable):
        return task, []
    found = task.tune(outputs, data, options, np.arange(len(data.records)))
    for level, message in found.messages:
        log.log(level, message)
    if not found.settings:
        return task, []
    tuned: Supervised = with_settings(task, found.settings)
    earlier = [x for x in task.trained_on.get(KEY, ()) if set(_holding(tuned, x)) - set(found.settings)]
    this = {
        "rows": seen.encode(seen.hashes(data.records)),
        "options": dataclasses.asdict(options) | {"retune": True},
        "settings": found.settings,
    }
    tuned.trained_on = task.trained_on | {KEY: [*earlier, this]}
    return tuned, list(found.settings)


def cross_fitted(task: Supervised, outputs: Any, data: Prepared) -> tuple[Supervised, list[str]]:
    """The task with a value of each tuned setting for each row, fitted without that row; and those settings' names.

    A row that the model was not tuned on gets the model's own value.
    """
    by_row: dict[str, np.ndarray] = {}
    for tuning in task.trained_on.get(KEY, ()):
        assert isinstance(task, Tunable)
        hashes = seen.hashes(data.records)
        was_used = np.isin(hashes, seen.decode(tuning["rows"]))
        fold = hashes % _FOLDS  # which keeps copies together, in any order of the rows
        if was_used.any():
            names = _holding(task, tuning)
            by_row |= {name: np.repeat([getattr(task.settings, name)], len(hashes), axis=0) for name in names}
        for number in np.unique(fold[was_used]):
            others = np.flatnonzero(fold != number)
            options = from_mapping(TuningOptions, tuning["options"])
            fitted = task.tune(outputs, data, options, others).settings if len(others) else tuning["settings"]
            for name in names:  # only a threshold can fail to be found, and then no row passes it
                by_row[name][was_used & (fold == number)] = fitted.get(name, math.inf)
    if not by_row:
        return task, []
    view = copy.copy(task)
    view.settings = SimpleNamespace(**vars(task.settings) | by_row)
    return view, list(by_row)
