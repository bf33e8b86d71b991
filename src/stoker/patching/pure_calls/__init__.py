"""Calls whose result follows from their inputs, served from the cache.

An adapter lists most of them as a `PureCall`. For the rest, its stand-in uses `kept` or
`kept_each`, or `once` if it has a key of its own.
"""

from stoker.patching.pure_calls.fingerprints import Unsure, fingerprint, state_of
from stoker.patching.pure_calls.keeping import kept, kept_each, once
from stoker.patching.pure_calls.listed import patches, serve

__all__ = [
    "Unsure",
    "fingerprint",
    "kept",
    "kept_each",
    "once",
    "patches",
    "serve",
    "state_of",
]
