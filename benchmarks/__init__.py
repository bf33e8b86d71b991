"""Speed and memory targets. `python -m benchmarks [NAME ...]` runs them."""
