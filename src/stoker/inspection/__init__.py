"""Looks into datasets, samples, loaders and code, without running the user's code."""
