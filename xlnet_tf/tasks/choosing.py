"""Which task some data is for."""

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import form_tasks
from xlnet_tf.data.readers.named_tasks import named_task
from xlnet_tf.data.readers.tables import Table, is_number
from xlnet_tf.errors import listing, require
from xlnet_tf.tasks.contrastive import Contrastive
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.labelling.regression import Regression
from xlnet_tf.tasks.qa.task import QuestionAnswering
from xlnet_tf.tasks.registry import SUPERVISED
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights.source import Source


def by_name(name: str) -> type[Supervised]:
    require(name in SUPERVISED, f"`task_type=` must be one of {listing(SUPERVISED, 20)}, not {name!r}.")
    return SUPERVISED[name]


def of_model(model: Source | None) -> type[Supervised]:
    """For a run that goes on with a model, or only uses it. Questions have a command of their own."""
    task = SUPERVISED.get(model.task["name"] if model else "", Classification)
    return Classification if task is QuestionAnswering else task


def of_teacher(teacher: Source, asked: str | None) -> type[Supervised]:
    name = teacher.task.get("name")
    names = [x for x, task in SUPERVISED.items() if task.facts.can_be_distilled]
    require(
        name in names, f"`teacher=` must be fine-tuned for one of {listing(names)}. {teacher.origin} is for {name}."
    )
    require(asked in (None, name), f"The teacher {teacher.origin} is for {name}, not for {asked}.")
    return SUPERVISED[str(name)]


def of_public_set(name: str, asked: str | None) -> type[Supervised]:
    public = named_task(name)
    possible = [public.task]
    if public.columns and all(map(is_number, public.labels)):
        possible += [Regression.name, Contrastive.name] if public.pair else [Regression.name]
    require(asked in (None, *possible), f'`task_name="{name}"` holds no data for `task_type="{asked}"`.')
    return SUPERVISED[asked or public.task]


def of_table(table: Table, options: TableOptions) -> tuple[type[Supervised], str]:
    """Returns the task that a table's form shows, and the reason, unless that is the usual task."""
    if settled := form_tasks.task_of(table, options):
        name, reason = settled
        return SUPERVISED[name], f"{table.path} has {reason}, so the task is {name}."
    return Classification, ""
