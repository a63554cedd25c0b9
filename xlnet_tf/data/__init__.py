"""File readers, the pretraining corpus, sampling and batching."""
