"""Label Studio's exports, JSON and JSON-MIN, as rows with a text and its label."""

from typing import Any

from xlnet_tf.data.readers.tables import Row

NAME = "Label Studio"
_BOOKKEEPING = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def recognises(row: Row, named: set[str]) -> bool:
    is_full = isinstance(row.get("data"), dict) and isinstance(row.get("annotations", row.get("completions")), list)
    return is_full or {"annotation_id", "annotator"} <= row.keys()


def _annotations(row: Row) -> list[Row]:
    return [x for x in row.get("annotations", row.get("completions")) or () if not x.get("was_cancelled")]


def is_annotated(row: Row) -> bool:
    return bool(_annotations(row)) if isinstance(row.get("data"), dict) else bool(row.get("annotation_id"))


def _results(row: Row) -> dict[str, list[Any]]:
    """The first annotation's choices, ratings and spans, by the control that they were made with."""
    found: dict[str, list[Any]] = {}
    for annotation in _annotations(row)[:1]:
        for result in annotation.get("result") or ():
            if value := result.get("value"):  # a relation has none
                items = value.get("choices") or [value.get("rating") or value.get("number") or value]
                found.setdefault(result.get("from_name", "label"), []).extend(items)
    return found


def _from_json_min(rows: list[Row]) -> list[Row]:
    """It leaves out a control that was not used, which means that nothing was marked."""
    unused: Row = {name: [] for row in rows for name, value in row.items() if isinstance(value, list)}
    return [{name: x for name, x in (row | unused | row).items() if name not in _BOOKKEEPING} for row in rows]


def flatten(rows: list[Row], named: set[str], notes: list[str]) -> list[Row]:
    if not isinstance(rows[0].get("data"), dict):
        return _from_json_min(rows)
    if several := sum(len(_annotations(row)) > 1 for row in rows):
        notes.append(f"the first annotation of the {several:,} that have several")
    results = list(map(_results, rows))
    controls = list(dict.fromkeys(name for result in results for name in result))
    columns = {controls[0]: "label"} if len(controls) == 1 else {name: name for name in controls}
    flat = []
    for row, result in zip(rows, results, strict=True):
        # What was imported beside the text must not pass for the annotation.
        data = {
            f"data_{name}" if name in ("label", "labels", *controls) else name: x for name, x in row["data"].items()
        }
        flat.append(data | {column: result.get(control, []) for control, column in columns.items()})
    return flat
