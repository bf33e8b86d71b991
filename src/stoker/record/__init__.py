"""Collects raw timings from a running loop."""
