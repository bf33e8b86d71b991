"""What each kind of result shows: one module a kind, with `view(data) -> list[Block]`."""
