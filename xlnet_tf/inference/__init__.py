"""Using a model on raw text: embeddings, blanks, likelihoods and generation."""
