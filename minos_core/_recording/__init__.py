"""Keeps a record of each decision, and tries a candidate beside it."""
