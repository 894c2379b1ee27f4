"""Saved progress: the answers that jobs have paid for."""
