"""Values that differ from sample to sample, and operations on many rows of them at once."""
