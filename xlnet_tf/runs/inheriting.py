"""The settings of a fine-tuning task: what the data decides, then what was given, and then the starting model's own."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from xlnet_tf.config import from_mapping
from xlnet_tf.config.choices import Choices
from xlnet_tf.config.fields import field_names, tuned_settings
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.config.tasks import PoolingSettings
from xlnet_tf.data.readers.labels import are_among, in_named_order, label_key, shared_labels
from xlnet_tf.data.readers.named_tasks import NAMED_TASKS
from xlnet_tf.errors import listing, require
from xlnet_tf.runs.data import teacher
from xlnet_tf.runs.data.splits import Splits
from xlnet_tf.runs.start import Start
from xlnet_tf.serving import gate
from xlnet_tf.tasks import registry
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.weights.source import Source

log = logging.getLogger(__name__)

_ABOUT_THE_LABELS = ("class_weights", "positive_label", "predict_threshold")
_FOR_SOME_READERS = {
    "negative_column": (("pairs",), '`task_type="contrastive"`'),
    "option_columns": (("choices",), '`task_type="multiple_choice"`'),
    "skip_labels": (("classes", "texts"), "classification and regression"),
}


def _without_other_tasks(settings: Choices, task: type[Supervised]) -> Choices:
    own = field_names(task.Settings)
    fields = (field for other in registry.SUPERVISED.values() for field in dataclasses.fields(other.Settings))
    others = {field.name: field.default for field in fields if field.name not in own}
    misfits = [name for name, value in settings.given.items() if others.get(name, value) != value]
    misfits += set(settings.section(TuningOptions).requested) - set(tuned_settings(task.Settings).values())
    require(not misfits, f"{listing(f'`{name}=`' for name in misfits)} does not go with the task {task.name}.")
    for name, (readers, purpose) in _FOR_SOME_READERS.items():
        is_used = settings[name] and settings[name] not in ("none", ("none",))
        require(task.reader in readers or not is_used, f"`{name}=` is for {purpose}, not for {task.name}.")
    return settings.without(*others)


def _kept_for_training(source: Source, stored: dict[str, Any], from_data: dict[str, Any]) -> dict[str, Any]:
    """All of the starting model's settings, if the data has that model's labels or adds some."""
    known = stored.get("labels", ()) if "labels" in source.task else ()
    if "labels" not in from_data or (known and are_among(from_data["labels"], known)):
        return stored
    if not shared_labels(from_data["labels"], known):
        return {}
    return {name: value for name, value in stored.items() if name not in _ABOUT_THE_LABELS}


def _say_what_changes(source: Source, task: type[Supervised], settings: Choices) -> None:
    if source.task["name"] != task.name:
        log.warning(
            f"{source.origin} is a model for {source.task['name']}, and this run trains it for {task.name}. "
            "`task_type=` chooses."
        )
        return
    before = vars(from_mapping(task.Settings, registry.stored_settings(source)))
    now = vars(settings.section(task.Settings))
    changed = [name for name in now if name in source.task and name not in settings.given and before[name] != now[name]]
    tuned = tuned_settings(task.Settings)
    if dropped := [name for name in changed if name in tuned]:
        log.info(
            f"What was tuned for {source.origin} does not hold for new weights, and is dropped: {listing(dropped)}."
        )

    def shown(value: Any) -> str:
        return listing(value) if isinstance(value, tuple) else repr(value)

    if changes := [f"{x} from {shown(before[x])} to {shown(now[x])}" for x in changed if x not in tuned]:
        log.warning(f"The data is not what {source.origin} was trained on, so these change: {'; '.join(changes)}.")


def _added_at_the_end(labels: Sequence[str], earlier: Sequence[str]) -> tuple[str, ...]:
    """Clients know a label by its place, so those of the version in service, or of the starting model, keep theirs."""
    has_them_all = set(map(label_key, earlier)) <= set(map(label_key, labels))
    return in_named_order(labels, earlier if has_them_all else ())


def task_settings(settings: Choices, start: Start, splits: Splits) -> Choices:
    task = splits.task
    settings = _without_other_tasks(settings, task)
    kept = start.settings_for(task)
    trains_on = start.source if splits.whole and not start.progress else None  # a model that gets new weights
    from_data: dict[str, Any] = {}
    if splits.whole:
        require(
            splits.whole.labels is not None or settings.given.get("min_score") is None,
            f"`min_score=` needs scores, and {splits.whole.title} has none that is recognised. See `label_column=`.",
        )
        from_data = task.settings_from(splits.whole)
        kept = _kept_for_training(trains_on, kept, from_data) if trains_on else kept
        if "labels" in from_data and are_among(from_data["labels"], kept.get("labels", ())):
            if absent := len(kept["labels"]) - len(from_data["labels"]):
                log.info(f"The data lacks {absent:,} of the model's labels. It keeps them all.")
            from_data["labels"] = tuple(kept["labels"])  # in its order, so that its head can be kept
        elif "labels" in from_data and not splits.whole.label_names:
            served = gate.in_service(settings["export_dir"]).get("labels") if settings["export_dir"] else None
            from_data["labels"] = _added_at_the_end(from_data["labels"], served or kept.get("labels", ()))
    elif splits.by_use and "pair" not in kept:
        from_data = {"pair": "text_pair" in next(iter(splits.by_use.values())).inputs}
    if public := NAMED_TASKS.get(settings["task_name"]):
        from_data["pair"] = public.pair
        has_them = set(map(label_key, kept.get("labels", ()))) == set(public.labels)
        if task.name == public.task and (splits.whole or not has_them):
            from_data["labels"] = public.labels
    if start.teacher:
        from_data |= teacher.settings_for_student(start.teacher, from_data)
    if trains_on or settings["eval_all_ckpt"]:  # what was tuned holds for the source's weights only
        kept = {name: value for name, value in kept.items() if name not in tuned_settings(task.Settings)}
    if start.source:
        kept = {name: x for name, x in start.source.task.items() if name in field_names(PoolingSettings)} | kept

    own = field_names(task.Settings)
    settings = settings.suggest("model", {name: value for name, value in kept.items() if name in own})
    settings = settings.settle("data", {name: value for name, value in from_data.items() if name in own})
    if trains_on and registry.is_fine_tuned(trains_on):
        _say_what_changes(trains_on, task, settings)
    return settings.suggest("default", {"task_type": task.name}).completed(settings.section(task.Settings))
