"""Checks answers against their questions, and defines the results that carry them."""
