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
    """An async client for a decision model, on asyncio, uvloop or trio.

    Tasks and event loops may share one. It has the arguments, methods and errors of `Client`.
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
        """Ask `questions` about `state`.

        Args:
            questions: A `Questions` class or a `QuestionSet`.
            state: Text, or any value that can be encoded as JSON.
            **options: `model` overrides the provider's model. `images` are sent with the state.
                `deadline` is the seconds for the whole call, retries and waits included. `context`
                is passed to the stages, and never sent.

        Returns:
            An instance of the `Questions` class, or a `DecisionResponse` for a `QuestionSet`.

        Raises:
            DecisionError: The call failed.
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
        """Like `evaluate`, but return a `DecisionError` instead of raising it."""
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
        """Ask `questions` about each of `states`, as fast as the provider allows.

        The batch waits out throttling and outages, and they do not use up a row's retries. If you
        stop iterating early, the calls in flight are cancelled.

        Args:
            questions: A `Questions` class or a `QuestionSet`.
            states: An iterable or async iterable of states. It is read lazily.
            concurrency: The most rows in flight, or the most requests with `pack`. By default it
                starts at 16, and may grow to `limits.max_connections`.
            **options: Those of `evaluate`, which apply to each row, and the following.
                `pack` is the most rows that may share a request. "auto" finds how many can,
                without changing the answers.
                `patience` is the seconds to wait without any success (60 by default). After that,
                rows fail at once with the last error, until a probe succeeds.
                `read_ahead` is how many rows may be read past a slow one (10,000, or four times a
                given `concurrency`).
                `stop_on_outage` ends the batch once the patience has run out and 50 consecutive
                rows have failed.

        Returns:
            Each state's answer or `DecisionError`, in input order.

        Raises:
            DecisionError: While iterating, for an error that every state would get. With
                `stop_on_outage`, also for an outage, with the `code` `provider_down`.
            TypeError: `states` is a single string, mapping or data frame.
            ValueError: An option is invalid.
        """
        if isinstance(states, AsyncIterable):
            batch = self._batch(questions, ASYNC_INPUT, concurrency, options)
            return AsyncBatch(batch, aiter(states))
        return AsyncBatch(self._batch(questions, states, concurrency, options), None)

    async def rank(
        self, query: object, items: Iterable[T], **options: Unpack[RankOptions]
    ) -> list[Ranked[T]]:
        """Score each of `items` against `query`.

        Args:
            query: Text, or any value that can be encoded as JSON.
            items: The values to rank, of the same kinds.
            **options: `question` is a noul or a score about one item. By default it asks how well
                the item answers the query. `top` keeps only that many of the best. Up to `pack`
                items share a request (32 by default), and the requests run concurrently.
                `deadline` is the seconds for all of them. `context` is passed to the stages.

        Returns:
            The items with their scores, best first. Ties keep their input order.

        Raises:
            DecisionError: An item could not be scored. The message gives its index.
            TypeError: `items` is a single string or mapping.
            ValueError: An option is invalid.
        """
        return unwrap(await self._driver.run(self._pipeline.rank(query, items, **options)))

    async def run(self, flow: Flow[T]) -> T | DecisionError:
        """Run any flow, performing its effects with this client's transport.

        An exception that the flow raises propagates to the caller.

        Returns:
            What the flow returns, or a `DisposedError` if the client is closed.
        """
        return await self._driver.run(flow)

    async def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> dict[str, Any]:
        """Send a System One request given as plain data.

        Args:
            body: The request's JSON body.
            deadline: Seconds for the whole call.

        Returns:
            The reply's JSON body. Its answers are not checked.

        Raises:
            DecisionError: The call failed.
        """
        return unwrap(await self._driver.run(self._pipeline.evaluate_raw(body, deadline=deadline)))

    async def list_models(self, *, deadline: float | None = None) -> list[Model]:
        """List the provider's models, within `deadline` seconds if that is given.

        Raises:
            DecisionError: The call failed. It is an `UnsupportedError` if the provider cannot list
                its models.
        """
        return unwrap(await self._driver.run(self._pipeline.list_models(deadline=deadline)))

    async def aclose(self) -> None:
        """Flush pending cache writes, then close the stages and the client's own connections.

        Calls that are waiting, and later calls, get a `DisposedError`. Closing a view, or closing
        a second time, does nothing.
        """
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
