"""The async client."""

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

import anyio

from minos_client._batches.asynchronous import AsyncBatch
from minos_client._clients.base import (
    ASYNC_INPUT,
    BaseClient,
    BatchOptions,
    CallOptions,
    RankOptions,
    unwrap,
)
from minos_client._drivers.asynchronous import AsyncDriver
from minos_core import (
    DecisionError,
    DecisionResponse,
    Flow,
    Model,
    Questions,
    QuestionSet,
    Ranked,
)

T = TypeVar("T")
Q = TypeVar("Q", bound=Questions)


class AsyncClient(BaseClient[AsyncDriver]):
    """Asks a decision model on asyncio, uvloop or trio. Tasks and event loops may share one.

    It has the arguments, methods and errors of `Client`.
    """

    _send_method = "asend"
    _driver_class = AsyncDriver

    @overload
    async def evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q: ...
    @overload
    async def evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse: ...
    async def evaluate(self, questions: Any, state: object, **options: Unpack[CallOptions]) -> Any:
        """Ask `questions` about `state`, which is text or anything like JSON.

        A `Questions` class gives an instance of itself, and a `QuestionSet` a `DecisionResponse`.
        `model` overrides the provider's, `images` go with the state, `deadline` is in seconds and
        covers every wait, and `context` is for the stages alone. A failure raises its
        `DecisionError`.
        """
        outcome = await self._driver.run(self._pipeline.evaluate(questions, state, **options))
        if isinstance(outcome, DecisionError):
            raise outcome
        return outcome

    @overload
    async def try_evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q | DecisionError: ...
    @overload
    async def try_evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse | DecisionError: ...
    async def try_evaluate(
        self, questions: Any, state: object, **options: Unpack[CallOptions]
    ) -> Any:
        """As `evaluate`, but a failure is returned."""
        return await self._driver.run(self._pipeline.evaluate(questions, state, **options))

    @overload
    def evaluate_many(
        self,
        questions: type[Q],
        states: Iterable[object] | AsyncIterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncBatch[Q | DecisionError]: ...
    @overload
    def evaluate_many(
        self,
        questions: QuestionSet,
        states: Iterable[object] | AsyncIterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncBatch[DecisionResponse | DecisionError]: ...
    def evaluate_many(
        self,
        questions: Any,
        states: Iterable[object] | AsyncIterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> AsyncBatch[Any]:
        """Each state's answer or `DecisionError`, in order, as fast as the provider allows.

        A given `concurrency` is the most rows in flight. Left out, it starts at 16 and may grow to
        `max_connections`. Throttling and outages are waited out, and cost a row no retry. After
        `patience` seconds with no success (60 by default), rows get the error without a request
        each, until a probe succeeds. `states` is read as it is needed: behind a slow row, up to
        `read_ahead` rows on (10,000, or four times a given concurrency).

        `pack` is the most rows that may share a request, or "auto" to find how many can without
        changing the answers. `concurrency` then counts requests.

        An error that every state would meet is raised. With `stop_on_outage`, so is one with the
        `code` `provider_down`, once the patience has run out and 50 rows in a row have failed.
        Leaving early cancels what is in flight.
        """
        if isinstance(states, AsyncIterable):
            batch = self._batch(questions, ASYNC_INPUT, concurrency, options)
            return AsyncBatch(batch, aiter(states))
        return AsyncBatch(self._batch(questions, states, concurrency, options), None)

    async def rank(
        self, query: object, items: Iterable[T], **options: Unpack[RankOptions]
    ) -> list[Ranked[T]]:
        """Score each of `items` against `query`, and give them best first. Ties keep their order.

        The query and the items are text or anything like JSON. `question` is a noul or a score
        about one item; by default, how well it answers the query. `top` keeps only the best few.
        Up to `pack` items share a request, and the requests run at once, all within `deadline`.

        If an item cannot be scored, this raises its `DecisionError`, whose message gives the
        item's index. A wrong argument raises `ValueError`.
        """
        return unwrap(await self._driver.run(self._pipeline.rank(query, items, **options)))

    async def run(self, flow: Flow[T]) -> T | DecisionError:
        """Perform any flow's effects on this client's transport, and give what it returns.

        A closed client gives `DisposedError` instead. What the flow raises goes on up.
        """
        return await self._driver.run(flow)

    async def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> dict[str, Any]:
        """Send a System One request given as plain data. The answers come back unchecked."""
        return unwrap(await self._driver.run(self._pipeline.evaluate_raw(body, deadline=deadline)))

    async def list_models(self, *, deadline: float | None = None) -> list[Model]:
        """The provider's models. Raises `UnsupportedError` if it has no listing."""
        return unwrap(await self._driver.run(self._pipeline.list_models(deadline=deadline)))

    async def aclose(self) -> None:
        """Flush pending cache writes, then close the stages and the client's own connections."""
        if self._begin_closing():
            with anyio.CancelScope(shield=True):
                await self._shut_down_on(self._driver.unclosed)

    async def _shut_down_on(self, driver: AsyncDriver) -> None:
        try:
            await driver.run(self._driver.background.flush())
        finally:  # asyncio's own cancellation passes through the shield
            await driver.run(self._close_parts())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
