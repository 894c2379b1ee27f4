"""Texts as vectors, so that similar texts lie close together."""
