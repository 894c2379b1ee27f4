"""Finds how many rows can share a request without changing the answers: `pack="auto"`."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._batch.agreement import Verdict, judge
from minos_core._batch.backlog import GOLDEN_RATIO
from minos_core._flow.effects import Signal
from minos_core._flow.faults import NOT_PACKED
from minos_core._support.log import emit
from minos_core._usage import NO_USAGE

_DEPTHS = (64, 32, 16, 8)
_MIN_ROWS_COMPARED = 32  # distinct rows that must be asked both alone and in packs
Trial = tuple[list[Outcome], int]  # the outcomes, and the most rows that were sent in one request
# Asks about some states at one depth. It yields signals to wait for, and returns a `Trial`.
AskAll = Callable[[list[object], int], Generator[Signal, None, Trial]]


class PackCheck:
    """The check behind `pack="auto"`. Pass one as `pack` to choose its sample or read its result.

    It asks about a sample of rows alone and then in packs. It chooses the largest pack size (the
    depth) at which at least 95% of each question's answers stay the same, and no option is being
    lost. The sample grows while either is in doubt.

    Args:
        sample: Some of the input's states, keyed by their index in it. `places` suggests indexes.
            By default the sample is the first `SAMPLE_SIZE` rows, and an input of fewer than
            `LEAST_ROWS` rows is not packed.
        on_result: Called with this object once `depth` and `agreement` are known.
        more: Further states, by index, that `sample` may grow by.
        max_depth: The largest depth to try.

    Attributes:
        depth: The chosen depth, where 1 means no packing. None until the check ends.
        agreement: The share of packed answers that matched those given alone, for the question that
            matched least. It is measured at the chosen depth, or at the last depth tried if none
            passed. None if it could not be measured.
    """

    SAMPLE_SIZE = 128
    LARGEST_SAMPLE = 384
    LEAST_ROWS = 500  # with fewer rows, the check would cost more than packing saves

    def __init__(
        self,
        sample: Mapping[int, object] | None = None,
        on_result: Callable[["PackCheck"], object] | None = None,
        *,
        more: Mapping[int, object] | None = None,
        max_depth: int = _DEPTHS[0],
    ) -> None:
        self.sample = sample
        self.more, self.max_depth = more or {}, max_depth
        self.depth: int | None = None
        self.agreement: float | None = None
        self._on_result = on_result

    @classmethod
    def places(cls, rows: int) -> list[int]:
        """The sorted indexes of up to `SAMPLE_SIZE` rows to sample from an input of `rows` rows.

        They cover the whole input, but are unevenly spaced so as not to follow a pattern in it.
        """
        return _spread(rows, cls.SAMPLE_SIZE)

    @classmethod
    def over(cls, states: Iterable[object], rows: int, **options: Any) -> Self:
        """A check whose `sample` and `more` come from all over `states`, which has `rows` rows."""
        first = cls.places(rows)
        others = sorted(set(_spread(rows, cls.LARGEST_SAMPLE)).difference(first))
        # Each third of them covers the whole input, since the sample may grow by only some.
        others = [*others[::3], *others[1::3], *others[2::3]][: cls.LARGEST_SAMPLE - len(first)]
        wanted = {*first, *others}
        found = {place: state for place, state in enumerate(states) if place in wanted}
        sample, more = ({place: found[place] for place in each} for each in (first, others))
        return cls(sample, more=more, **options)

    def _conclude(self, depth: int, agreement: float | None) -> None:
        self.depth, self.agreement = depth, agreement
        emit("PackingChosen", depth=depth, agreement=agreement)
        if self._on_result is not None:
            self._on_result(self)


Pack: TypeAlias = int | Literal["auto"] | PackCheck | None


def _spread(rows: int, most: int) -> list[int]:
    count = min(rows, most)
    return sorted({int((n + n * GOLDEN_RATIO % 1) * rows / count) for n in range(count)})


def choose_depth(
    check: PackCheck, sample: Mapping[int, object], more: Mapping[int, object], ask_all: AskAll
) -> Generator[Signal, None, dict[int, Outcome]]:
    """Run the check, and store its result in `check`.

    Returns the outcomes that the sampled rows got alone, by index, so they are not asked again.
    """
    rows = _Sample(more, ask_all)
    yield from rows.ask_alone(sample)
    agreement, tested = None, math.inf
    depths = sorted({min(depth, check.max_depth) for depth in _DEPTHS} - {1}, reverse=True)
    for depth in depths if len(rows.distinct) >= _MIN_ROWS_COMPARED else ():
        if depth >= tested:
            continue
        verdict, tested = yield from rows.try_depth(depth)
        agreement = verdict and verdict.agreement
        if verdict is None:
            break
        if verdict.is_safe:
            check._conclude(int(tested), agreement)
            return rows.alone
    check._conclude(1, agreement)
    return rows.alone


class _Sample:
    """The rows that have been asked alone, and those that may join them."""

    def __init__(self, more: Mapping[int, object], ask_all: AskAll) -> None:
        self.alone: dict[int, Any] = {}  # their outcomes, by index
        # Identical rows share one slot in a pack, which would make it seem deeper than it is.
        self.distinct: dict[str, tuple[int, object]] = {}  # an index and a state, by its repr
        self._more, self._ask_all = list(more.items()), ask_all

    def ask_alone(self, states: Mapping[int, object]) -> Generator[Signal, None, None]:
        outcomes, _ = yield from self._ask_all(list(states.values()), 1)
        for (place, state), outcome in zip(states.items(), outcomes, strict=False):
            self.alone[place] = outcome
            if _is_primary_answer(outcome):
                self.distinct.setdefault(repr(state), (place, state))

    def try_depth(self, depth: int) -> Generator[Signal, None, tuple[Verdict | None, int]]:
        """The verdict, and the depth that was really tested.

        There is no verdict if the trial was stopped, or if too few rows were packed.
        """
        pairs: list[tuple[DecisionResponse, Outcome]] = []
        tried = largest = 0
        while True:
            rows = list(self.distinct.values())[tried:]
            packed, size = yield from self._ask_all([state for _, state in rows], depth)
            tried, largest = tried + len(rows), max(largest, size)
            for (place, _), trial in zip(rows, packed, strict=False):
                self.alone[place] = _with_usage_of(trial, self.alone[place])
                if _is_evidence(trial):
                    pairs.append((self.alone[place], trial))
            if len(packed) < len(rows) or len(pairs) < _MIN_ROWS_COMPARED:
                return None, depth
            verdict = judge(pairs)
            if not (verdict.is_in_doubt and self._more):
                # The provider's limits may have kept packs under `depth`. `largest` is 0 if every
                # answer was a saved one.
                return verdict, min(depth, largest or len(pairs))
            step = PackCheck.SAMPLE_SIZE
            added, self._more = self._more[:step], self._more[step:]
            yield from self.ask_alone(dict(added))


def _is_primary_answer(outcome: Outcome) -> bool:
    """Whether it is an answer that involved no fallback and no failed escalation."""
    return isinstance(outcome, DecisionResponse) and not any(
        source.cause for source in outcome.sources.values()
    )


def _is_evidence(trial: Outcome) -> bool:
    """Whether it shows the effect of packing. A row that fails only in a pack is a mismatch."""
    if isinstance(trial, DecisionResponse):
        return trial.depth > 1 and _is_primary_answer(trial)
    return trial.code != NOT_PACKED


def _with_usage_of(trial: Outcome, own: DecisionResponse) -> DecisionResponse:
    """Add the trial's usage to the row's own, so that the rows' usage sums to the job's."""
    if isinstance(trial, DecisionResponse) and trial.is_cached:
        return own
    return own.replace(
        usage=(NO_USAGE if own.is_cached else own.usage) + trial.usage, is_cached=False
    )
