"""What a fine-tuned model scores on rows that it has not learned from, and what that means."""
