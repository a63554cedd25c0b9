"""Prodigy's export, in which only the accepted rows are right."""

from xlnet_tf.data.readers.tables import Row, key

NAME = "Prodigy"


def recognises(row: Row, named: set[str]) -> bool:
    """Whoever names `answer` wants to learn what was accepted, and so needs the other rows too."""
    is_prodigys = row.get("answer") in ("accept", "reject", "ignore") and row.keys() & {
        "_input_hash",
        "spans",
        "accept",
    }
    return bool(is_prodigys) and "answer" not in named


def is_annotated(row: Row) -> bool:
    return row.get("answer") == "accept"


def flatten(rows: list[Row], named: set[str], notes: list[str]) -> list[Row]:
    field = next((name for name in ("spans", "accept") if any(row.get(name) for row in rows)), "label")
    flat = []
    for row in rows:
        asked_for = {name: value for name, value in row.items() if key(name) in named}
        flat.append(asked_for | {"text": row.get("text"), field if field in named else "label": row.get(field) or []})
    return flat
