"""Keeping the rows that a model is scored on apart from those that it was trained on."""

import base64
import collections
import dataclasses
import hashlib
import logging
from typing import Any

from xlnet_tf.data.readers.records import Records
from xlnet_tf.errors import counted, require

log = logging.getLogger(__name__)

_HASH_BYTES = 8


def _hash(records: Records, row: int) -> bytes:
    content = f"{records.text(row)}\n{records.labels[row] if records.labels else ''}"
    return hashlib.blake2b(content.encode(errors="replace"), digest_size=_HASH_BYTES).digest()


def row_hashes(records: Records) -> str:
    """Identifies each row by its texts and its label, wherever it stands in a file."""
    return base64.b64encode(b"".join(_hash(records, row) for row in range(len(records)))).decode()


def _counted(hashes: str) -> collections.Counter[bytes]:
    data = base64.b64decode(hashes)
    return collections.Counter(data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES))


def _rows_with_hashes(records: Records, hashes: str) -> Records:
    left, rows = _counted(hashes), []
    for row in range(len(records)):
        if left[found := _hash(records, row)]:
            left[found] -= 1
            rows.append(row)
    require(rows, f"{records.title} has none of the rows that the model held out. To score it, give `eval_file=`.")
    if left.total():
        log.warning(f"{records.title} no longer has {counted(left.total(), 'row')} of those that the model held out.")
    return dataclasses.replace(records.select(rows), held_out=True)


def find_again(records: Records, trained_on: dict[str, Any], share_and_seed: list, strata: list[Any]) -> Records:
    """The part of its training file that a model has not seen."""
    share_and_seed = trained_on.get("held_out", share_and_seed)
    require(
        share_and_seed, "The model was trained on all of its training file, so evaluating it needs an `eval_file=`."
    )
    if hashes := trained_on.get("held_out_rows"):
        return _rows_with_hashes(records, hashes)
    log.warning(
        f"The model does not record which rows it held out. If {records.title} has changed since training, "
        "some of the rows scored are training rows, and the scores are too high."
    )
    return records.hold_out(share_and_seed[0], share_and_seed[1], strata)[1]


def warn_of_moved_split(training: Records, evaluation: Records, trained_on: dict[str, Any]) -> None:
    """For training on from a model, whose own held-out rows tell whether this is the file that it was trained on."""
    earlier = _counted(trained_on.get("held_out_rows", ""))
    if earlier and any(_hash(training, row) in earlier for row in range(len(training))):
        count = sum(_hash(evaluation, row) not in earlier for row in range(len(evaluation)))
        if count:
            log.warning(
                f"The starting model held out other rows of {training.title}. It may have been trained on "
                f"{count:,} of the {len(evaluation):,} that are held out now, which makes the scores too high."
            )


def warn_of_overlap(training: Records, evaluation: Records) -> None:
    counts = collections.Counter(map(evaluation.text, range(len(evaluation))))
    shared = counts.keys() & map(training.text, range(len(training)))
    if count := sum(counts[text] for text in shared):
        log.warning(
            f"{evaluation.title}: the texts of {count:,} of its {counted(len(evaluation), 'row')} are also in the "
            "training rows, which makes the scores too high."
        )
