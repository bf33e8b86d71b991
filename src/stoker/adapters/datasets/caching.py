"""Hugging Face's datasets, served from the cache."""

from stoker.adapters.base import Adapter


class Caching(Adapter):
    pass
