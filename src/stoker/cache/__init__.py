"""Results of pure calls, in memory that a loader shares with its workers."""
