"""Every setting, declared once with its type, default and help. Nothing here needs TensorFlow."""

from xlnet_tf.config.fields import Settings, Trait, from_mapping, setting
from xlnet_tf.config.model import PRECISIONS, SIZES, XLNetConfig
from xlnet_tf.config.reading import TableOptions, TextOptions
from xlnet_tf.config.training import DeviceConfig, ExportConfig, PretrainConfig, TrainConfig

__all__ = [
    "PRECISIONS",
    "SIZES",
    "DeviceConfig",
    "ExportConfig",
    "PretrainConfig",
    "Settings",
    "TableOptions",
    "TextOptions",
    "TrainConfig",
    "Trait",
    "XLNetConfig",
    "from_mapping",
    "setting",
]
