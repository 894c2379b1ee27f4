"""Typed answers and the response that holds them."""
