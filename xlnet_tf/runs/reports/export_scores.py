"""The scores of an export, as its own runtime computes them, beside the model's."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf

from xlnet_tf.config import ExportConfig
from xlnet_tf.data.batching import Batch
from xlnet_tf.display import Display
from xlnet_tf.serving import export
from xlnet_tf.serving.formats.common import Runner
from xlnet_tf.tasks.base import Task
from xlnet_tf.tasks.supervised import Prepared, Supervised
from xlnet_tf.training.devices import Devices
from xlnet_tf.training.evaluator import Evaluator

log = logging.getLogger(__name__)

_IN_PERCENT = ("exact", "f1", "best_exact", "best_f1")


class _ExportEvaluator(Evaluator):
    def __init__(self, task: Task, run: Runner) -> None:
        super().__init__(task, Devices(tf.distribute.OneDeviceStrategy("/CPU:0")), batch_size=32)
        self.run = run

    def batch_outputs(self, batch: Batch) -> dict[str, np.ndarray]:
        return self.run(batch)


def score_export(
    task: Supervised, path: str, config: ExportConfig, data: Prepared, results: dict[str, Any], display: Display
) -> dict[str, float]:
    """Shows the export's scores beside the model's `results`, and returns them, each named `export_...`."""
    if not config.export_tokens:
        log.info("With `export_tokens=False`, the export cannot be scored.")
        return {}
    found = task.evaluate(_ExportEvaluator(task, export.load_tokens(path, config)), data)
    title = f"Export ({config.export_format}, {config.export_precision})"
    display.table(
        ("Measure", "Model", title), [(name, results[name], x) for name, x in found.items() if name in results]
    )
    metric = task.metrics(data).main
    points = (results[metric] - found[metric]) * (1 if metric in _IN_PERCENT else 100)
    if points > 1:
        log.warning(f"The export loses {points:.1f} points of {metric}. Try a higher `export_precision=`.")
    return {f"export_{name}": value for name, value in found.items()}
