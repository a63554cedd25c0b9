"""Pickled predictions name this module, so it stays."""

from xlnet_tf.serving.predictions import Predictions

__all__ = ["Predictions"]
