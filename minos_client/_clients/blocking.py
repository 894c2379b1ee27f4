"""The blocking client."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from minos_client._batches.blocking import outcomes_of
from minos_client._clients.base import BaseClient, BatchOptions, CallOptions, RankOptions, unwrap
from minos_client._drivers.blocking import BlockingDriver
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


class Client(BaseClient[BlockingDriver]):
    """A blocking client for a decision model. Threads may share one.

    Args:
        provider: The provider to ask. The default is `TypeSafe()`.
        timeout: Seconds for one attempt.
        retries: The retry settings, or None for no retries.
        cache: A `Cache` for answers.
        limiter: A limiter that each attempt waits for.
        budget: A `Budget` that caps what the calls may cost.
        stages: Replaces the standard stages, so it excludes the four arguments above.
        transport: Sends requests in place of the built-in transport. The client never closes it.
        limits: The bounds on replies, states and connections.
        clock: The source of time, for tests.
        random: The source of jitter, for tests.
        http: The app's own HTTP session. Only an adapter's client takes one.
        deadline: Seconds for a whole call, for calls that give no deadline of their own.
        tenants: Each tenant's own key, budget and limiter, by name. See `with_options`.

    Raises:
        ValueError: A setting is invalid.
    """

    _send_method = "send"
    _driver_class = BlockingDriver

    @overload
    def evaluate(self, questions: type[Q], state: object, **options: Unpack[CallOptions]) -> Q: ...
    @overload
    def evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse: ...
    def evaluate(self, questions: Any, state: object, **options: Unpack[CallOptions]) -> Any:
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
        outcome = self._driver.run(self._pipeline.evaluate(questions, state, **options))
        if isinstance(outcome, DecisionError):
            raise outcome
        return outcome

    @overload
    def try_evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q | DecisionError: ...
    @overload
    def try_evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse | DecisionError: ...
    def try_evaluate(self, questions: Any, state: object, **options: Unpack[CallOptions]) -> Any:
        """Like `evaluate`, but return a `DecisionError` instead of raising it."""
        return self._driver.run(self._pipeline.evaluate(questions, state, **options))

    @overload
    def evaluate_many(
        self,
        questions: type[Q],
        states: Iterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> Generator[Q | DecisionError, None, None]: ...
    @overload
    def evaluate_many(
        self,
        questions: QuestionSet,
        states: Iterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> Generator[DecisionResponse | DecisionError, None, None]: ...
    def evaluate_many(
        self,
        questions: Any,
        states: Iterable[object],
        concurrency: int | None = None,
        **options: Unpack[BatchOptions],
    ) -> Generator[Any, None, None]:
        """Ask `questions` about each of `states`, as fast as the provider allows.

        The batch waits out throttling and outages, and they do not use up a row's retries. If you
        stop iterating early, the calls in flight are cancelled.

        Args:
            questions: A `Questions` class or a `QuestionSet`.
            states: An iterable of states. It is read lazily.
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
        return outcomes_of(self._batch(questions, states, concurrency, options))

    def rank(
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
        return unwrap(self._driver.run(self._pipeline.rank(query, items, **options)))

    def run(self, flow: Flow[T]) -> T | DecisionError:
        """Run any flow, performing its effects with this client's transport.

        An exception that the flow raises propagates to the caller.

        Returns:
            What the flow returns, or a `DisposedError` if the client is closed.
        """
        return self._driver.run(flow)

    def evaluate_raw(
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
        return unwrap(self._driver.run(self._pipeline.evaluate_raw(body, deadline=deadline)))

    def list_models(self, *, deadline: float | None = None) -> list[Model]:
        """List the provider's models, within `deadline` seconds if that is given.

        Raises:
            DecisionError: The call failed. It is an `UnsupportedError` if the provider cannot list
                its models.
        """
        return unwrap(self._driver.run(self._pipeline.list_models(deadline=deadline)))

    def close(self) -> None:
        """Flush pending cache writes, then close the stages and the client's own connections.

        Calls that are waiting, and later calls, get a `DisposedError`. Closing a view, or closing
        a second time, does nothing.
        """
        if self._begin_closing():
            driver = self._driver.unclosed
            try:
                driver.run(self._driver.background.flush())
            finally:
                driver.run(self._close_parts())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
