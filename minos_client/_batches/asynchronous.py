"""A batch on an event loop."""

from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any, Generic, Self, TypeVar

import anyio

from minos_client._batches.window import Row, Window
from minos_client._drivers.asynchronous import AsyncDriver
from minos_client._drivers.event_loop import call_soon, running_loop, spawn, wait_until
from minos_core import Flow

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
        self._is_async = isinstance(items, AsyncIterable)
        self._items: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        self._tasks = _Tasks(driver, window)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        window = self._window
        try:
            while True:
                changed = window.watch()
                if window.wants_input:
                    await self._start_next()
                if row := window.pop_ready():
                    outcome: T_co = row.outcome
                    return outcome
                if window.is_over():
                    raise StopAsyncIteration
                if not window.wants_input:
                    await wait_until([changed], None)
        except BaseException:
            await self.aclose()
            raise

    async def _start_next(self) -> None:
        try:
            flow = self._ask(await anext(self._items) if self._is_async else next(self._items))
        except (StopIteration, StopAsyncIteration):
            self._window.end_input()
        except Exception as error:
            self._window.end_input(error)
        else:
            self._tasks.start(flow)

    async def aclose(self) -> None:
        window = self._window
        window.stop.set()
        with anyio.CancelScope(shield=True):
            while (changed := window.watch()) and window.running:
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
                outcome = await self._driver.run(flow)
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
            self._window.fail(error)

    def _cancel(self) -> None:
        for scope in self._scopes.values():
            if scope is not None:
                scope.cancel()
