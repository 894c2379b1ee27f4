"""Minos over requests."""

from minos_requests._client import Client

__all__ = ["Client"]
