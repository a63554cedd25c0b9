"""The rows that a fine-tuning run trains on, evaluates on and predicts."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data import seen
from xlnet_tf.data.readers import named_tasks, sense
from xlnet_tf.data.readers.columns import Wanted, find_column
from xlnet_tf.data.readers.forms import read_in_parts, read_table
from xlnet_tf.data.readers.labels import label_key, label_numbers
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.data.readers.tags import has_a_word_a_row
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import EARLIER_DIVISION, Start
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
    more_to_predict: Iterable[Records] = ()  # of a large file, the parts after the first, read as they are needed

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


def _divided(spec: Spec, start: Start, rows: Records, stored: dict[str, Any]) -> tuple[Records, Records]:
    """The rows to train on, and those to hold out. `stored` is the starting model's `trained_on`."""
    share = spec.data.eval_fraction
    seed = spec.settings["seed"]
    if not spec.job.do_train:
        return held_out.find_again(rows, stored)
    if start.keeps_its_data:
        return held_out.split(rows, spec.tables, share, seed, by_text=False)
    if start.progress:
        require(
            stored.get("held_out_by") == [share, spec.tables.group_column],
            f"The run in {spec.job.model_dir} began with another `eval_fraction=` or `group_column=`, or held nothing "
            "out. Put that back to resume, choose a new `model_dir=`, or start afresh with `overwrite=True`.",
        )
        return held_out.find_again(rows, stored)
    earlier = [*start.trained_on(), start.baseline.task.get("trained_on", {}) if start.baseline else {}]
    return held_out.split(rows, spec.tables, share, seed, earlier)


def _later_parts(
    read: Callable[..., Records], parts: Iterator[Any], options: TableOptions, splits: dict[str, Records]
) -> Iterator[Records]:
    """Of the file to predict, by the columns of its first part."""
    first = splits["predict"]
    columns = {f"{role}_column": first.columns[role] for role in ("text", "text_pair") if role in first.columns}
    for table in parts:
        yield read(table, dataclasses.replace(options, **columns), _like(first, Wanted(False)))  # type: ignore[arg-type]


def _own_splits(spec: Spec, start: Start, task: type[Supervised], inputs: Mapping[str, Input | Table]) -> Splits:
    job = spec.job
    stored = start.settings_for(task)
    earlier = stored.get("trained_on", {})
    trained_on = {} if job.do_train else earlier
    wanted = wanted_by({} if job.do_train else stored, trained_on, spec.tables)
    if start.progress:  # the columns are not guessed again
        wanted = wanted._replace(columns=wanted_by({}, earlier, spec.tables).columns)
    if spec.settings["pair"] is not None:
        wanted = wanted._replace(pair=spec.settings["pair"])
    read = READERS[task.reader]
    splits: dict[str, Records] = {}
    later: Iterator[Records] = iter(())
    for use, source in inputs.items():
        if use == "predict" and not (task.prediction_files or isinstance(source, Table)):
            parts = read_in_parts(source, spec.tables, wanted.columns.values(), tagged=task.reader == "tags")
            first = next(parts)
            could_cut_a_sentence = task.reader == "tags" and isinstance(first, Table) and has_a_word_a_row(first)
            if not could_cut_a_sentence:
                source = first
                later = _later_parts(read, parts, spec.tables, splits)
        splits[use] = read(source, spec.tables, wanted._replace(labelled=use in ("train", "eval")))
        if len(splits) == 1:
            wanted = _like(splits[use], wanted)
        if use == "train" and spec.more_training_files:
            more = [read(path, spec.tables, wanted) for path in spec.more_training_files]
            splits[use] = splits[use].joined(more, f"the {len(more) + 1:,} training files")
            wanted = _like(splits[use], wanted._replace(labels=() if job.do_train else wanted.labels))
    whole = splits["train"] if job.do_train else None
    if whole:
        sense.check(whole)
        trained_on = {"columns": dict(wanted.columns)}
        if wanted.label_names:
            trained_on["label_names"] = list(wanted.label_names)
        if (kind := splits["train"].table.types.get(wanted.columns.get("label", ""))) and not wanted.label_names:
            trained_on["label_type"] = kind
        if spec.tables.skip_labels:
            trained_on["skip_labels"] = list(map(label_key, spec.tables.skip_labels))
    if job.do_eval and "eval" not in inputs and spec.settings["eval_fraction"]:
        rows = splits.pop("train")
        training, splits["eval"] = _divided(spec, start, rows, earlier)
        if job.do_train:
            splits["train"] = training
            trained_on["held_out_rows"] = held_out.row_hashes(splits["eval"])
            trained_on["held_out_by"] = [spec.data.eval_fraction, spec.tables.group_column]
        log.info(f"Holding out {len(splits['eval']):,} of the {len(rows):,} rows for evaluation.")
    if "predict" in splits and splits["predict"].labels is not None:  # as questions may come with their answers
        splits.setdefault("eval", splits["predict"])
    require("eval" in splits or not job.do_eval, f"{inputs.get('predict')} has no answers to score against.")
    return Splits(task, splits, trained_on, whole, later)


