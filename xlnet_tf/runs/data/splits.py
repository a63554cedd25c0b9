"""The rows that a fine-tuning run trains on, evaluates on and predicts."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import named_tasks
from xlnet_tf.data.readers.forms import read_table
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Start
from xlnet_tf.tasks import choosing
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.vocabulary import warn_of_unknown

log = logging.getLogger(__name__)

_READING_ORDER = ("train", "eval", "unlabelled", "predict")  # each is read as the first was


@dataclass(frozen=True)
class Splits:
    task: type[Supervised]  # which decided how they were read
    by_use: dict[str, Records]  # those of "train", "unlabelled", "eval" and "predict" that were asked for
    trained_on: dict[str, Any]  # what the model stores about its data: the columns, and the held-out part
    whole: Records | None  # the training data, before any of it was held out. None if nothing is trained

    def training_texts(self) -> Iterator[str]:
        for use in ("train", "unlabelled"):
            if use in self.by_use:
                yield from self.by_use[use].texts()


def wanted_by(settings: Mapping[str, Any], trained_on: Mapping[str, Any], options: TableOptions) -> Wanted:
    """Labelled data, read as a model's own training data was, unless the user names other columns."""
    columns = {
        role: x for role, x in trained_on.get("columns", {}).items() if not getattr(options, f"{role}_column", None)
    }
    names = trained_on.get("label_names", ())
    skipped = trained_on.get("skip_labels", ())
    return Wanted(True, settings.get("pair"), columns, settings.get("labels", ()), names, skipped)


def _like(first: Records, wanted: Wanted) -> Wanted:
    """Later data is read as the first was."""
    labels = wanted.labels or tuple({label for label in first.labels or () if isinstance(label, str)})
    columns = first.columns if first.table.header else {}
    return wanted._replace(
        pair="text_pair" in first.inputs,
        columns=columns,
        labels=labels,
        label_names=first.label_names or wanted.label_names,
    )


def _choose_task(spec: Spec, start: Start, display: Display) -> tuple[type[Supervised], dict[str, Input | Table]]:
    """With the inputs, among which the training table is already read if it had to be."""
    inputs: dict[str, Input | Table] = {use: spec.inputs[use] for use in _READING_ORDER if use in spec.inputs}
    asked = spec.data.task_type
    if start.teacher:
        asked = choosing.of_teacher(start.teacher, asked).name
    if spec.data.task_name:
        return choosing.of_public_set(spec.data.task_name, asked), inputs
    if asked:
        return choosing.by_name(asked), inputs
    if not spec.job.do_train:
        return choosing.of_model(start.source), inputs
    table = read_table(inputs["train"], spec.tables, tagged=None)
    if start.progress:
        return choosing.of_model(start.source), inputs | {"train": table}
    task, reason = choosing.of_table(table, spec.tables, start.source)
    if reason:
        display.say(reason)
    return task, inputs | {"train": table}


def _public_splits(spec: Spec, task: type[Supervised], name: str) -> dict[str, Records]:
    job = spec.job
    data = spec.data
    splits = {}
    if job.do_train:
        splits["train"] = named_tasks.read_split(name, str(data.data_dir), "train", labelled=True)
    levels: tuple[str, ...] = named_tasks.RACE_LEVELS
    if data.high_only or data.middle_only:
        levels = ("high",) if data.high_only else ("middle",)
    if uses := [use for use, is_wanted in (("eval", job.do_eval), ("predict", job.do_predict)) if is_wanted]:
        records = named_tasks.read_split(name, str(data.data_dir), data.eval_split, labelled=job.do_eval, levels=levels)
        splits |= dict.fromkeys(uses, records)
    if "unlabelled" in spec.inputs:
        wanted = Wanted(False, "text_pair" in splits["train"].inputs)
        splits["unlabelled"] = READERS[task.reader](spec.inputs["unlabelled"], spec.tables, wanted)
    return splits


def _own_splits(
    spec: Spec, task: type[Supervised], inputs: Mapping[str, Input | Table], stored: dict[str, Any]
) -> Splits:
    """`stored` has the settings of the starting model, if that is for the same task."""
    job = spec.job
    earlier = stored.get("trained_on", {})
    trained_on = {} if job.do_train else earlier
    wanted = wanted_by({} if job.do_train else stored, trained_on, spec.tables)
    if spec.settings["pair"] is not None:
        wanted = wanted._replace(pair=spec.settings["pair"])
    splits: dict[str, Records] = {}
    for use, source in inputs.items():
        splits[use] = READERS[task.reader](source, spec.tables, wanted._replace(labelled=use in ("train", "eval")))
        if len(splits) == 1:
            wanted = _like(splits[use], wanted)
    whole = splits["train"] if job.do_train else None
    holds_out = job.do_eval and "eval" not in inputs and spec.settings["eval_fraction"]
    if job.do_train:
        trained_on = {"columns": dict(wanted.columns)}
        if wanted.label_names:
            trained_on["label_names"] = list(wanted.label_names)
        if spec.tables.skip_labels:
            trained_on["skip_labels"] = list(map(label_key, spec.tables.skip_labels))
    if holds_out:
        rows = splits.pop("train")
        if job.do_train:
            splits["train"], splits["eval"] = held_out.split(
                rows, spec.tables, spec.data.eval_fraction, spec.settings["seed"]
            )
            trained_on["held_out_rows"] = held_out.row_hashes(splits["eval"])
            if earlier.get("held_out_rows") != trained_on["held_out_rows"]:
                held_out.warn_of_moved_split(splits["train"], splits["eval"], earlier)
        else:
            splits["eval"] = held_out.find_again(rows, trained_on)
        log.info(f"Holding out {len(splits['eval']):,} of the {len(rows):,} rows for evaluation.")
    if "predict" in splits and splits["predict"].labels is not None:  # as questions may come with their answers
        splits.setdefault("eval", splits["predict"])
    require("eval" in splits or not job.do_eval, f"{inputs.get('predict')} has no answers to score against.")
    return Splits(task, splits, trained_on, whole)


def read_splits(spec: Spec, start: Start, display: Display) -> Splits:
    task, inputs = _choose_task(spec, start, display)
    stored = start.settings_for(task)
    if spec.data.task_name:
        by_use = _public_splits(spec, task, spec.data.task_name)
        splits = Splits(task, by_use, {} if spec.job.do_train else stored.get("trained_on", {}), by_use.get("train"))
    else:
        splits = _own_splits(spec, task, inputs, stored)
    if evaluation := splits.by_use.get("eval"):
        for use in splits.by_use.keys() & {"train", "unlabelled"}:
            held_out.warn_of_overlap(splits.by_use[use], evaluation)
        if "train" in splits.by_use:
            held_out.warn_of_shared_groups(splits.by_use["train"], evaluation, spec.tables)
    return splits


def prepare(task: Supervised, splits: Splits) -> dict[str, Prepared]:
    """All the data is tokenized, and so checked, before any training starts. Rows with two uses are so only once."""
    prepared: dict[int, Prepared] = {}
    for use, records in splits.by_use.items():
        if id(records) not in prepared:
            prepared[id(records)] = data = task.prepare(records, training=use in ("train", "unlabelled"))
            warn_of_unknown(task.tokenizer, data.examples.tokens["input_ids"], records.title)
    return {use: prepared[id(records)] for use, records in splits.by_use.items()}
