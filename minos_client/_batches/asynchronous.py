"""A batch on an event loop."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Generic, Self, TypeVar

import anyio
import anyio.lowlevel

from minos_client._waiting.event_loop import call_soon, running_loop, spawn, wait_until
from minos_core import Signal
from minos_core.authoring import Batch

T_co = TypeVar("T_co", covariant=True)
_ROWS_PER_CHECKPOINT = 256


class AsyncBatch(Generic[T_co]):
    """The outcomes of `AsyncClient.evaluate_many`, for `async for`. Only a client makes one.

    Dropping it cancels the calls in flight. `aclose`, or `async with`, also waits for them to end.
    It is not an async generator, because leaving an `async for` early does not close one.
    """

    def __init__(self, batch: Batch, states: AsyncIterator[object] | None) -> None:
        self._batch = batch
        self._rows_since_wait = 0
        self._feeder = None if states is None else _Feeder(states, batch)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        try:
            while True:
                step = self._batch.advance()
                if step is None:
                    raise StopAsyncIteration
                if self._feeder is not None:
                    self._feeder.resume()
                if not isinstance(step, Signal):
                    await self._checkpoint_if_due()
                    outcome: T_co = step
                    return outcome
                self._rows_since_wait = 0
                await (anyio.lowlevel.checkpoint() if step.is_set else wait_until([step], None))
        except BaseException:
            await self.aclose()
            raise

    async def _checkpoint_if_due(self) -> None:
        """Yield to the event loop now and then: cached packed rows never wait, so never yield."""
        self._rows_since_wait += 1
        if self._rows_since_wait % _ROWS_PER_CHECKPOINT == 0:
            await anyio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        """Stop the batch, and wait until none of its calls is running."""
        with anyio.CancelScope(shield=True):
            while ended := self._batch.stop():
                await wait_until([ended], None)
            if self._feeder is not None and self._feeder.has_started:
                await wait_until([self._feeder.ended], None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._batch.stop()


class _Feeder:
    """Reads an async input on a task of its own, so that no finished row waits for the next."""

    def __init__(self, states: AsyncIterator[object], batch: Batch) -> None:
        self._states = states
        self._batch = batch
        self._input_wanted = Signal()
        self.has_started = False
        self.ended = Signal()

    def resume(self) -> None:
        if not self.has_started:
            self.has_started = True
            spawn(running_loop(), self._run, self._end)
        elif self._batch.wants_input:
            self._input_wanted.set()

    async def _run(self) -> None:
        batch = self._batch
        try:
            with suppress(StopAsyncIteration), anyio.CancelScope() as scope:
                batch.stopped.subscribe(partial(call_soon, running_loop(), scope.cancel))
                while not batch.stopped.is_set:
                    if batch.wants_input:
                        batch.add(await anext(self._states))
                    else:
                        self._input_wanted = Signal()
                        await wait_until([self._input_wanted], None)
        except BaseException as error:
            self._end(error)
            if not isinstance(error, Exception):
                raise
        else:
            self._end(None)

    def _end(self, failure: BaseException | None) -> None:
        if not self.ended.is_set:
            self._batch.end_input(failure)
            self.ended.set()
