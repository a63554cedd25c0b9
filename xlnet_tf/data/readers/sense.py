"""One check for the training rows of any reader, which stops a reading that cannot be meant."""

import collections

from xlnet_tf.data.readers.labels import label_key
from xlnet_tf.data.readers.records import Records
from xlnet_tf.data.readers.tables import KNOWN_NAMES, is_number, key
from xlnet_tf.errors import require

_LEAST_ROWS = 5  # fewer may be anything


def _check_texts(records: Records) -> None:
    texts = [text.replace("‖", "").strip() for text in map(records.text, range(len(records)))]
    what = "prompts" if records.labels_are_texts else "texts"
    columns = ", ".join(name for role, name in records.columns.items() if role != "label")
    empty = [n for n, text in enumerate(texts) if not text]
    require(
        len(empty) <= max(len(texts) / 4, 1),
        f"{records.title}: {len(empty):,} of the {len(texts):,} {what} are empty, in {columns}. Name the right "
        "column, or several with commas between, with `text_column=`; or remove those rows.",
    )
    require(
        records.labels_are_texts or not all(is_number(word) for text in texts for word in text.split()),
        f"{records.title} has only numbers where the {what} should be. Name their column, by its name or by its "
        "number, with `text_column=`; and that of the labels with `label_column=`.",
    )


def _check_for_a_header(records: Records) -> None:
    """A row whose text is a column's name, and whose label no other row has."""
    names = KNOWN_NAMES | set(map(key, records.table.names))
    labels = [str(label) for label in records.labels or ()]
    counts = collections.Counter(labels)
    for n, label in enumerate(labels):
        if counts[label] == 1 and key(label.strip("[]'")) in names and key(records.text(n).partition(" ‖")[0]) in names:
            advice = "Remove it." if n or records.table.header else "Leave out `header=False`, or pass `header=True`."
            require(False, f"{records.table.where(n)} is a header, among the rows to train on. {advice}")


def check(records: Records) -> None:
    if len(records) < _LEAST_ROWS:
        return
    _check_texts(records)
    _check_for_a_header(records)
    if "words" in records.inputs:
        require(
            any(len(words) > 1 for words in records.inputs["words"]),
            f"{records.title}: every sentence is one word. If each row is a word, add a column named sentence_id, "
            "or an empty row after each sentence.",
        )
    elif records.labels_are_lists:
        always = set.intersection(*({label_key(label) for label in labels} for labels in records.labels or ()))
        require(
            not always,
            f"{records.title}: every row has the label {min(always, default='')!r}, so it cannot be learned and would "
            "flatter the score. Take it out of the file, or name another `label_column=`.",
        )
