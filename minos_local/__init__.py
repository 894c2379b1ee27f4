"""A provider that needs no account: a small zero-shot model in this process."""

from minos_local._provider import Local

__all__ = ["Local"]
