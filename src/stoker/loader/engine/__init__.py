"""Runs a loader's epochs: in the calling thread, on threads, or in worker processes."""
