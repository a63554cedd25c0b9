"""Distilling a BERT-family encoder, and any head that it has, into the XLNet that is made of it."""
