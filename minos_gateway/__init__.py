"""Minos as a System One API, for programs in any language."""

from minos_core.internal import needs_extra

with needs_extra("cli"):
    from minos_gateway._app import create_app
    from minos_gateway._serving import serve

__all__ = ["create_app", "serve"]
