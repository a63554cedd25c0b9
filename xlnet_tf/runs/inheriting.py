"""The settings that a model passes on to its children.

A model remembers each setting that was given for its task, and each one with `Trait.INHERITED`. A run that continues
or resumes it takes them as if they were given again, unless the user gives them anew. Those that say how to read the
data are taken here, before it is read. The task's own are taken in `task_settings`.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from xlnet_tf.config import TableOptions, Trait
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, join_list, names_with, split_list, tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.reading import NONE
from xlnet_tf.config.schemas import RUN_SECTIONS
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import are_related
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, require
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Continued, Resumed, Start
from xlnet_tf.tasks import choosing, registry
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_INHERITED = names_with(Trait.INHERITED, *RUN_SECTIONS)
_NAME_COLUMNS = names_with(Trait.NAMES_COLUMNS, *RUN_SECTIONS)


def _spelled(settings: Mapping[str, Any]) -> str:
    """Lists settings for a message, each with its value."""
    spelled = []
    for name, value in settings.items():
        text = join_list(value) if isinstance(value, tuple) else value
        spelled.append(f'`{name}="{text}"`' if isinstance(text, str) else f"`{name}={text}`")
    return listing(spelled, most=20, width=120)


def still_holding(remembered: Mapping[str, Any], settings: Choices, task: type[Supervised]) -> dict[str, Any]:
    """Returns those of a model's remembered settings that the user has not replaced.

    A threshold and the request to tune it replace each other, as `min_probability` and `target_precision` do.
    """
    replaced = set(settings.given)
    for threshold, request in tuned_settings(task.Settings).items():
        if request in _INHERITED and replaced & {threshold, request}:
            replaced |= {threshold, request}
    return {name: value for name, value in remembered.items() if name not in replaced}


def _by_name(value: str | tuple[str, ...], table: Table) -> str | tuple[str, ...]:
    """Turns the numbers of columns into their names, which still hold in a file that has them in another order."""
    items = split_list(value) if isinstance(value, str) else list(value)
    by_number = {str(number): name for number, name in enumerate(table.header or (), 1) if name}
    names = [item if item in table.names else by_number.get(item, item) for item in items]
    if names == items:
        return value
    return join_list(names) if isinstance(value, str) else tuple(names)


def to_remember(spec: Spec, settings: Choices, task: type[Supervised], table: Table) -> dict[str, Any]:
    """Returns the settings that a run's model passes on. `table` is its training file."""
    from_the_data = names_with(Trait.FROM_THE_DATA, task.Settings)
    remembered = dict(spec.inherited)  # with any column that this file lacks, since the next may have it again
    for name in (*_INHERITED, *field_names(task.Settings)):
        if name in settings.pinned and name not in from_the_data:
            remembered[name] = _by_name(settings[name], table) if name in _NAME_COLUMNS else settings[name]
    return remembered


def to_remember_after_tuning(task: Supervised, settings: Choices) -> dict[str, Any]:
    """A run that only tunes adds what it was asked to fit, and any threshold that it was given. The rest stays."""
    about_tuning = [*names_with(Trait.INHERITED, TuningOptions), *tuned_settings(task.Settings)]
    given = {name: value for name, value in settings.given.items() if name in about_tuning}
    holding = still_holding(task.lineage.given, settings, type(task))
    others = {name: value for name, value in task.lineage.given.items() if name not in about_tuning}
    return others | holding | given


def _offered_by(parent: Source, settings: Choices) -> dict[str, Any]:
    remembered = dict(parent.lineage.given)
    names = parent.lineage.reading.label_names  # which its file may have brought
    if names != tuple(map(str, range(len(names)))):
        remembered.setdefault("label_names", names)
    holding = still_holding(remembered, settings, registry.SUPERVISED[parent.task["name"]])
    return {name: value for name, value in holding.items() if name in _INHERITED and name in settings.values}


