"""Saving and resuming an epoch."""
