"""The Task contract, and one file for each task."""
