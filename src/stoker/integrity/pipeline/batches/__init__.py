"""Checks of whole batches, as `collate_fn` makes them."""
