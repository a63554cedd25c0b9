"""Which task a fine-tuning job is for, and with which settings."""

import dataclasses
import logging
from typing import Any

from xlnet_tf.config import from_mapping
from xlnet_tf.data.readers import form_tasks, named_tasks
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.tables import Table, is_number
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.job import Job
from xlnet_tf.runs.spec import QUESTION_ANSWERING, FineTuneSpec
from xlnet_tf.runs.splits import Splits
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.supervised import Supervised

log = logging.getLogger(__name__)


def _supervised_tasks() -> dict[str, type[Supervised]]:
    return {name: task for name, task in registry.TASKS.items() if issubclass(task, Supervised)}


def _tasks_of_public_set(named: named_tasks.NamedTask) -> list[str]:
    tasks = [named.task]
    if named.task != "multiple_choice" and all(map(is_number, named.labels)):
        tasks.append("regression")
        if named.pair:
            tasks.append("contrastive")
    return tasks


def choose_task(job: Job[FineTuneSpec]) -> tuple[type[Supervised], Table | None]:
    """The task; and the training table, if that had to be read to tell."""
    spec, tasks, table = job.spec, _supervised_tasks(), None
    name = "regression" if spec.data.is_regression else spec.data.task_type
    source_task = job.source.task["name"] if job.source else None
    if spec.data.task_name:
        possible = _tasks_of_public_set(named_tasks.named_task(spec.data.task_name))
        require(
            name in (None, *possible), f'`task_name="{spec.data.task_name}"` holds no data for `task_type="{name}"`.'
        )
        name = name or possible[0]
    elif (job.checkpoint or not spec.job.do_train) and source_task in tasks.keys() - {QUESTION_ANSWERING}:
        name = name or source_task
    elif name is None and spec.job.do_train:
        table = read_table(spec.inputs["train"], spec.tables, tagged=None)
        if settled := form_tasks.task_of(table, spec.tables):
            name, reason = settled
            job.display.say(f"{table.path} has {reason}, so the task is {name}.")
    require(name in (None, *tasks), f"`task_type=` must be one of {listing(tasks, 20)}, not {name!r}.")
    return tasks[name or "classification"], table


def stored_settings(job: Job, cls: type[Supervised]) -> dict[str, Any]:
    """Those of the starting model, if it is for this task."""
    return registry.stored_settings(job.source) if job.source and job.source.task["name"] == cls.name else {}


def _refuse_other_tasks_settings(spec: FineTuneSpec, cls: type[Supervised]) -> None:
    own = {field.name for field in dataclasses.fields(cls.Settings)}
    for task in _supervised_tasks().values():
        for field in dataclasses.fields(task.Settings):
            is_set = spec.given.get(field.name, field.default) != field.default
            require(field.name in own or not is_set, f"`{field.name}=` does not go with the task {cls.name}.")


def _settings_of_public_set(job: Job[FineTuneSpec], cls: type[Supervised], stored: dict[str, Any]) -> dict[str, Any]:
    named, trains = named_tasks.named_task(str(job.spec.data.task_name)), job.spec.job.do_train
    had = set(map(label_key, stored.get("labels", ())))
    if cls.name != named.task or (had == set(named.labels) and not trains):
        return {"pair": named.pair}
    if job.source and not trains and had.isdisjoint(named.labels) and len(had) == len(named.labels) > 0:
        log.info(f"The model's labels {listing(stored['labels'])} stand for {listing(named.labels)}.")
        job.source.task["labels"] = named.labels
    return {"pair": named.pair, "labels": named.labels}


def choose_settings(job: Job[FineTuneSpec], cls: type[Supervised], stored: dict[str, Any], splits: Splits) -> Any:
    """What the data decides comes first, then what the user gave, then the model's own, and then the defaults."""
    spec, from_data = job.spec, dict[str, Any]()
    _refuse_other_tasks_settings(spec, cls)
    if spec.job.do_train and splits.whole:
        from_data = cls.settings_from(splits.whole)
        known = stored.get("labels", ()) if job.source and "labels" in job.source.task else ()
        if known and set(map(label_key, from_data.get("labels", ()))) == set(map(label_key, known)):
            from_data["labels"] = known  # in its order, so that its head can be kept
        if not job.checkpoint:
            stored = {}
    elif splits.by_use and "pair" not in stored:
        from_data = {"pair": "text_pair" in next(iter(splits.by_use.values())).inputs}
    if spec.data.task_name:
        from_data |= _settings_of_public_set(job, cls, stored)
    return from_mapping(cls.Settings, {**spec.values, **stored, **spec.given, **from_data})


def main_metric(spec: FineTuneSpec, cls: type[Supervised]) -> str:
    named = named_tasks.NAMED_TASKS.get(spec.data.task_name or "")
    if named and named.task == cls.name:
        return named.metric
    return spec.given.get("target_eval_key", cls.metric)
