"""A tag for each word, and the entities that the tags mark."""
