"""The settings of a fine-tuning task. The data decides some; then come the given ones, and the starting model's own."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from xlnet_tf.config import Trait, from_mapping
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, names_with, tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.reading import NONE
from xlnet_tf.config.tasks import UNKNOWN_POOLING, PoolingSettings
from xlnet_tf.data.readers.labels import are_among, are_related, describe_change, in_named_order, label_key
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import listing, require
from xlnet_tf.runs import defaults, inheriting
from xlnet_tf.runs.data import teacher
from xlnet_tf.runs.data.splits import Splits
from xlnet_tf.runs.start import Continued, Resumed, Start, Used
from xlnet_tf.serving import gate
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.supervised import Situation, Supervised
from xlnet_tf.text.tokenizer import Tokenizer
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

Values = dict[str, Any]


def _defaults_of(task: type[Supervised]) -> Values:
    return {field.name: field.default for field in dataclasses.fields(task.Settings)}


def _require_a_reader_for(settings: Choices, task: type[Supervised]) -> None:
    """Refuses a setting that only the readers of other tasks take."""
    for other in registry.SUPERVISED.values():
        for name in set(other.facts.reader_settings) - set(task.facts.reader_settings):
            users = [x.name for x in registry.SUPERVISED.values() if name in x.facts.reader_settings]
            is_off = settings[name] in (None, (), NONE, (NONE,))
            require(is_off, f"`{name}=` is for {' and '.join(users)}, not for {task.name}.")


def _for_task(settings: Choices, task: type[Supervised]) -> Choices:
    """Returns the settings with all of this task's and none of another's. One that was given for another is refused."""
    own = _defaults_of(task)
    others: Values = {}
    for other in registry.SUPERVISED.values():
        others |= {name: value for name, value in _defaults_of(other).items() if name not in own}
    misfits = [name for name, value in settings.given.items() if others.get(name, value) != value]
    misfits += set(settings.section(TuningOptions).requested) - set(tuned_settings(task.Settings).values())
    require(not misfits, f"{listing(f'`{name}=`' for name in misfits)} does not go with the task {task.name}.")
    _require_a_reader_for(settings, task)
    return settings.without(*others).with_new(own)


def _without(values: Values, names: Sequence[str]) -> Values:
    return {name: value for name, value in values.items() if name not in names}


def _from_the_model(settings: Choices, start: Start, task: type[Supervised], labels: Sequence[str] | None) -> Values:
    """Returns those of the starting model's settings that hold for this run. `labels` are the training data's."""
    stored = start.settings_for(task)
    if isinstance(start, Continued) and labels is not None:
        known = start.source.task.get("labels") and stored.get("labels", ())  # another library's may have no names
        if not (known and are_related(labels, known)):
            stored = {}
        elif not are_among(labels, known):
            stored = _without(stored, names_with(Trait.ABOUT_THE_LABELS, task.Settings))
    if not stored or not (isinstance(start, Continued) or settings["eval_all_ckpt"]):
        return stored
    # What was tuned holds for the stored weights only. A threshold that was given holds for any.
    given = inheriting.still_holding(start.lineage.given, settings.given, task)
    return _without(stored, [name for name in tuned_settings(task.Settings) if name not in given])


def _ordered_labels(labels: Sequence[str], known: Sequence[str], rows: Records, settings: Choices) -> tuple[str, ...]:
    """Clients know a label by its place, so those of the version in service, or of the starting model, keep theirs."""
    if are_among(labels, known):
        return tuple(known)
    if rows.label_names and settings.origin("label_names") != "model":
        return tuple(labels)
    served = gate.in_service(settings["export_dir"]).get("labels") if settings["export_dir"] else None
    earlier = served or known
    return in_named_order(labels, earlier if are_among(earlier, labels) else ())


def _of_public_set(name: str, task: type[Supervised], known: Sequence[str], trains: bool) -> Values:
    public = NAMED_TASKS[name]
    values: Values = {"pair": public.pair}
    has_them = set(map(label_key, known)) == set(public.labels)
    if task.name == public.task and (trains or not has_them):
        values["labels"] = public.labels
    return values


def _from_the_data(settings: Choices, start: Start, splits: Splits, found: Values, kept: Values) -> Values:
    """Returns the settings that the data decides. `found` has those of the training rows, and `kept` the model's."""
    values = dict(found)
    known = kept.get("labels", ())
    if splits.whole and "labels" in values:
        values["labels"] = _ordered_labels(values["labels"], known, splits.whole, settings)
    if not splits.whole and splits.by_use and "pair" not in kept:
        values["pair"] = "text_pair" in next(iter(splits.by_use.values())).inputs
    if name := settings["task_name"]:
        values |= _of_public_set(name, splits.task, known, start.trains)
    if start.teacher:
        values |= teacher.settings_for_student(start.teacher, values)
    return values


