"""Saved answers: what jobs have paid for, so that no job pays for it again."""
