"""From a corpus to batches: rows, targets and factorization orders."""
