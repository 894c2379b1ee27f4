"""A limiter that finds the provider's limits. Each part watches for one kind of limit."""
