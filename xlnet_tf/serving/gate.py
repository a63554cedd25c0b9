"""A server loads a new version at once. So one that would break its clients, or that is no good, is not published."""

import os
from collections.abc import Mapping
from typing import Any

from tensorflow.core.protobuf import saved_model_pb2

from xlnet_tf import files
from xlnet_tf.config import ExportConfig
from xlnet_tf.errors import listing, require
from xlnet_tf.serving.protocol import DEFAULT_SIGNATURE
from xlnet_tf.serving.repository import DESCRIPTION, versions
from xlnet_tf.tasks.base import TOKENS, Task

BELOW_FLOAT32 = "it scores clearly below its own float32 model, so try a higher `export_precision=`"


def _served_inputs(folder: str) -> set[str]:
    if not files.gfile.exists(path := os.path.join(folder, "saved_model.pb")):
        return set()
    [graph] = saved_model_pb2.SavedModel.FromString(files.read_bytes(path)).meta_graphs or [None]
    return set(graph.signature_def[DEFAULT_SIGNATURE].inputs) if graph else set()


def in_service(export_dir: str) -> dict[str, Any]:
    """The newest version's description. The first release's exports have none."""
    newest = versions(export_dir)[-1:]
    return files.read_json_if_any(os.path.join(export_dir, str(*newest), DESCRIPTION)) if newest else {}


def breaking_changes(task: Task, export_dir: str, config: ExportConfig) -> list[str]:
    published = versions(export_dir)
    if not published:
        return []
    folder = os.path.join(export_dir, str(published[-1]))
    old = in_service(export_dir)
    labels = list(task.labels)
    pair = "text_pair" in task.inputs()
    inputs = set(task.inputs() if config.takes_text else TOKENS)
    old_inputs = _served_inputs(folder) or inputs
    changes = []
    if old.get("task", task.name) != task.name:
        changes.append(f"the task was {old['task']}, and is {task.name}")
    elif old.get("format", config.export_format) != config.export_format:
        changes.append(f"the format was {old['format']}, and is {config.export_format}")
    elif old_inputs != inputs:
        changes.append(f"the inputs were {listing(sorted(old_inputs))}, and are {listing(sorted(inputs))}")
    elif old.get("settings", {}).get("pair", pair) != pair:
        changes.append("one reads pairs of texts and the other single ones")
    elif old.get("labels", []) != labels[: len(old.get("labels", []))]:
        changes.append(f"the labels were {listing(old['labels'], 20)}, and are {listing(labels, 20)}")
    return [f"it would break the clients of {folder}, since {change}" for change in changes]


def check(task: Task, export_dir: str, config: ExportConfig) -> None:
    """Refuses a model that would break the clients of the version in service, or that its own judgement refuses."""
    refusals = [refusal.reason for refusal in task.judgement.refusals]
    refuse(breaking_changes(task, export_dir, config) + refusals, config)


def refuse(reasons: list[str], config: ExportConfig) -> None:
    require(
        config.force_export or not reasons,
        f"The export was not published: {'; and '.join(reasons)}. `force_export=True` publishes it anyway.",
    )


def recorded_score(results: Mapping[str, Any]) -> dict[str, Any]:
    """What a version's description says of its score. The main metric is the one that has an interval."""
    metric = next((name for name in results if f"{name}_low" in results), None)
    if metric is None:
        return {"status": "unscored"}
    names = {
        "value": metric,
        "low": f"{metric}_low",
        "high": f"{metric}_high",
        "seen_rows": "eval_seen_rows",
        "unseen_value": f"eval_unseen_{metric.removeprefix('eval_')}",
        "seen_rows_unknown": "eval_seen_rows_unknown",
        "unscored_labels": "eval_unscored_labels",
        "export_value": f"export_{metric}",
    }
    return {"status": "scored", "metric": metric} | {key: results[x] for key, x in names.items() if x in results}
