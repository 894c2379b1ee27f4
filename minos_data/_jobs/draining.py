"""Runs a batch to its end, whether its client is blocking or async."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from minos_core import Outcome


def drain(batch: Any, take: Callable[[Outcome], None]) -> None:
    """An async client's batch is run on an event loop of its own."""

    async def drain_async() -> None:
        async with batch:
            async for outcome in batch:
                take(outcome)

    if not isinstance(batch, Generator):
        asyncio.run(drain_async())
        return
    with closing(batch):
        for outcome in batch:
            take(outcome)
