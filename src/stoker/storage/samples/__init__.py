"""Samples as columns: what they hold, and how they are put together again."""
