"""Whole pipelines: how one is built, and what holds one, such as a route or a batch."""
