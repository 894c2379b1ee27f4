"""Drivers perform the effects that flows yield."""
