"""A job's rows, and how they are fed to a batch."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from minos_core import DecisionError, DecisionResponse, Outcome, QuestionSet
from minos_core.internal import Answered, gather_tags
from minos_data._jobs.selection import Selection

T = TypeVar("T")
LookUp = Callable[[list[object]], Mapping[int, DecisionResponse]]
_BLOCK, _LONGEST_STRETCH = 256, 32
_MOST_HELD = 20_000  # saved rows behind a slow one, before each takes a place in the batch


class Rows(NamedTuple, Generic[T]):
    """The rows of a job. `read` gives them from the start, and may be called several times."""

    size: int
    read: Callable[[], Iterable[T]]
    state_of: Callable[[T], object]

    def states(self) -> Iterator[object]:
        return map(self.state_of, self.read())


class Stream(NamedTuple, Generic[T]):
    """Rows that come when they come, such as those of a pipe. It needs an async client."""

    rows: AsyncIterable[T]
    state_of: Callable[[T], object]


def rows_in(selection: Selection) -> Rows[dict[str, Any]]:
    return Rows(selection.count, selection.cells, selection.state)


class _Stretch(list[tuple[Any, Outcome]]):
    """Neighbouring rows that are wholly saved. They take one place in the batch."""


class Feed(Generic[T]):
    """Give `states` to a batch, and each of its outcomes to `pairs`.

    `look_up` is called for each block of a table's states. It may return the saved responses of
    some, by their places in the block.
    """

    def __init__(self, rows: Rows[T] | Stream[T], questions: QuestionSet, look_up: LookUp) -> None:
        self._questions, self._look_up, self._state_of = questions, look_up, rows.state_of
        self._read = deque[T | _Stretch]()
        self._held = 0
        self._unread = iter(rows.read() if isinstance(rows, Rows) else ())
        self.states = self._in_blocks() if isinstance(rows, Rows) else self._as_they_come(rows)

    async def _as_they_come(self, stream: Stream[T]) -> AsyncIterator[object]:
        async for row in stream.rows:
            self._read.append(row)
            yield self._state_of(row)

    def _in_blocks(self) -> Iterator[object]:
        while block := list(islice(self._unread, _BLOCK)):
            states = list(map(self._state_of, block))
            if saved := self._look_up(states):
                states = list(self._with_stretches(block, states, saved))
            else:
                self._read.extend(block)
            yield from states

    def _with_stretches(
        self, block: list[T], states: list[object], saved: Mapping[int, DecisionResponse]
    ) -> Iterator[object]:
        stretch, longest = None, _LONGEST_STRETCH if self._held < _MOST_HELD else 1
        self._held += len(saved)
        for place, row in enumerate(block):
            if (response := saved.get(place)) is None:
                stretch = None
                self._read.append(row)
                yield states[place]
                continue
            if stretch is None or len(stretch) == longest:
                self._read.append(stretch := _Stretch())
                yield Answered(response)
            stretch.append((row, gather_tags(self._questions, response)))

    def pairs(self, outcome: Outcome) -> Iterable[tuple[T, Outcome]]:
        """The rows that the batch's next outcome is for, each with its own."""
        first: Any = self._read.popleft()
        if type(first) is not _Stretch:
            return ((first, outcome),)
        self._held -= len(first)
        return first

    def rest(self, error: DecisionError) -> Iterator[tuple[T, Outcome]]:
        """The rows that are left once `error` has ended the batch."""
        while self._read:
            yield from self.pairs(error)
        yield from ((row, error) for row in self._unread)
