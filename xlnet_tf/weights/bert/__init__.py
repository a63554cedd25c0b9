"""Reading a BERT-family encoder, and mapping its weights to XLNet's."""
