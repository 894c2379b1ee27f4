"""Many rows through one pipeline: when each starts, how it is retried, and when to stop."""
