"""The files that `--do_predict` writes."""

import csv
import io
import json
import logging
import os
import re
from typing import Any

import numpy as np

from xlnet_tf import files
from xlnet_tf.data.readers.tables import is_number, key
from xlnet_tf.errors import counted
from xlnet_tf.tasks.supervised import Prepared, Supervised

log = logging.getLogger(__name__)


def inert(cell: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return f"'{text}" if re.match(r"[\t\r]|\s*[=+\-@＝＋－＠]", text) and not is_number(text) else text


def write(folder: str, name: str, task: Supervised, numbers: np.ndarray, data: Prepared) -> None:
    shown, confidence, logit_lists = task.predictions(numbers, data)
    lines = (f"{n}\t{inert(' '.join(label.split()))}\n" for n, label in enumerate(shown))
    files.write_text(path := os.path.join(folder, f"{name}.tsv"), "index\tprediction\n" + "".join(lines))
    files.write_json(os.path.join(folder, f"{name}.logits.json"), logit_lists, indent=None)

    if name == "custom":
        table, added = data.records.table, {"prediction": shown}
        if confidence is not None:
            added["probability"] = [f"{value:.6f}" for value in confidence]
        taken = set(map(key, table.names))
        out = io.StringIO()
        writer = csv.writer(out)
        writer.writerow([*map(inert, table.names), *(f"model_{title}" if title in taken else title for title in added)])
        writer.writerows(map(inert, [*row, *more]) for row, *more in zip(table.rows, *added.values(), strict=True))
        # Excel takes a file for UTF-8 only by its BOM.
        files.write_text(
            path := os.path.join(folder, "predictions.csv"), "\ufeff" * (not out.getvalue().isascii()) + out.getvalue()
        )
    log.info(f"Wrote {counted(len(shown), 'prediction')} to {path}.")
