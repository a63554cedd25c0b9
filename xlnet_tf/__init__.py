"""XLNet (Yang et al. 2019) for TensorFlow 2 and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from xlnet_tf import cuda
from xlnet_tf.config import XLNetConfig
from xlnet_tf.errors import XLNetError

if TYPE_CHECKING:
    from xlnet_tf.api import Model, load
    from xlnet_tf.model.backbone import XLNet
    from xlnet_tf.serving.client import Client
    from xlnet_tf.text.tokenizer import Tokenizer

__version__ = "0.1.0"
__all__ = ["Client", "Model", "Tokenizer", "XLNet", "XLNetConfig", "XLNetError", "load"]

cuda.set_up()

# Imported on first use, so that `--help` need not wait for TensorFlow.
_HOMES = {
    "Client": "serving.client",
    "Model": "api",
    "Tokenizer": "text.tokenizer",
    "XLNet": "model.backbone",
    "load": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'xlnet_tf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xlnet_tf.{_HOMES[name]}"), name)
