"""Exporting a model with what is known of it: its scores, and those of the export as its own runtime computes them."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import ExportConfig, TableOptions
from xlnet_tf.data.batching import Batch
from xlnet_tf.data.readers.records import Records
from xlnet_tf.display import Display
from xlnet_tf.runs.scoring.scores import Scores, score
from xlnet_tf.serving import checks, export
from xlnet_tf.serving.formats.common import Runner
from xlnet_tf.tasks import measures
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.labelling.base import in_one_pass
from xlnet_tf.tasks.supervised import Supervised
from xlnet_tf.tasks.tally import gain_interval
from xlnet_tf.training.devices import Devices, local_device
from xlnet_tf.training.evaluator import Evaluator

log = logging.getLogger(__name__)


class _ExportEvaluator(Evaluator):
    def __init__(self, task: Task, run: Runner) -> None:
        super().__init__(task, Devices(tf.distribute.OneDeviceStrategy("/CPU:0")), batch_size=32)
        self.run = run

    def batch_outputs(self, batch: Batch) -> dict[str, np.ndarray]:
        return self.run(batch)


def score_export(task: Supervised, run: Runner, scores: Scores, title: str, display: Display) -> export.ExportScores:
    """Shows the export's scores beside the model's, and returns them, each named `export_...`."""
    outputs = task.run(_ExportEvaluator(task, run), scores.data)
    own = score(task, outputs, scores.data, TableOptions())
    shared = [name for name in own.results if name in scores.results and not name.endswith(("_low", "_high"))]
    rows = [(measures.title(name), scores.results[name], own.results[name]) for name in shared]
    display.table(("Measure", "Model", title), rows)
    results = {f"export_{name}": value for name, value in own.results.items()}
    if not (own.review and scores.review):
        return export.ExportScores(results)
    model = scores.review.tally
    points = (model.value - own.review.tally.value) * 100 / model.full_marks
    # On many rows, even a loss that nobody would notice is certain.
    is_below = points > 1 and gain_interval(own.review.tally, model, scores.groups)[1] < 0
    if points > 1 and not is_below:
        metric = measures.in_words(model.metric)
        log.warning(f"The export loses {points:.1f} points of {metric}, which on these rows may be chance.")
    return export.ExportScores(results, is_below)


def _texts(task: Task, records: Records) -> dict[str, list[Any]]:
    """Returns a few rows, as `serving_default` takes them."""
    rows = np.random.default_rng(0).permutation(len(records))[: checks.MOST_TEXTS]
    chosen = records.select(rows)
    columns = {name: cells for name, cells in (chosen.extras | chosen.inputs).items() if name in task.inputs()}
    return {name: [cell[: checks.MOST_CHARACTERS] for cell in cells] for name, cells in columns.items()}


def without_a_loop(task: Task, form: str) -> Task:
    """Returns the task as a format that cannot read in segments takes it, and says what that changes."""
    changed = in_one_pass(task)
    if changed is not task:
        log.warning(
            f"This model reads long texts whole, which {form} cannot do. That copy keeps {changed.max_length} tokens, "
            "from the head and the tail, so the model's own scores do not hold for it. A SavedModel reads it all."
        )
    return changed


def _publish_cut(
    task: Supervised,
    export_dir: str,
    config: ExportConfig,
    display: Display,
    scores: Scores | None,
    records: Records | None,
) -> export.Published:
    """Scores the copy on the texts as it cuts them. Only the results that are named `export_...` are returned."""
    if scores:
        data = task.prepare(scores.data.records)
        scores = score(task, task.run(Evaluator(task, local_device(), 32), data), data, TableOptions())
    path, results = publish(task, export_dir, config, scores.results if scores else {}, display, scores, records)
    return export.Published(path, {name: value for name, value in results.items() if name.startswith("export_")})


def publish(
    task: Task,
    export_dir: str,
    config: ExportConfig,
    results: Mapping[str, Any],
    display: Display,
    scores: Scores | None = None,
    records: Records | None = None,
) -> export.Published:
    """`scores` are where the `results` have just been computed. `records` are any of the user's rows."""

    def score_it(run: Runner) -> export.ExportScores:
        assert scores and isinstance(task, Supervised)
        return score_export(task, run, scores, f"Export ({config.export_format}, {config.export_precision})", display)

    own = {name: value for name, value in results.items() if not name.startswith("export_")}
    cut = task if config.export_format == "saved_model" else without_a_loop(task, config.export_format)
    if cut is not task and isinstance(cut, Supervised):
        path, of_export = _publish_cut(cut, export_dir, config, display, scores, records)
        return export.Published(path, own | of_export)
    texts = _texts(task, records) if records else {}
    return export.export(task, export_dir, config, export.Evidence(own, texts, score_it if scores else None))