def read_splits(spec: Spec, start: Start, display: Display) -> Splits:
    task, inputs = _choose_task(spec, start, display)
    if spec.data.task_name:
        by_use = _public_splits(spec, task, spec.data.task_name)
        trained_on = {} if spec.job.do_train else start.settings_for(task).get("trained_on", {})
        splits = Splits(task, by_use, trained_on, by_use.get("train"))
    else:
        splits = _own_splits(spec, start, task, inputs)
    if not spec.job.do_train:
        return splits
    by_use = dict(splits.by_use)
    if evaluation := by_use.get("eval"):
        held_out.warn_of_shared_groups(by_use["train"], evaluation, spec.tables)
        is_checked = "unlabelled" in by_use and not start.keeps_its_data
        if is_checked and (others := held_out.without(by_use.pop("unlabelled"), evaluation)):
            by_use["unlabelled"] = others
    hashes = np.concatenate([seen.by(*start.trained_on()), seen.hashes(by_use["train"])])
    marks = {EARLIER_DIVISION: True} if start.keeps_its_data else {}
    return dataclasses.replace(
        splits, by_use=by_use, trained_on=splits.trained_on | {seen.KEY: seen.encode(hashes)} | marks
    )


def for_training(task: Supervised, records: Records, options: TableOptions, has_weights: bool = True) -> Prepared:
    """With each row's weight, scaled to a mean of 1 so that it changes no rate."""
    data = task.prepare(records, training=True)
    if not options.weight_column:
        return data
    if not has_weights:
        return data._replace(examples=data.examples.with_fields(row_weight=np.ones(len(data.examples), np.float32)))
    table = data.records.table
    weights = label_numbers(
        table.column(find_column(table, options.weight_column, "weight_column")), table.where, "weight"
    )
    require(weights.min() >= 0 and weights.any(), f"{table.path}: no weight may be negative, and one must be above 0.")
    counts = np.diff([*data.first_examples, len(data.examples)]) if data.first_examples else 1
    return data._replace(examples=data.examples.with_fields(row_weight=np.repeat(weights / weights.mean(), counts)))


def prepare(task: Supervised, splits: Splits, options: TableOptions) -> dict[str, Prepared]:
    """All the data is tokenized, and so checked, before any training starts. Rows with two uses are so only once."""
    prepared: dict[int, Prepared] = {}
    for use, records in splits.by_use.items():
        if id(records) not in prepared:
            is_learned = use in ("train", "unlabelled")
            data = for_training(task, records, options, use == "train") if is_learned else task.prepare(records)
            prepared[id(records)] = data
            warn_of_unknown(task.tokenizer, data.examples.tokens["input_ids"], records.title)
    return {use: prepared[id(records)] for use, records in splits.by_use.items()}
