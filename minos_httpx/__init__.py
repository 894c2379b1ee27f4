"""Minos over httpx, or over its fork httpx2."""

from minos_httpx._clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
