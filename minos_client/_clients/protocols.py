"""What an app types against, so that any client or a test double fits."""

from collections.abc import AsyncIterable, Generator, Iterable, Mapping
from typing import Any, Protocol, TypeVar, Unpack, overload

from minos_client._batches.asynchronous import AsyncBatch
from minos_client._clients.base import BatchOptions, CallOptions, RankOptions
from minos_core import (
    DecisionError,
    DecisionResponse,
    Metadata,
    Model,
    Questions,
    QuestionSet,
    Ranked,
)

T = TypeVar("T")
Q = TypeVar("Q", bound=Questions)


class DecisionClient(Protocol):
    """The interface of a blocking client, for type hints. `Client` documents the methods."""

    @property
    def metadata(self) -> Metadata: ...

    @overload
    def evaluate(self, questions: type[Q], state: object, **options: Unpack[CallOptions]) -> Q: ...
    @overload
    def evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse: ...

    @overload
    def try_evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q | DecisionError: ...
    @overload
    def try_evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse | DecisionError: ...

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

    def rank(
        self, query: object, items: Iterable[T], **options: Unpack[RankOptions]
    ) -> list[Ranked[T]]: ...

    def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> dict[str, Any]: ...

    def list_models(self, *, deadline: float | None = None) -> list[Model]: ...


class AsyncDecisionClient(Protocol):
    """The interface of an async client, for type hints. `AsyncClient` documents the methods."""

    @property
    def metadata(self) -> Metadata: ...

    @overload
    async def evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q: ...
    @overload
    async def evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse: ...

    @overload
    async def try_evaluate(
        self, questions: type[Q], state: object, **options: Unpack[CallOptions]
    ) -> Q | DecisionError: ...
    @overload
    async def try_evaluate(
        self, questions: QuestionSet, state: object, **options: Unpack[CallOptions]
    ) -> DecisionResponse | DecisionError: ...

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

    async def rank(
        self, query: object, items: Iterable[T], **options: Unpack[RankOptions]
    ) -> list[Ranked[T]]: ...

    async def evaluate_raw(
        self, body: Mapping[str, Any], *, deadline: float | None = None
    ) -> dict[str, Any]: ...

    async def list_models(self, *, deadline: float | None = None) -> list[Model]: ...
