"""Limits on how often, or how many at once."""
