"""A server loads a new version at once. So one that would break its clients, or that is no good, is not published."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from xlnet_tf import files
from xlnet_tf.config import ExportConfig
from xlnet_tf.data.readers.labels import describe_change
from xlnet_tf.errors import listing, require
from xlnet_tf.serving.protocol import DEFAULT_SIGNATURE
from xlnet_tf.serving.repository import DESCRIPTION, versions
from xlnet_tf.tasks.base import TOKENS, Task

BELOW_FLOAT32 = "it scores clearly below its own float32 model, so try a higher `export_precision=`"
_LOST_OUTPUTS = {  # by the threshold that brings each
    "min_probability": "it lacks the output `confident`, which takes a `min_probability=` or a `target_precision=` "
    "that is reached",
    "min_familiarity": "it lacks the output `familiar`, which takes an `unfamiliar_rate=`",
}


def _served_signatures(folder: str) -> Mapping[str, Any]:
    """Returns a version's SignatureDefs, which only a SavedModel has."""
    if not files.gfile.exists(path := os.path.join(folder, "saved_model.pb")):
        return {}
    [graph] = saved_model_pb2.SavedModel.FromString(files.read_bytes(path)).meta_graphs or [None]
    return {name: x for name, x in graph.signature_def.items() if not name.startswith("__")} if graph else {}


def _newest(export_dir: str) -> str | None:
    published = versions(export_dir)
    return os.path.join(export_dir, str(published[-1])) if published else None


def _for_clients_of(folder: str, changes: list[str]) -> list[str]:
    return [f"it would break the clients of {folder}, since {' and '.join(changes)}"] if changes else []


def in_service(export_dir: str) -> dict[str, Any]:
    """Returns the newest version's description. The first release's exports have none."""
    folder = _newest(export_dir)
    return files.read_json_if_any(os.path.join(folder, DESCRIPTION)) if folder else {}


def cuts_long_texts(export_dir: str) -> bool:
    """Whether the version in service does. An index was built from its vectors, so the next one must do the same."""
    folder = _newest(export_dir)
    if not folder:
        return False
    old = in_service(export_dir)
    if "long_documents" in old or old.get("format") != "saved_model":
        return not old.get("long_documents")
    # An older description does not say. With memory, an export stores the positions for two segments in each direction.
    length = old["settings"].get("max_seq_length") or old["settings"].get("seq_len", 0)
    shapes = tf.train.list_variables(os.path.join(folder, "variables/variables"))
    return not any(name.startswith("positions/0/") and shape[2] == 4 * length for name, shape in shapes)


def breaking_changes(task: Task, export_dir: str, config: ExportConfig) -> list[str]:
    """Returns what would break the newest version's clients, as far as that is known before any training."""
    folder = _newest(export_dir)
    if not folder:
        return []
    old = in_service(export_dir)
    labels = list(task.labels)
    pair = "text_pair" in task.inputs()
    inputs = set(task.inputs() if config.takes_text else TOKENS)
    served = _served_signatures(folder).get(DEFAULT_SIGNATURE)
    old_inputs = set(served.inputs) if served else inputs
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
        changes.append(f"its labels differ ({describe_change(old['labels'], labels)})")
    return _for_clients_of(folder, changes)


def _lost_threshold(task: Task, export_dir: str, config: ExportConfig) -> list[str]:
    """Whatever answers from text has these outputs, though an ONNX or LiteRT export does not declare them."""
    if config.export_format == "saved_model" and not config.takes_text:
        return []
    old = in_service(export_dir).get("settings", {})
    changes = []
    for threshold, change in _LOST_OUTPUTS.items():
        if old.get(threshold) is not None and vars(task.settings).get(threshold, 0) is None:
            changes.append(change)
    return _for_clients_of(str(_newest(export_dir)), changes)


def lost_signatures(functions: Mapping[str, Any], export_dir: str, config: ExportConfig) -> list[str]:
    """Returns what the newest version offers and these traced signatures do not. Additions break no client."""
    folder = _newest(export_dir)
    if not folder or config.export_format != "saved_model":
        return []
    changes = []
    for name, served in sorted(_served_signatures(folder).items()):
        if name not in functions:
            changes.append(f"it lacks the signature `{name}`")
            continue
        outputs = functions[name].structured_outputs
        for output, tensor in sorted(served.outputs.items()):
            if output not in outputs:
                changes.append(f"`{name}` lacks the output `{output}`")
            elif outputs[output].dtype != tf.as_dtype(tensor.dtype):
                changes.append(f"the output `{output}` of `{name}` has another type")
    return _for_clients_of(folder, changes)


def check(task: Task, export_dir: str, config: ExportConfig) -> None:
    """Refuses a model that would break the clients of the version in service, or that its own judgement refuses."""
    refusals = task.judgement.reasons()
    refuse(breaking_changes(task, export_dir, config) + _lost_threshold(task, export_dir, config) + refusals, config)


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
