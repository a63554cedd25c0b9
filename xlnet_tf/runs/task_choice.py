"""Which task a fine-tuning job is for, and with which settings."""

import dataclasses
import logging
from typing import Any

from xlnet_tf.config import from_mapping
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.data.readers import form_tasks, named_tasks
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import are_among, label_key, shared_labels
from xlnet_tf.data.readers.records import Wanted
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tables import Table, is_number
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.runs.job import Job
from xlnet_tf.runs.spec import QUESTION_ANSWERING, FineTuneSpec
from xlnet_tf.runs.splits import Splits
from xlnet_tf.runs.teacher import settings_for_student
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.training.checkpoints import read_progress
from xlnet_tf.weights.source import Source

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


def _continues(job: Job[FineTuneSpec], cls: type[Supervised], table: Table) -> bool:
    try:
        return cls.continues(stored_settings(job, cls), READERS[cls.reader](table, job.spec.tables, Wanted(True)))
    except XLNetError:  # it is no data for that task
        return False


def choose_task(job: Job[FineTuneSpec], teacher: Source | None) -> tuple[type[Supervised], Table | None]:
    """The task; and the training table, if that had to be read to tell."""
    spec, tasks, table = job.spec, _supervised_tasks(), None
    name = "regression" if spec.data.is_regression else spec.data.task_type
    if teacher:
        taught = teacher.task["name"]
        require(name in (None, taught), f"The teacher {teacher.origin} is for {taught}, not for {name}.")
        name = taught
    source_task = job.source.task["name"] if job.source else None
    if spec.data.task_name:
        possible = _tasks_of_public_set(named_tasks.named_task(spec.data.task_name))
        require(
            name in (None, *possible), f'`task_name="{spec.data.task_name}"` holds no data for `task_type="{name}"`.'
        )
        name = name or possible[0]
    elif (job.starts_from_checkpoint or not spec.job.do_train) and source_task in tasks.keys() - {QUESTION_ANSWERING}:
        name = name or source_task
    elif name is None and spec.job.do_train:
        table = read_table(spec.inputs["train"], spec.tables, tagged=None)
        settled = form_tasks.task_of(table, spec.tables)
        own = tasks.get(source_task or "")
        if own and own.name not in (QUESTION_ANSWERING, "classification") and _continues(job, own, table):
            name = own.name
            job.display.say(f"{table.path} fits the starting model, so the task stays {name}.")
        elif settled:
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
    for name in spec.tuning.requested:
        require(name in cls.tuning_options, f"`{name}=` does not go with the task {cls.name}.")
    fits = cls.reader == "pairs" or not spec.tables.negative_column
    require(fits, f'`negative_column=` is for `task_type="contrastive"`, not for {cls.name}.')


def _settings_of_public_set(job: Job[FineTuneSpec], cls: type[Supervised], stored: dict[str, Any]) -> dict[str, Any]:
    named, trains = named_tasks.named_task(str(job.spec.data.task_name)), job.spec.job.do_train
    had = set(map(label_key, stored.get("labels", ())))
    if cls.name != named.task or (had == set(named.labels) and not trains):
        return {"pair": named.pair}
    if job.source and not trains and had.isdisjoint(named.labels) and len(had) == len(named.labels) > 0:
        log.info(f"The model's labels {listing(stored['labels'])} stand for {listing(named.labels)}.")
        job.source.task["labels"] = named.labels
    return {"pair": named.pair, "labels": named.labels}


def _inherited(job: Job, cls: type[Supervised], stored: dict[str, Any], from_data: dict[str, Any]) -> dict[str, Any]:
    """What a training run keeps of its starting model's settings: all, if it has that model's labels, or adds some."""
    if job.starts_from_checkpoint:
        return stored
    known = stored.get("labels", ()) if job.source and "labels" in job.source.task else ()
    dropped = {*cls.tuned_settings, *cls.earlier_settings}  # what was tuned holds for the old weights only
    if "labels" in from_data and not (known and are_among(from_data["labels"], known)):
        if not shared_labels(from_data["labels"], known):
            return {}
        dropped |= {"class_weights", "positive_label", "predict_threshold"}  # they are about the old set of labels
    return {name: value for name, value in stored.items() if name not in dropped}


def _say_what_changes(job: Job, cls: type[Supervised], stored: dict[str, Any], settings: Any) -> None:
    if not job.source or job.checkpoint or job.source.task["name"] not in _supervised_tasks():
        return
    origin, task = job.source.origin, job.source.task["name"]
    if task != cls.name:
        log.warning(f"{origin} is a model for {task}, and this run trains it for {cls.name}. `task_type=` chooses.")
        return
    before: Any = from_mapping(cls.Settings, stored)
    changes = []
    for name, now in dataclasses.asdict(settings).items():
        was = getattr(before, name)
        if (
            name in job.source.task
            and was != now
            and name not in (*job.spec.given, *cls.tuned_settings, *cls.earlier_settings)
        ):
            was, now = (listing(x) if isinstance(x, tuple) else repr(x) for x in (was, now))
            changes.append(f"{name} from {was} to {now}")
    dropped = [name for name in cls.tuned_settings if stored.get(name) is not None and name not in job.spec.given]
    if dropped:
        log.info(f"What was tuned for {origin} does not hold for new weights, and is dropped: {listing(dropped)}.")
    if changes:
        log.warning(f"The data is not what {origin} was trained on, so these change: {'; '.join(changes)}.")


def choose_settings(
    job: Job[FineTuneSpec], cls: type[Supervised], stored: dict[str, Any], splits: Splits, teacher: Source | None
) -> Any:
    """What the data decides comes first, then what the user gave, then the model's own, and then the defaults."""
    spec, from_data, kept = job.spec, dict[str, Any](), stored
    _refuse_other_tasks_settings(spec, cls)
    if spec.job.do_train and splits.whole:
        from_data = cls.settings_from(splits.whole)
        kept = _inherited(job, cls, stored, from_data)
        if "labels" in from_data and are_among(from_data["labels"], kept.get("labels", ())):
            if absent := len(kept["labels"]) - len(from_data["labels"]):
                log.info(f"The data lacks {absent:,} of the model's labels. It keeps them all.")
            from_data["labels"] = kept["labels"]  # in its order, so that its head can be kept
    elif splits.by_use and "pair" not in stored:
        from_data = {"pair": "text_pair" in next(iter(splits.by_use.values())).inputs}
    if spec.data.task_name:
        from_data |= _settings_of_public_set(job, cls, stored)
    if teacher:
        from_data |= settings_for_student(teacher, from_data)
    if job.checkpoint:
        fixed = read_progress(job.checkpoint).fixed
        from_data |= {name: fixed.get(name, value) for name, value in cls.earlier_settings.items()}
    pooling = dataclasses.asdict(from_mapping(PoolingSettings, job.source.task if job.source else {}))
    settings: Any = from_mapping(cls.Settings, {**spec.values, **pooling, **kept, **spec.given, **from_data})
    if spec.job.do_train:
        _say_what_changes(job, cls, stored, settings)
    return settings


def main_metric(spec: FineTuneSpec, task: Supervised, evaluation: Prepared | None) -> str:
    named = named_tasks.NAMED_TASKS.get(spec.data.task_name or "")
    if named and named.task == task.name:
        return named.metric
    return spec.given.get("target_eval_key", task.main_metric(evaluation) if evaluation else task.metric)
