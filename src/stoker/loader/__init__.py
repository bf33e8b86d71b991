"""Produces batches."""
