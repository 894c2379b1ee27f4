"""What is shared between processes: cache stores and a rate limit."""
