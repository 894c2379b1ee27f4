"""A batch on an event loop."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeVar

import anyio

from minos_client._batches.window import Row, Window
from minos_client._drivers.asynchronous import AsyncDriver
from minos_client._waiting.event_loop import call_soon, running_loop, spawn, wait_until
from minos_core import Flow, Signal

T_co = TypeVar("T_co", covariant=True)


class AsyncBatch(Generic[T_co]):
    """The outcomes of `evaluate_many`, for `async for`.

    Dropping it cancels what is in flight. `aclose`, or `async with`, also waits for that. It is
    no async generator, because a loop that is left early does not close one.
    """

    def __init__(
        self,
        driver: AsyncDriver,
        ask: Callable[[Any], Flow[Any]],
        items: Iterable[object] | AsyncIterable[object],
        window: Window,
    ) -> None:
        self._window = window
        self._ask = ask
        self._tasks = _Tasks(driver, window)
        self._items: Iterator[object] | None = None
        self._feeder: _Feeder | None = None
        if isinstance(items, AsyncIterable):
            self._feeder = _Feeder(aiter(items), ask, self._tasks, window)
        else:
            self._items = iter(items)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        window, items = self._window, self._items
        try:
            while True:
                changed = window.watch()
                if self._feeder is not None:
                    self._feeder.resume()
                if items is not None and window.wants_input:
                    self._start_next(items)
                if row := window.pop_ready():
                    outcome: T_co = row.outcome
                    return outcome
                if window.is_over():
                    raise StopAsyncIteration
                if items is None or not window.wants_input:
                    await wait_until([changed], None)
        except BaseException:
            await self.aclose()
            raise

    def _start_next(self, items: Iterator[object]) -> None:
        try:
            flow = self._ask(next(items))
        except StopIteration:
            self._window.end_input()
        except Exception as error:
            self._window.end_input(error)
        else:
            self._tasks.start(flow)

    async def aclose(self) -> None:
        """Stop the batch, and wait until none of its calls is running."""
        window, feeder = self._window, self._feeder
        window.stop.set()
        with anyio.CancelScope(shield=True):
            while (changed := window.watch()) and (window.running or (feeder and feeder.is_active)):
                await wait_until([changed], None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __del__(self) -> None:
        self._window.stop.set()


class _Tasks:
    """The running rows. They hold no reference to the batch, so that it can be dropped."""

    def __init__(self, driver: AsyncDriver, window: Window) -> None:
        self._driver = driver
        self._window = window
        self._loop: object = None
        self._scopes: dict[Row, anyio.CancelScope | None] = {}

    def start(self, flow: Flow[Any]) -> None:
        if self._loop is None:
            self._loop = running_loop()
            self._window.stop.subscribe(partial(call_soon, self._loop, self._cancel))
        row = self._window.add()
        self._scopes[row] = None
        spawn(self._loop, partial(self._work, row, flow), partial(self._fail, row))

    async def _work(self, row: Row, flow: Flow[Any]) -> None:
        with anyio.CancelScope() as self._scopes[row]:
            try:
                if self._window.stop.is_set:
                    return self._fail(row, GeneratorExit())
                outcome = await self._driver.run(flow, False)
            except BaseException as error:
                self._fail(row, error)
                if not isinstance(error, Exception):
                    raise
            else:
                del self._scopes[row]
                self._window.finish(row, outcome)
        return None

    def _fail(self, row: Row, error: BaseException) -> None:
        if self._scopes.pop(row, row) is not row:
            self._window.fail(row, error)

    def _cancel(self) -> None:
        for scope in self._scopes.values():
            if scope is not None:
                scope.cancel()


class _Feeder:
    """Reads an async input on a task of its own, so that no finished row waits for the next."""

    def __init__(
        self,
        items: AsyncIterator[object],
        ask: Callable[[Any], Flow[Any]],
        tasks: _Tasks,
        window: Window,
    ) -> None:
        self._items = items
        self._ask = ask
        self._tasks = tasks
        self._window = window
        self._room: Signal | None = None
        self.is_active = False

    def resume(self) -> None:
        if self._room is None:
            self._room, self.is_active = Signal(), True
            spawn(running_loop(), self._run, self._end)
        elif self._window.wants_input:
            self._room.set()

    async def _run(self) -> None:
        window = self._window
        try:
            with suppress(StopAsyncIteration), anyio.CancelScope() as scope:
                window.stop.subscribe(partial(call_soon, running_loop(), scope.cancel))
                while not window.stop.is_set:
                    if window.wants_input:
                        self._tasks.start(self._ask(await anext(self._items)))
                    else:
                        self._room = Signal()
                        await wait_until([self._room], None)
        except BaseException as error:
            self._end(error)
            if not isinstance(error, Exception):
                raise
        else:
            self._end(None)

    def _end(self, failure: BaseException | None) -> None:
        if self.is_active:
            self.is_active = False
            self._window.end_input(failure)
