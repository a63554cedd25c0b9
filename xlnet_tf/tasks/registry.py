"""Every task, by the name that a model folder stores."""

import pkgutil
from typing import Any

from xlnet_tf.config import from_mapping
from xlnet_tf.config.fields import field_names
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.errors import listing, require
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights import saving
from xlnet_tf.weights.source import Source

_CLASSES = [
    "encoder:Encoder",
    "language.pretraining:Pretraining",
    "labelling.classification:Classification",
    "labelling.regression:Regression",
    "labelling.multi_label:MultiLabel",
    "labelling.multiple_choice:MultipleChoice",
    "tagging.task:Tagging",
    "qa.task:QuestionAnswering",
    "language.completion:Completion",
    "contrastive:Contrastive",
]
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (pkgutil.resolve_name(f"xlnet_tf.tasks.{name}") for name in _CLASSES)
}
SUPERVISED: dict[str, type[Supervised]] = {name: task for name, task in TASKS.items() if issubclass(task, Supervised)}


def is_fine_tuned(source: Source) -> bool:
    return source.task.get("name") in SUPERVISED


def stored_settings(source: Source) -> dict[str, Any]:
    """The settings of a source's task. A 2019 head has only its scope and its size to tell them by."""
    settings = dict(source.task)
    count = settings.get("label_count", 0)
    if (named := NAMED_TASKS.get(settings.get("scope", ""))) and len(named.labels) == count:
        settings |= {"labels": named.labels, "pair": named.pair}
    return {"labels": tuple(map(str, range(count)))} | settings


def restore(
    source: Source,
    changes: dict[str, Any] | None = None,
    text: dict[str, bool] | None = None,
    precision: str = "float32",
) -> Task:
    """The model in a source, with the task that it was trained for."""
    name = source.task.get("name")
    require(name in TASKS, f"{source.origin} is for the task {name!r}. This release knows: {listing(TASKS, 20)}.")
    cls = TASKS[str(name)]
    known = field_names(cls.Settings)
    unknown = set(changes or ()) - set(known)
    require(not unknown, f"A model for {name} has no setting {listing(unknown)}. It has: {listing(known, 20)}.")
    settings: Any = from_mapping(cls.Settings, stored_settings(source) | (changes or {}))
    task = cls(source.config, source.tokenizer(**text or {}), settings, precision=precision)
    task.lineage = source.lineage
    task.judgement = source.judgement
    saving.load(task, source, may_be_fresh=False)
    return task