def _shown(value: Any) -> str:
    return listing(value) if isinstance(value, tuple) else repr(value)


def _say_how_labels_change(before: Sequence[str], now: Sequence[str], rows: Records) -> None:
    if not are_related(now, before):
        log.warning(
            f"The labels are not the starting model's ({describe_change(before, now)}), so its head starts anew."
        )
        return
    if change := describe_change(before, now):
        log.info(f"The labels change ({change}).")
    with_rows = rows.label_counts()
    # A tagger has an I- tag for each kind, whether its data has or not.
    missing = [label for label in before if label_key(label) not in with_rows and not label.upper().startswith("I-")]
    if not missing:
        return
    fate = "keeps them, but will forget them" if are_among(before, now) else "loses them"
    log.warning(
        f"{len(missing):,} of the model's {len(before):,} labels are missing from {rows.title}: {listing(missing, 5)}. "
        f"The model {fate}, so include their rows. If the data is for another job, give its labels other names."
    )


def _say_what_changes(parent: Source, task: type[Supervised], settings: Choices, rows: Records) -> None:
    if parent.task["name"] != task.name:
        log.warning(
            f"{parent.origin} is a model for {parent.task['name']}, and this run trains it for {task.name}. "
            "`task_type=` chooses."
        )
        return
    before = vars(from_mapping(task.Settings, registry.stored_settings(parent)))
    tuned = tuned_settings(task.Settings)
    dropped = []
    changes = []
    for name, value in vars(settings.section(task.Settings)).items():
        if name == "labels" and parent.task.get("labels"):
            _say_how_labels_change(before[name], value, rows)
            continue
        if name not in parent.task or settings.is_given(name) or before[name] == value:
            continue
        if name not in tuned:
            changes.append(f"{name} from {_shown(before[name])} to {_shown(value)}")
        elif tuned[name] not in settings.pinned:  # or else it is fitted again
            dropped.append(name)
    if dropped:
        log.info(
            f"What was tuned for {parent.origin} does not hold for new weights, and is dropped: {listing(dropped)}."
        )
    if changes:
        log.warning(f"The data is not what {parent.origin} was trained on, so these change: {'; '.join(changes)}.")


def _with_inherited(settings: Choices, start: Start, task: type[Supervised], kept: Values) -> Choices:
    """The starting model's values are suggestions, which the data may outgrow. Those that a user gave it are pinned."""
    own = field_names(task.Settings)
    pooling = {name: start.source.task.get(name) for name in field_names(PoolingSettings)} if start.source else {}
    values = {name: value for name, value in pooling.items() if value not in (None, UNKNOWN_POOLING)} | kept
    values = {name: value for name, value in values.items() if name in own}
    settings = settings.suggest("model", values)
    if isinstance(start, Used):
        return settings
    given = inheriting.still_holding(start.lineage.given, settings.given, task)
    return settings.pin("model", {name: value for name, value in values.items() if name in given and name in kept})


def choose(settings: Choices, start: Start, splits: Splits, tokenizer: Tokenizer | None) -> Choices:
    task = splits.task
    settings = _for_task(settings, task)
    found = task.settings_from(splits.whole) if splits.whole else {}
    kept = _from_the_model(settings, start, task, found.get("labels"))
    decided = _from_the_data(settings, start, splits, found, kept)
    settings = _with_inherited(settings, start, task, kept)
    settings = settings.settle("data", {name: decided[name] for name in field_names(task.Settings) if name in decided})

    is_resumed = isinstance(start, Resumed)
    rows = None if is_resumed else splits.whole
    situation = Situation(start.source, tokenizer, rows, is_resumed, defaults.follows_2019(settings))
    settings = task.choose_settings(settings, situation)
    if isinstance(start, Continued) and rows:
        _say_what_changes(start.source, task, settings, rows)
    settings = settings.suggest(settings.origin("task_type"), {"task_type": task.name})
    return settings.completed(settings.section(task.Settings))
