"""Minos's clients: drivers for the core, the built-in transport, stores and batches."""

from importlib import import_module
from typing import TYPE_CHECKING

from minos_client._clients.blocking import Client
from minos_client._transport.builtin import HttpTransport
from minos_client._transport.protocols import AsyncTransport, Transport, network_error

if TYPE_CHECKING:
    from minos_client._batches.asynchronous import AsyncBatch
    from minos_client._clients.asynchronous import AsyncClient
    from minos_client._clients.protocols import AsyncDecisionClient, DecisionClient
    from minos_client._stores.redis import RedisStore
    from minos_client._stores.redis_bucket import RedisTokenBucket
    from minos_client._stores.redis_ledger import RedisLedger
    from minos_client._stores.sqlite import SqliteStore
    from minos_client._stores.sqlite_ledger import SqliteLedger
else:
    # Imported on first use, so that a program pays only for what it uses.
    _LAZY = {
        "AsyncBatch": "._batches.asynchronous",
        "AsyncClient": "._clients.asynchronous",
        "AsyncDecisionClient": "._clients.protocols",
        "DecisionClient": "._clients.protocols",
        "RedisLedger": "._stores.redis_ledger",
        "RedisStore": "._stores.redis",
        "RedisTokenBucket": "._stores.redis_bucket",
        "SqliteLedger": "._stores.sqlite_ledger",
        "SqliteStore": "._stores.sqlite",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncDecisionClient",
    "AsyncTransport",
    "Client",
    "DecisionClient",
    "HttpTransport",
    "RedisLedger",
    "RedisStore",
    "RedisTokenBucket",
    "SqliteLedger",
    "SqliteStore",
    "Transport",
    "network_error",
]
