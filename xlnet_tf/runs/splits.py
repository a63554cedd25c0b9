"""The rows that a fine-tuning job trains on, evaluates on and predicts."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xlnet_tf.config import TableOptions
from xlnet_tf.data.readers import named_tasks
from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.memory import Input
from xlnet_tf.data.readers.records import Records, Wanted
from xlnet_tf.data.readers.registry import READERS
from xlnet_tf.data.readers.tables import Table
from xlnet_tf.errors import require
from xlnet_tf.runs import held_out
from xlnet_tf.runs.spec import FineTuneSpec
from xlnet_tf.tasks.supervised import Supervised

log = logging.getLogger(__name__)


@dataclass
class Splits:
    by_use: dict[str, Records]  # those of "train", "unlabelled", "eval" and "predict" that were asked for
    trained_on: dict[str, Any]  # what the model stores about its data: the columns, and the held-out part
    whole: Records | None = None  # the training data, before any of it was held out

    def training_texts(self) -> Iterator[str]:
        for use in ("train", "unlabelled"):
            if use in self.by_use:
                yield from self.by_use[use].texts()


def wanted_by(settings: Mapping[str, Any], trained_on: Mapping[str, Any], options: TableOptions) -> Wanted:
    """Labelled data, read as a model's own training data was, unless the user names other columns."""
    columns = {
        role: x for role, x in trained_on.get("columns", {}).items() if not getattr(options, f"{role}_column", None)
    }
    names, skipped = trained_on.get("label_names", ()), trained_on.get("skip_labels", ())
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


def _public_splits(spec: FineTuneSpec, name: str) -> dict[str, Records]:
    job, data, found = spec.job, spec.data, {}
    if job.do_train:
        found["train"] = named_tasks.read_split(name, str(data.data_dir), "train", labelled=True)
    levels: tuple[str, ...] = named_tasks.RACE_LEVELS
    if data.high_only or data.middle_only:
        levels = ("high",) if data.high_only else ("middle",)
    uses = [use for use, is_wanted in (("eval", job.do_eval), ("predict", job.do_predict)) if is_wanted]
    if uses:
        records = named_tasks.read_split(name, str(data.data_dir), data.eval_split, labelled=job.do_eval, levels=levels)
        found |= dict.fromkeys(uses, records)
    return found


def _inputs_to_read(spec: FineTuneSpec) -> dict[str, Input]:
    job, inputs, found = spec.job, spec.inputs, {}
    if spec.scores_predictions and (job.do_eval or job.do_predict):
        inputs = {"eval": inputs.get("eval") or inputs["predict"], **inputs}
    evaluates = job.do_eval or (spec.scores_predictions and job.do_predict)
    if job.do_train or (evaluates and "eval" not in inputs):
        found["train"] = inputs["train"]
    if evaluates and "eval" in inputs:
        found["eval"] = inputs["eval"]
    if job.do_train and "unlabelled" in inputs:
        found["unlabelled"] = inputs["unlabelled"]
    if job.do_predict:
        found["predict"] = inputs["predict"]
    return found


def read_splits(
    spec: FineTuneSpec, cls: type[Supervised], stored: dict[str, Any], training_table: Table | None
) -> Splits:
    """`stored` has the settings of the starting model, if that is for the same task."""
    job = spec.job
    trained_on = {} if job.do_train else dict(stored.get("trained_on", {}))
    if spec.data.task_name:
        found = _public_splits(spec, spec.data.task_name)
        if "train" in found and job.do_eval:
            held_out.warn_of_overlap(found["train"], found["eval"])
        if job.do_train and "unlabelled" in spec.inputs:
            wanted = Wanted(False, "text_pair" in found["train"].inputs)
            found["unlabelled"] = READERS[cls.reader](spec.inputs["unlabelled"], spec.tables, wanted)
        return Splits(found, trained_on, found.get("train"))

    wanted = wanted_by({} if job.do_train else stored, trained_on, spec.tables)
    wanted = wanted._replace(pair=spec.given.get("pair", wanted.pair))
    inputs: dict[str, Input | Table] = dict(_inputs_to_read(spec))
    if training_table:
        inputs["train"] = training_table
    found = {}
    for use, source in inputs.items():
        if use == "predict" and spec.scores_predictions and source == inputs["eval"]:
            found[use] = found["eval"]
            continue
        records = found[use] = READERS[cls.reader](
            source, spec.tables, wanted._replace(labelled=use in ("train", "eval"))
        )
        if len(found) == 1:
            wanted = _like(records, wanted)
    if spec.scores_predictions and "eval" in found and found["eval"].labels is None:
        require(not job.do_eval, f"{inputs['eval']} has no answers to score against.")
        del found["eval"]

    holds_out, whole = job.do_eval and "eval" not in inputs, found.get("train")
    share_and_seed = [spec.data.eval_fraction, spec.training.seed]
    if job.do_train:
        trained_on = {"columns": dict(wanted.columns), "held_out": share_and_seed if holds_out else None}
        if wanted.label_names:
            trained_on["label_names"] = list(wanted.label_names)
        if spec.tables.skip_labels:
            trained_on["skip_labels"] = list(map(label_key, spec.tables.skip_labels.split(",")))
    if holds_out:
        rows = found.pop("train")
        if job.do_train:
            found["train"], found["eval"] = held_out.split(
                rows, spec.tables, spec.data.eval_fraction, spec.training.seed, cls.strata(rows)
            )
            trained_on["held_out_rows"] = held_out.row_hashes(found["eval"])
            if stored.get("trained_on", {}).get("held_out_rows") != trained_on["held_out_rows"]:
                held_out.warn_of_moved_split(found["train"], found["eval"], stored.get("trained_on", {}))
        else:
            found["eval"] = held_out.find_again(rows, trained_on, share_and_seed, cls.strata(rows))
        log.info(f"Holding out {len(found['eval']):,} of the {len(rows):,} rows for evaluation.")
    if "train" in found and "eval" in found:
        held_out.warn_of_overlap(found["train"], found["eval"])
        held_out.warn_of_shared_groups(found["train"], found["eval"], spec.tables)
    if "unlabelled" in found and "eval" in found:
        held_out.warn_of_overlap(found["unlabelled"], found["eval"])
    return Splits(found, trained_on, whole)
