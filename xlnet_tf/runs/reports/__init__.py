"""What a run shows and writes about its data and its model."""
