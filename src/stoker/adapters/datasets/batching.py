"""Hugging Face's datasets, in whole batches."""

from stoker.adapters.base import Adapter


class Batching(Adapter):
    pass
