"""What sentence-transformers adds to an encoder's folder: how one vector is made of a text."""

import json
import logging
import os
import re
from typing import NamedTuple

from xlnet_tf import files
from xlnet_tf.config.inference import POOLINGS
from xlnet_tf.config.tasks import UNKNOWN_POOLING, PoolingSettings
from xlnet_tf.errors import XLNetError, listing
from xlnet_tf.weights import hub

log = logging.getLogger(__name__)

MODULES = "modules.json"
SETTINGS = "sentence_bert_config.json"


class _Module(NamedTuple):
    kind: str  # such as Pooling
    config: str  # the path of its config, inside the model's folder


def _modules(folder: str) -> list[_Module]:
    path = os.path.join(folder, MODULES)
    if not files.gfile.exists(path):
        return []
    try:
        listed = json.loads(files.read_bytes(path))
        return [_Module(x["type"].rpartition(".")[2], os.path.join(x.get("path", ""), hub.CONFIG)) for x in listed]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise XLNetError(f"{path} is not a list of sentence-transformers' modules. Is it whole?") from None


def download(repository: hub.Repository) -> None:
    if not repository.fetch(MODULES):
        return
    repository.fetch(SETTINGS)
    for module in _modules(repository.folder):
        if module.kind == "Pooling":
            repository.fetch(module.config)


def unknown_pooling(origin: str, reason: str) -> PoolingSettings:
    log.info(f"{origin} {reason}, so it can be fine-tuned, but its own sentence vectors cannot be made.")
    return PoolingSettings(pooling=UNKNOWN_POOLING)


def read_pooling(folder: str, origin: str) -> PoolingSettings:
    modules = _modules(folder)
    kinds = [module.kind for module in modules]
    if others := [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]:
        return unknown_pooling(origin, f"has a {listing(others)} module, which XLNet has no place for")
    if "Pooling" not in kinds:
        return PoolingSettings()
    config = modules[kinds.index("Pooling")].config
    values = files.read_json_if_any(os.path.join(folder, config))
    chosen = [key for key, value in values.items() if key.startswith("pooling_mode_") and value is True]
    mode = values.get("pooling_mode") or " and ".join(re.sub("^pooling_mode_|_tokens?$", "", key) for key in chosen)
    if not mode:
        return unknown_pooling(origin, f"has no {config} that names its pooling")
    if mode not in POOLINGS:
        return unknown_pooling(origin, f"has {mode} pooling, which XLNet has no place for")
    return PoolingSettings(pooling=mode, normalize="Normalize" in kinds)
