"""Prodigy's export, in which only the accepted rows are right."""

from xlnet_tf.data.readers.tables import Row

NAME = "Prodigy"


def recognises(row: Row) -> bool:
    return row.get("answer") in ("accept", "reject", "ignore") and bool(row.keys() & {"_input_hash", "spans", "accept"})


def is_annotated(row: Row) -> bool:
    return row.get("answer") == "accept"


def flatten(rows: list[Row], notes: list[str]) -> list[Row]:
    field = next((name for name in ("spans", "accept") if any(row.get(name) for row in rows)), "label")
    return [{"text": row.get("text"), "label": row.get(field) or []} for row in rows]
