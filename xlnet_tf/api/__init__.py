"""What Python programs call."""

from xlnet_tf.api.functions import fine_tune, load, pretrain
from xlnet_tf.api.model import Model

__all__ = ["Model", "fine_tune", "load", "pretrain"]
