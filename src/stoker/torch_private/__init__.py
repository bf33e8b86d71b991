"""The one place that touches the private names of torch."""
