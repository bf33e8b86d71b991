"""Reads rows and whole batches from packs and from plain data files."""