def _has_columns(table: Table, value: str | tuple[str, ...]) -> bool:
    known = {NONE, *map(key, table.names), *map(str, range(1, len(table.names) + 1))}
    if isinstance(value, str) and key(value) in known:
        return True
    return known.issuperset(map(key, split_list(value) if isinstance(value, str) else value))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The training file is read again later, and that reading says all that there is to say about it."""
    readers = logging.getLogger("xlnet_tf.data.readers")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)


def _is_same_job(parent: Source, table: Table, options: TableOptions, asked: str | None) -> bool:
    """Whether the table is for the parent's task, and has its labels or some of them."""
    task = choosing.of_model(parent)
    if parent.task["name"] != task.name or asked not in (None, task.name):
        return False
    stored = registry.stored_settings(parent)
    has_its_form = bool(asked) or choosing.of_table(table, options)[0] is task
    try:
        records = READERS[task.facts.reader](table, options, Wanted(labelled=True))
        # Any table may pass for classes, so for them only the form counts.
        is_its_task = has_its_form or (
            task is not Classification and task.continues(stored, parent.lineage.reading, records)
        )
    except XLNetError:  # if it has the task's form, the real reading will say what is wrong
        return has_its_form
    return is_its_task and (not stored["labels"] or are_related(list(records.label_counts()), stored["labels"]))


def _look_at_training_file(spec: Spec, parent: Source, offered: Mapping[str, Any]) -> Table:
    names = [*parent.lineage.reading.columns.values()]
    names += [value for name, value in offered.items() if name in _NAME_COLUMNS and isinstance(value, str)]
    task = registry.SUPERVISED.get(spec.data.task_type or "")
    is_tagged = task.facts.reader == "tags" if task else None
    return read_table(spec.inputs["train"], spec.tables, names=names, tagged=is_tagged)


def _require_rows_to_tune_on(spec: Spec, origin: str) -> None:
    requests = {name: spec.settings[name] for name in spec.tuning.requested}
    ways_out = ["`min_probability=0`" if name == "target_precision" else f"`{name}=False`" for name in requests]
    require(
        spec.job.do_eval or not requests,
        f"{origin} was made with {_spelled(requests)}, which must be fitted again for new weights. Pass "
        f"`do_eval=True`, to fit on held-out rows or on an `eval_file=`. To go without, pass {' '.join(ways_out)}.",
    )


def inherit(spec: Spec, start: Start, display: Display) -> Spec:
    """Returns the spec with the starting model's task, and with its settings for reading, splitting and tuning."""
    reads_a_table = not spec.data.task_name and "text_column" in spec.settings.values
    if not (isinstance(start, Continued | Resumed) and reads_a_table and registry.is_fine_tuned(start.source)):
        return spec
    parent = start.source
    offered = _offered_by(parent, spec.settings)
    with _quietly():
        table = _look_at_training_file(spec, parent, offered)
        if table.label_names:  # the file's own say best what its integers mean
            offered.pop("label_names", None)
        absent = [name for name in offered if name in _NAME_COLUMNS and not _has_columns(table, offered[name])]
        taken = {name: value for name, value in offered.items() if name not in absent}
        options = spec.settings.pin("model", taken).section(TableOptions)
        is_same_job = isinstance(start, Resumed) or _is_same_job(parent, table, options, spec.data.task_type)

    if is_same_job:
        _say_what_is_absent(table, parent, {name: offered[name] for name in absent})
        settings = spec.settings.suggest("model", {"task_type": parent.task["name"]})
        if isinstance(start, Continued) and not spec.data.task_type:
            display.say(f"{table.path} fits the starting model, so the task stays {parent.task['name']}.")
    else:
        about_the_rows = names_with(Trait.ABOUT_THE_ROWS, *RUN_SECTIONS)
        offered = taken = {name: value for name, value in taken.items() if name in about_the_rows}
        settings = spec.settings
    if taken and isinstance(start, Continued):
        log.info(f"Kept from {parent.origin}: {_spelled(taken)}.")
    spec = dataclasses.replace(spec, settings=settings.pin("model", taken), inherited=offered)
    _require_rows_to_tune_on(spec, parent.origin)
    return spec


def _say_what_is_absent(table: Table, parent: Source, absent: Mapping[str, Any]) -> None:
    for name, value in absent.items():
        log.warning(
            f"{parent.origin} was trained with {_spelled({name: value})}, and {table.path} has no such column, so this "
            f"run goes without that setting. If the column has another name now, give it as `{name}=`."
        )


@contextlib.contextmanager
def explained(settings: Choices) -> Iterator[None]:
    """Adds to a refusal that a setting which it names was inherited, since the user has not typed that setting."""
    try:
        yield
    except XLNetError as error:
        names = [name for name in error.settings if name in settings.pinned and settings.origin(name) == "model"]
        if not names:
            raise
        inherited = _spelled({name: settings[name] for name in names})
        raise XLNetError(
            f"{error} The starting model brought {inherited}. A setting that you give replaces it."
        ) from None
