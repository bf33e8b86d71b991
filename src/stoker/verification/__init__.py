"""Runs a loader on torch and on stoker, compares their batches, and times them."""
