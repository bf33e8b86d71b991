"""File formats: writes, reads and compares them."""
