"""Checks that the data is right."""
