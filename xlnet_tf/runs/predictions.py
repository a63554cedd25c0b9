"""The files that a job's predictions go to."""

import csv
import io
import json
import logging
import os
import re
from typing import Any

from xlnet_tf import files
from xlnet_tf.data.readers.tables import Table, is_number, key
from xlnet_tf.errors import counted
from xlnet_tf.runs.spec import FineTuneSpec
from xlnet_tf.tasks.supervised import Predictions, Prepared, Supervised

log = logging.getLogger(__name__)


def escaped(cell: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe keeps it text."""
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    return f"'{text}" if re.match(r"[\t\r]|\s*[=+\-@＝＋－＠]", text) and not is_number(text) else text


def _write_table(path: str, table: Table, found: Predictions) -> None:
    added = {"prediction": found.shown}
    if found.confidence is not None:
        added["probability"] = [f"{value:.6f}" for value in found.confidence]
    taken = set(map(key, table.names))
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([*map(escaped, table.names), *(f"model_{name}" if name in taken else name for name in added)])
    writer.writerows(map(escaped, [*row, *more]) for row, *more in zip(table.rows, *added.values(), strict=True))
    text = out.getvalue()
    files.write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel knows UTF-8 only by its BOM


def write(spec: FineTuneSpec, task: Supervised, numbers: Any, data: Prepared) -> None:
    folder, name = str(spec.job.predict_dir or spec.job.model_dir), spec.data.task_name or "custom"
    found = task.predictions(numbers, data)
    if found.json_files:
        for file, content in found.json_files.items():
            files.write_json(os.path.join(folder, file), content)
        path = os.path.join(folder, next(iter(found.json_files)))
    else:
        lines = (f"{n}\t{escaped(' '.join(label.split()))}\n" for n, label in enumerate(found.shown))
        files.write_text(path := os.path.join(folder, f"{name}.tsv"), "index\tprediction\n" + "".join(lines))
        files.write_json(os.path.join(folder, f"{name}.logits.json"), found.logits, indent=None)
        if not spec.data.task_name:
            _write_table(path := os.path.join(folder, "predictions.csv"), data.records.table, found)
    log.info(f"Wrote {counted(len(found.shown), 'prediction')} to {path}.")
