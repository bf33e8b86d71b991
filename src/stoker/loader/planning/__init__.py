"""Picks the fastest way to make batches that is provably the same work."""
