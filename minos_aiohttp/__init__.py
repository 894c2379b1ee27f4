"""Minos over aiohttp."""

from minos_aiohttp._client import AsyncClient

__all__ = ["AsyncClient"]
