"""Whole jobs: what to read, build, train, evaluate and write."""
