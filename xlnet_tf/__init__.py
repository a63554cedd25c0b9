"""XLNet (Yang et al. 2019) for TensorFlow 2 and Keras 3."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from xlnet_tf import cuda, startup
from xlnet_tf.config import XLNetConfig
from xlnet_tf.errors import XLNetError

if TYPE_CHECKING:
    from xlnet_tf.api import Model, fine_tune, load, pretrain
    from xlnet_tf.estimators import XLNetClassifier, XLNetRegressor
    from xlnet_tf.model.backbone import XLNet
    from xlnet_tf.serving.client import Client
    from xlnet_tf.text.tokenizer import Tokenizer

__version__ = "0.1.0"
__all__ = [
    "Client",
    "Model",
    "Tokenizer",
    "XLNet",
    "XLNetClassifier",
    "XLNetConfig",
    "XLNetError",
    "XLNetRegressor",
    "fine_tune",
    "load",
    "pretrain",
]

# Imported on first use, so that `--help` need not wait for TensorFlow.
_MODULES = {
    "Client": "serving.client",
    "Model": "api",
    "XLNetClassifier": "estimators",
    "XLNetRegressor": "estimators",
    "Tokenizer": "text.tokenizer",
    "XLNet": "model.backbone",
    "fine_tune": "api",
    "load": "api",
    "pretrain": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'xlnet_tf' has no attribute {name!r}")
    startup.import_tensorflow()
    return getattr(importlib.import_module(f"xlnet_tf.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


cuda.set_up()
startup.prefer_onednn()
startup.load_triton_first()
if "keras" in sys.modules:  # registers our models, so that a .keras file that holds one loads
    startup.import_tensorflow()
    importlib.import_module("xlnet_tf.tasks.keras_model")
