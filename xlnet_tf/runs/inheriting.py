"""The settings that a model passes on to its children.

A model remembers each setting that was given for its task, and each one with `Trait.INHERITED`. A run that resumes it,
or continues it for the same job, takes them as if they were given again, unless the user gives them anew. Those that
say how to read the data are taken here, before it is read. The task's own are taken in `task_settings`.
"""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from xlnet_tf.config import TableOptions, Trait
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, join_list, names_with, split_list, tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.reading import NONE
from xlnet_tf.config.schemas import RUN_SECTIONS
from xlnet_tf.data.readers.columns import Wanted
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import are_related
from xlnet_tf.data.readers.named_tasks import named_task
from xlnet_tf.data.readers.registry import READERS, ROLES
from xlnet_tf.data.readers.roles import header_names
from xlnet_tf.data.readers.tables import Table, key
from xlnet_tf.display import Display
from xlnet_tf.errors import XLNetError, listing, quietly, require
from xlnet_tf.runs.data.splits import Splits
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Continued, Resumed, Start
from xlnet_tf.tasks import choosing, registry
from xlnet_tf.tasks.encoder import Encoder
from xlnet_tf.tasks.labelling.classification import Classification
from xlnet_tf.tasks.qa.task import QuestionAnswering
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights import folder
from xlnet_tf.weights.model_dir import MODEL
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


def still_holding(remembered: Mapping[str, Any], given: Collection[str], task: type[Supervised]) -> dict[str, Any]:
    """Returns those of a model's remembered settings that the user has not replaced.

    A threshold and the request to tune it replace each other, as `min_probability` and `target_precision` do.
    """
    replaced = set(given)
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


def _about_tuning(settings: Mapping[str, Any], task: type[Supervised]) -> dict[str, Any]:
    """Returns those of the settings that ask for something to be fitted, or give a threshold in place of that."""
    names = [*names_with(Trait.INHERITED, TuningOptions), *tuned_settings(task.Settings)]
    return {name: value for name, value in settings.items() if name in names}


def remember_also(task: Supervised, given: Mapping[str, Any]) -> None:
    """Adds settings that a model was given after its training to those that it passes on."""
    from_the_data = names_with(Trait.FROM_THE_DATA, task.Settings)
    later = {name: value for name, value in given.items() if name not in from_the_data}
    task.lineage = task.lineage.with_given(still_holding(task.lineage.given, later, type(task)) | later)


def remember_tuning(task: Supervised, settings: Choices) -> None:
    """For a run that only tunes. Any other settings that it was given were for that run alone."""
    remember_also(task, _about_tuning(settings.given, type(task)))


def _offered_by(parent: Source, settings: Choices) -> dict[str, Any]:
    remembered = dict(parent.lineage.given)
    names = parent.lineage.reading.label_names  # which its file may have brought
    if names != tuple(map(str, range(len(names)))):
        remembered.setdefault("label_names", names)
    holding = still_holding(remembered, settings.given, registry.SUPERVISED[parent.task["name"]])
    first_text = set(map(key, split_list(settings.given.get("text_column", ""))))
    if settings.given.get("pair") is False or key(holding.get("text_pair_column", NONE)) in first_text:
        holding.pop("text_pair_column", None)  # the user has made single texts of the pairs
    return {name: value for name, value in holding.items() if name in _INHERITED and name in settings.values}


def _has_columns(table: Table, value: str | tuple[str, ...]) -> bool:
    """A number is remembered only for a file with no header, and says nothing of one that has a header."""
    known = {NONE, *map(key, table.names)}
    if not table.header:
        known.update(map(str, range(1, len(table.names) + 1)))
    if isinstance(value, str) and key(value) in known:
        return True
    return known.issuperset(map(key, split_list(value) if isinstance(value, str) else value))


def _is_same_job(parent: Source, table: Table, options: TableOptions, asked: str | None) -> bool:
    """Whether the table is for the parent's task, and has its labels or some of them."""
    task = QuestionAnswering if asked == QuestionAnswering.name else choosing.of_model(parent)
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
    if not task:
        return read_table(spec.inputs["train"], spec.tables, True, names, tagged=None)
    reader = task.facts.reader
    return read_table(spec.inputs["train"], spec.tables, True, names, reader == "tags", header_names(ROLES[reader]))


def _require_rows_to_tune_on(spec: Spec, origin: str) -> None:
    requests = {name: spec.settings[name] for name in spec.tuning.requested}
    not_switches = {"target_precision": "`min_probability=0`", "unfamiliar_rate": "`unfamiliar_rate=0`"}
    ways_out = [not_switches.get(name, f"`{name}=False`") for name in requests]
    require(
        spec.job.do_eval or not requests,
        f"{origin} was made with {_spelled(requests)}, which must be fitted again for new weights. Pass "
        f"`do_eval=True`, to fit on held-out rows or on an `eval_file=`. To go without, pass {' '.join(ways_out)}.",
    )


class _Inheritance(NamedTuple):
    is_same_job: bool
    applied: dict[str, Any]  # the settings that this run takes
    passed_on: dict[str, Any]  # those, and any that name a column which this file lacks but the next may have


