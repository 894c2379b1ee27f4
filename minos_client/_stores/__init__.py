"""What is shared between processes: cache stores, ledgers and a rate limit."""
