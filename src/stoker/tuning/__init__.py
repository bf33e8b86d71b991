"""Times loader settings and searches for the best."""
