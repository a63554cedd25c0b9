"""Weights on disk: our model folder, 2019 checkpoints and Hugging Face folders."""
