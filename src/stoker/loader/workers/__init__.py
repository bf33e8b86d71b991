"""Worker processes: their start and end, their jobs, and the transport of batches."""
