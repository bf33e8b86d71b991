"""Level 1 of the planner: datasets whose batches can be read with no user code."""
