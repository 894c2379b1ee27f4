"""Answers held against their questions, and the results that carry them."""
