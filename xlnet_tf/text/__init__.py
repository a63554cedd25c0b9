"""Text to ids: the tokenizer, vocabulary training and the layout of segments."""
