"""What the author of an adapter needs beyond `minos_client`."""

from minos_client._clients.base import ClientOptions
from minos_client._transport.proxies import Proxies
from minos_client._transport.sessions import AsyncSessions, Sessions
from minos_client._transport.tls import tls_context

__all__ = ["AsyncSessions", "ClientOptions", "Proxies", "Sessions", "tls_context"]
