"""Makes batches, in the main process or in a worker."""
