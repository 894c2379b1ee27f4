"""Limits on the rate of attempts, and on how many are in flight."""
