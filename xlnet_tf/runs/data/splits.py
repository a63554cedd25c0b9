"""The rows that a fine-tuning run trains on, evaluates on and predicts."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlnet_tf.config import TableOptions
from xlnet_tf.data.lineage import HeldOutPart, Lineage, Reading
from xlnet_tf.data.readers import named_tasks, sense
from xlnet_tf.data.readers.columns import Wanted, find_column
from xlnet_tf.data.readers.forms import read_in_parts, read_table
from xlnet_tf.data.readers.labels import label_key, label_numbers
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.registry import READERS, ROLES
from xlnet_tf.data.readers.roles import header_names
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.data.readers.tags import has_a_word_a_row
from xlnet_tf.display import Display
from xlnet_tf.errors import require
from xlnet_tf.runs.data import held_out
from xlnet_tf.runs.spec import Spec
from xlnet_tf.runs.start import Resumed, Start, Used, has_early_split
from xlnet_tf.tasks import choosing
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.text.vocabulary import warn_of_unknown

log = logging.getLogger(__name__)

_READING_ORDER = ("train", "eval", "unlabelled", "predict")  # each is read as the first was


@dataclass(frozen=True)
class Splits:
    task: type[Supervised]  # which decided how they were read
    by_use: dict[str, Records]  # those of "train", "unlabelled", "eval" and "predict" that were asked for
    whole: Records | None  # the training data, before any of it was held out. None if nothing is trained
    more_to_predict: Iterable[Records] = ()  # of a large file, the parts after the first, read as they are needed
    reading: Reading | None = None  # how the user's own training file was read
    held_out: HeldOutPart | None = None  # what a run that trains has held out of it

    def training_texts(self) -> Iterator[str]:
        for use in ("train", "unlabelled"):
            if use in self.by_use:
                yield from self.by_use[use].texts()


def wanted_by(settings: Mapping[str, Any], lineage: Lineage) -> Wanted:
    """Returns what to find in labelled data for a model, so that it is read as its training file was."""
    skipped = tuple(map(label_key, lineage.given.get("skip_labels", ())))
    reading = lineage.reading
    return Wanted(True, settings.get("pair"), reading.columns, settings.get("labels", ()), reading.label_names, skipped)


def _like(first: Records, wanted: Wanted) -> Wanted:
    """Returns what to find in later data, so that it is read as the first was."""
    labels = wanted.labels or tuple({label for label in first.labels or () if isinstance(label, str)})
    columns = first.columns if first.table.header else {}
    return wanted._replace(
        pair="text_pair" in first.inputs,
        columns=columns,
        labels=labels,
        label_names=first.label_names or wanted.label_names,
        is_later_file=True,
    )


def _choose_task(spec: Spec, start: Start, display: Display) -> tuple[type[Supervised], dict[str, Input | Table]]:
    """Returns the task and the inputs. Among those, the training table is already read if its form had to decide."""
    inputs: dict[str, Input | Table] = {use: spec.inputs[use] for use in _READING_ORDER if use in spec.inputs}
    asked = spec.data.task_type
    if start.teacher:
        asked = choosing.of_teacher(start.teacher, asked if spec.settings.origin("task_type") != "model" else None).name
    if spec.data.task_name:
        return choosing.of_public_set(spec.data.task_name, asked), inputs
    if asked:
        return choosing.by_name(asked), inputs
    if isinstance(start, Used | Resumed):
        return choosing.of_model(start.source), inputs
    table = read_table(inputs["train"], spec.tables, tagged=None)
    task, reason = choosing.of_table(table, spec.tables)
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
        splits["unlabelled"] = READERS[task.facts.reader](spec.inputs["unlabelled"], spec.tables, wanted)
    return splits


def _divided(spec: Spec, start: Start, rows: Records) -> tuple[Records, Records]:
    """Returns the rows to train on, and those to hold out."""
    share = spec.data.eval_fraction
    seed = spec.settings["seed"]
    if isinstance(start, Used):
        return held_out.find_again(rows, start.lineage)
    if has_early_split(start):
        return held_out.split(rows, spec.tables, share, seed, by_text=False)
    if isinstance(start, Resumed):
        part = start.lineage.held_out
        require(
            part and (part.fraction, part.group_column) == (share, spec.tables.group_column),
            f"The run in {spec.job.model_dir} began with another `eval_fraction=` or `group_column=`, or held nothing "
            "out. Put that back to resume, choose a new `model_dir=`, or start afresh with `overwrite=True`.",
        )
        return held_out.find_again(rows, start.lineage)
    earlier = [model.lineage for model in (start.source, start.teacher, start.baseline) if model]
    return held_out.split(rows, spec.tables, share, seed, earlier)


def _later_parts(
    read: Callable[..., Records], parts: Iterator[Any], options: TableOptions, splits: dict[str, Records]
) -> Iterator[Records]:
    """Reads the rest of the file to predict, by the columns of its first part."""
    first = splits["predict"]
    for table in parts:
        yield read(table, options, _like(first, Wanted(False))._replace(columns=first.columns))


def _first_wanted(spec: Spec, start: Start, task: type[Supervised]) -> Wanted:
    """Returns what to find in the first file that the run reads."""
    wanted = Wanted(labelled=True)
    if stored := start.settings_for(task):
        if isinstance(start, Used):
            wanted = wanted_by(stored, start.lineage)
        elif isinstance(start, Resumed):  # the columns are not guessed again
            wanted = Wanted(labelled=True, columns=start.lineage.reading.columns)
    return wanted._replace(pair=spec.settings.given.get("pair", wanted.pair))


def _parts_to_predict(
    source: Input | Table, task: type[Supervised], options: TableOptions, wanted: Wanted
) -> Iterator[Input | Table]:
    """Yields the file to predict: a large one in parts, where its rows can be read apart."""
    if task.facts.prediction_files or isinstance(source, Table):
        yield source
        return
    is_tagged = task.facts.reader == "tags"
    parts = read_in_parts(source, options, wanted.columns.values(), is_tagged, header_names(ROLES[task.facts.reader]))
    first = next(parts)
    if is_tagged and has_a_word_a_row(first):  # a part could end inside a sentence
        yield source
        return
    yield first
    yield from parts


def _reading_of(rows: Records, wanted: Wanted) -> Reading:
    """`wanted` is what later files were read by."""
    label_type = "" if wanted.label_names else rows.table.types.get(wanted.columns.get("label", ""), "")
    return Reading(columns=dict(wanted.columns), label_names=tuple(wanted.label_names), label_type=label_type)


def _read_files(spec: Spec, start: Start, task: type[Supervised], inputs: Mapping[str, Input | Table]) -> Splits:
    wanted = _first_wanted(spec, start, task)
    read = READERS[task.facts.reader]
    by_use: dict[str, Records] = {}
    later_parts: Iterator[Records] = iter(())
    for use, source in inputs.items():
        if use == "predict":
            parts = _parts_to_predict(source, task, spec.tables, wanted)
            source = next(parts)
            later_parts = _later_parts(read, parts, spec.tables, by_use)
        by_use[use] = read(source, spec.tables, wanted._replace(labelled=use in ("train", "eval")))
        if len(by_use) == 1:
            wanted = _like(by_use[use], wanted)
        if use == "train" and spec.more_training_files:
            more = [read(path, spec.tables, wanted) for path in spec.more_training_files]
            by_use[use] = by_use[use].joined(more, f"the {len(more) + 1:,} training files")
            wanted = _like(by_use[use], wanted._replace(labels=() if start.trains else wanted.labels))
    if not start.trains:
        return Splits(task, by_use, None, later_parts)
    sense.check(by_use["train"])
    return Splits(task, by_use, by_use["train"], later_parts, _reading_of(by_use["train"], wanted))


def _with_evaluation_rows(spec: Spec, start: Start, splits: Splits) -> Splits:
    """With no file to evaluate on, a part of the training file is held out, or questions that have answers are used."""
    by_use = dict(splits.by_use)
    part = None
    if spec.job.do_eval and "eval" not in by_use and spec.settings["eval_fraction"]:
        rows = by_use.pop("train")
        training, by_use["eval"] = _divided(spec, start, rows)
        if start.trains:
            by_use["train"] = training
            part = held_out.describe(by_use["eval"], spec.data.eval_fraction, spec.tables)
        log.info(f"Holding out {len(by_use['eval']):,} of the {len(rows):,} rows for evaluation.")
    if "predict" in by_use and by_use["predict"].labels is not None:
        by_use.setdefault("eval", by_use["predict"])
    require("eval" in by_use or not spec.job.do_eval, f"{spec.inputs.get('predict')} has no answers to score against.")
    return dataclasses.replace(splits, by_use=by_use, held_out=part)


def read_splits(spec: Spec, start: Start, display: Display) -> Splits:
    task, inputs = _choose_task(spec, start, display)
    if spec.data.task_name:
        by_use = _public_splits(spec, task, spec.data.task_name)
        splits = Splits(task, by_use, by_use.get("train"))
    else:
        splits = _with_evaluation_rows(spec, start, _read_files(spec, start, task, inputs))
    if not start.trains or "eval" not in splits.by_use:
        return splits
    by_use = dict(splits.by_use)
    held_out.warn_of_shared_groups(by_use["train"], by_use["eval"], spec.tables)
    is_checked = "unlabelled" in by_use and not has_early_split(start)
    if is_checked and (others := held_out.without(by_use.pop("unlabelled"), by_use["eval"])):
        by_use["unlabelled"] = others
    return dataclasses.replace(splits, by_use=by_use)


def for_training(task: Supervised, records: Records, options: TableOptions, has_weights: bool = True) -> Prepared:
    """Prepares rows to learn from. Their weights are scaled to a mean of 1, so that they change no rate."""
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
            examples = data.examples
            row_starts = examples.starts[: len(examples.lengths) : examples.group or 1]
            warn_of_unknown(task.tokenizer, examples.tokens["input_ids"], records.title, row_starts)
    return {use: prepared[id(records)] for use, records in splits.by_use.items()}
