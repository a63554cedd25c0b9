"""The tasks that have a language-model head."""
