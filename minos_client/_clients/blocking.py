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
    """Asks a decision model, and blocks for the answer. Threads may share one.

    `provider` is who answers: TypeSafe by default. `timeout` is in seconds for one attempt.
    `retries`, `cache` and `limiter` tune the standard stages, and `stages` replaces them all.
    `limits` bounds replies, states and connections. `transport` is another way to send, and `clock`
    and `random` are for tests. A wrong setting raises `ValueError`.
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
        """Ask `questions` about `state`, which is text or anything like JSON.

        A `Questions` class gives an instance of itself, and a `QuestionSet` a `DecisionResponse`.
        `model` overrides the provider's, `images` go with the state, `deadline` is in seconds and
        covers every wait, and `context` is for the stages alone. A failure raises its
        `DecisionError`.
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
        """As `evaluate`, but a failure is returned."""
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
        return outcomes_of(self._batch(questions, states, concurrency, options))

    def rank(
        self, query: object, items: Iterable[T], **options: Unpack[RankOptions]
    ) -> list[Ranked[T]]:
        """Score each of `items` against `query`, and give them best first. Ties keep their order.

        The query and the items are text or anything like JSON. `question` is a noul or a score
        about one item; by default, how well it answers the query. `top` keeps only the best few.
        Up to `pack` items share a request, and the requests run at once, all within `deadline`.

        If an item cannot be scored, this raises its `DecisionError`, whose message gives the
        item's index. A wrong argument raises `ValueError`.
        """
        return unwrap(self._driver.run(self._pipeline.rank(query, items, **options)))

    def run(self, flow: Flow[T]) -> T | DecisionError:
        """Perform any flow's effects on this client's transport, and give what it returns.

        A closed client gives `DisposedError` instead. What the flow raises goes on up.
        """
        return self._driver.run(flow)

    def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> dict[str, Any]:
        """Send a System One request given as plain data. The answers come back unchecked."""
        return unwrap(self._driver.run(self._pipeline.evaluate_raw(body, deadline=deadline)))

    def list_models(self, *, deadline: float | None = None) -> list[Model]:
        """The provider's models. Raises `UnsupportedError` if it has no listing."""
        return unwrap(self._driver.run(self._pipeline.list_models(deadline=deadline)))

    def close(self) -> None:
        """Flush pending cache writes, then close the stages and the client's own connections."""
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
