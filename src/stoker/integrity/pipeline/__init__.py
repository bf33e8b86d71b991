"""Runs a loader's dataset, sampler and workers, and finds what is silently wrong with them.

`checker.check_pipeline` is the entry point. Each probe runs in a child of its own, so the user's
objects and random state stay as they were, and no probe sees what another did.
"""
