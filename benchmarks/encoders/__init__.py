"""Converted encoders beside their sources under transformers."""