def _inheritance(spec: Spec, start: Continued | Resumed, table: Table, offered: dict[str, Any]) -> _Inheritance:
    if table.label_names:  # the file's own say best what its integers mean
        offered = {name: value for name, value in offered.items() if name != "label_names"}
    usable = {name: x for name, x in offered.items() if name not in _NAME_COLUMNS or _has_columns(table, x)}
    options = spec.settings.pin("model", usable).section(TableOptions)
    if isinstance(start, Resumed) or _is_same_job(start.source, table, options, spec.data.task_type):
        return _Inheritance(is_same_job=True, applied=usable, passed_on=offered)
    unplaced = {name: value for name, value in usable.items() if name not in _NAME_COLUMNS}
    options = spec.settings.pin("model", unplaced).section(TableOptions)
    if not table.header and _is_same_job(start.source, table, options, spec.data.task_type):  # in another order
        return _Inheritance(is_same_job=True, applied=unplaced, passed_on=offered)
    about_the_rows = names_with(Trait.ABOUT_THE_ROWS, *RUN_SECTIONS)
    for_any_job = {name: value for name, value in usable.items() if name in about_the_rows}
    return _Inheritance(is_same_job=False, applied=for_any_job, passed_on=for_any_job)


def _say_what_is_absent(table: Table, parent: Source, inheritance: _Inheritance) -> None:
    for name, value in inheritance.passed_on.items():
        if name not in inheritance.applied:
            log.warning(
                f"{parent.origin} was trained with {_spelled({name: value})}, and {table.path} has no such column, so "
                f"this run goes without that setting. If the column has another name now, give it as `{name}=`."
            )


def _say_what_is_inherited(parent: Source, table: Table, offered: dict[str, Any], inheritance: _Inheritance) -> None:
    if inheritance.applied:
        log.info(f"Kept from {parent.origin}: {_spelled(inheritance.applied)}.")
    left = {name: value for name, value in offered.items() if name not in inheritance.passed_on}
    if left and not inheritance.is_same_job:
        log.info(f"{table.path} is for another job than {parent.origin} was, so these are not kept: {_spelled(left)}.")


def _for_public_set(spec: Spec, name: str, parent: Source, offered: dict[str, Any]) -> Spec:
    """Its files have one fixed form, so only the requests to tune are inherited."""
    known = registry.stored_settings(parent)["labels"]
    is_same_task = choosing.of_public_set(name, spec.data.task_type).name == parent.task["name"]
    if not (is_same_task and are_related(named_task(name).labels, known)):
        return spec
    requests = {name: value for name, value in offered.items() if name in field_names(TuningOptions)}
    spec = dataclasses.replace(spec, settings=spec.settings.pin("model", requests), inherited=requests)
    _require_rows_to_tune_on(spec, parent.origin)
    return spec


def with_later_tuning(start: Resumed, model_dir: str) -> Resumed | None:
    """Returns the start with what its run's model was tuned with after the checkpoint. None if there is nothing."""
    try:
        model = folder.open_folder(os.path.join(model_dir, MODEL))
    except XLNetError:  # the run has no model yet
        return None
    task = registry.SUPERVISED.get(model.task["name"])
    later = _about_tuning(model.lineage.given, task) if task else {}
    if not task or later.items() <= start.lineage.given.items():
        return None
    lineage = start.lineage.with_given(still_holding(start.lineage.given, later, task) | later)
    thresholds = {name: value for name, value in later.items() if name in start.source.task}
    source = dataclasses.replace(start.source, task=start.source.task | thresholds, lineage=lineage)
    return dataclasses.replace(start, source=source)


def inherit(spec: Spec, start: Start, display: Display) -> Spec:
    """Returns the spec with the starting model's task, and with its settings for reading, splitting and tuning."""
    if not (isinstance(start, Continued | Resumed) and registry.is_fine_tuned(start.source)):
        return spec
    parent = start.source
    offered = _offered_by(parent, spec.settings)
    if spec.data.task_name:
        return _for_public_set(spec, spec.data.task_name, parent, offered)
    with quietly("xlnet_tf.data.readers"):  # the file is read again, and that reading says all there is to say
        table = _look_at_training_file(spec, parent, offered)
        inheritance = _inheritance(spec, start, table, offered)
    _say_what_is_absent(table, parent, inheritance)
    settings = spec.settings.pin("model", inheritance.applied)
    if inheritance.is_same_job:
        settings = settings.suggest("model", {"task_type": parent.task["name"]})
    if isinstance(start, Continued):
        _say_what_is_inherited(parent, table, offered, inheritance)
        if inheritance.is_same_job and not spec.data.task_type:
            display.say(f"{table.path} fits the starting model, so the task stays {parent.task['name']}.")
    spec = dataclasses.replace(spec, settings=settings, inherited=inheritance.passed_on)
    _require_rows_to_tune_on(spec, parent.origin)
    return spec


def _suits_head(parent: Source, splits: Splits, settings: Choices) -> bool:
    stored = registry.stored_settings(parent)
    if stored["name"] != splits.task.name or not splits.whole:
        return False
    found = splits.task.settings_from(splits.whole)
    # Whether the head reads pairs was only guessed.
    has_same_inputs = "pair" in settings.given or found.get("pair") == stored.get("pair", found.get("pair"))
    return has_same_inputs and are_related(found.get("labels", ()), stored["labels"])


def without_an_unsuited_head(start: Start, splits: Splits, settings: Choices) -> Start:
    """An encoder that was converted with its head is a plain start for any other job than that head's."""
    if not isinstance(start, Continued):
        return start
    parent = start.source
    has_the_encoders_head = parent.config.converted_from and not parent.lineage.seen_texts
    if not has_the_encoders_head or _suits_head(parent, splits, settings):
        return start
    labels = f" ({listing(parent.task['labels'])})" if parent.task.get("labels") else ""
    log.info(f"The head of {parent.origin} is for another job, {parent.task['name']}{labels}, so a new one is trained.")
    return start.beginning_with(
        dataclasses.replace(parent, tensors=parent.backbone_tensors(), task={"name": Encoder.name})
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
