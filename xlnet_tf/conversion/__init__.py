"""Turning a BERT-family encoder into an XLNet, which a run can then start from."""
