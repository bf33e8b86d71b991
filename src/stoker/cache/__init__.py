"""Results of pure calls, in memory that a job shares, and on disk."""
