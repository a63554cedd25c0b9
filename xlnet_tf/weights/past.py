"""A model's lineage and its judgement as JSON: as model folder 2 stores them, and from what model folder 1 stored."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from xlnet_tf.config import from_mapping
from xlnet_tf.config.fields import split_list
from xlnet_tf.config.jobs import TuningOptions
from xlnet_tf.data.lineage import HeldOutPart, Lineage, Reading, Tuned
from xlnet_tf.data.readers.tables import KNOWN_NAMES, key
from xlnet_tf.weights.judgement import Check, Judgement, Refusal

_WITHOUT_LABELS = ("encoder", "pretraining")
_COLUMN_SETTINGS = {
    "text": "text_column",
    "text_pair": "text_pair_column",
    "label": "label_column",
    "negative": "negative_column",
    "options": "option_columns",
}


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def lineage_as_json(lineage: Lineage, in_place: bool = False) -> dict[str, Any]:
    """Only the folder that already holds hashes with labels keeps them, when it is updated `in_place`."""
    stored = dataclasses.asdict(lineage)
    if lineage.held_out and not (in_place and lineage.held_out.labelled_rows):
        del stored["held_out"]["labelled_rows"]
    return stored


def _tuned(texts: str, stored: Mapping[str, Any]) -> Tuned:
    options = from_mapping(TuningOptions, stored["options"])
    return Tuned(texts=texts, options=options, settings=_with_tuples(stored["settings"]))


def lineage_from_json(stored: Mapping[str, Any]) -> Lineage:
    parts = {
        "given": _with_tuples(stored["given"]),
        "reading": from_mapping(Reading, stored["reading"]),
        "held_out": stored["held_out"] and from_mapping(HeldOutPart, stored["held_out"]),
        "tunings": tuple(_tuned(tuning["texts"], tuning) for tuning in stored["tunings"]),
    }
    return from_mapping(Lineage, {**stored, **parts})


def judgement_as_json(judgement: Judgement) -> dict[str, Any]:
    return dataclasses.asdict(judgement)


def judgement_from_json(stored: Mapping[str, Any]) -> Judgement:
    return Judgement(tuple(Refusal(Check(x["check"]), x["rows"], x["subject"]) for x in stored["refusals"]))


def unrecorded_lineage(task: str) -> Lineage:
    """Returns that of a model for this task that came with no record of its past."""
    return Lineage(lists_all_seen=task in _WITHOUT_LABELS)


# Model folder 1 kept a dict of notes, `trained_on`, among the task's settings. Each release added keys to it.


def _given_columns(columns: Mapping[str, str]) -> dict[str, Any]:
    """Folder 1 does not say which columns the user named. One with a usual name would be found again anyway."""
    given: dict[str, Any] = {}
    for role, names in columns.items():
        if role in _COLUMN_SETTINGS and key(names) not in KNOWN_NAMES:
            given[_COLUMN_SETTINGS[role]] = tuple(split_list(names)) if role == "options" else names
    return given


def _given_for_tuning(task: Mapping[str, Any], tunings: tuple[Tuned, ...], lists_tunings: bool) -> dict[str, Any]:
    """What was asked to be fitted, and the thresholds that were not fitted, which the user must have given."""
    given: dict[str, Any] = {}
    if task.get("calibration_temperature") is not None:
        given["calibrate"] = True
    if task.get("label_thresholds") is not None:
        given["tune_thresholds"] = True
    fitted = {name: tuning for tuning in tunings for name in tuning.settings}
    if "min_probability" in fitted:
        given["target_precision"] = fitted["min_probability"].options.target_precision
    for name in ("min_probability", "null_threshold"):
        if lists_tunings and name not in fitted and task.get(name) is not None:
            given[name] = task[name]
    return given


def lineage_of_folder_1(task: Mapping[str, Any]) -> Lineage:
    notes = task.get("trained_on", {})
    has_hashes = "seen_texts" in notes
    # A multi-label model's columns of 0 and 1 had a role of their own, "labels".
    columns = {"label" if role == "labels" else role: names for role, names in notes.get("columns", {}).items()}
    reading = from_mapping(Reading, {**notes, "columns": columns})
    tunings = tuple(_tuned(tuning["rows"], tuning) for tuning in notes.get("tuned_on", ()))
    given = _given_columns(reading.columns) | _given_for_tuning(task, tunings, lists_tunings=has_hashes)
    if "skip_labels" in notes:
        given["skip_labels"] = tuple(notes["skip_labels"])
    held_out = None
    if "held_out_rows" in notes:
        fraction, group_column = notes.get("held_out_by", (None, None))
        held_out = HeldOutPart(fraction=fraction, group_column=group_column, labelled_rows=notes["held_out_rows"])
        given |= {"eval_fraction": fraction, "group_column": group_column}
    return Lineage(
        seen_texts=notes.get("seen_texts", ""),
        lists_all_seen=has_hashes or task.get("name") in _WITHOUT_LABELS,
        given={name: value for name, value in given.items() if value is not None},
        reading=reading,
        held_out=held_out,
        tunings=tunings,
        has_early_split=notes.get("earlier_division", not has_hashes),
    )


def judgement_of_folder_1(results: Mapping[str, Any]) -> Judgement:
    """A failed check was a mark among the scores in the model's `eval_results.json`."""
    return Judgement(tuple(Refusal(check) for check in Check if results.get(check)))
