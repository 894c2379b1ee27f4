"""Answers for every row of a file or a frame."""
