"""The tasks that put a linear layer over a summary of the text."""
