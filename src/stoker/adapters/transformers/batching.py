"""Hugging Face's transformers, in whole batches."""

from stoker.adapters.base import Adapter


class Batching(Adapter):
    pass
