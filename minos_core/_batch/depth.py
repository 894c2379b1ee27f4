"""Finds how many rows can share a request without changing the answers: `pack="auto"`."""

import math
from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, TypeAlias

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._batch.backlog import GOLDEN_RATIO
from minos_core._flow.effects import Signal
from minos_core._support.log import emit
from minos_core._usage import NO_USAGE

_DEPTHS = (64, 32, 16, 8)
_MIN_AGREEMENT = 0.95
_MIN_ROWS_COMPARED = 32  # distinct rows that must be asked both alone and in packs
Trial = tuple[list[Outcome], int]  # the outcomes, and the most rows that were sent in one request
# Asks about some states at one depth. It yields signals to wait for, and returns a `Trial`.
AskAll = Callable[[list[object], int], Generator[Signal, None, Trial]]


class PackCheck:
    """The check behind `pack="auto"`. Pass one as `pack` to choose its sample or read its result.

    It asks about a sample of rows alone and then in packs, and chooses the largest pack size (the
    depth) at which at least 95% of each question's answers stay the same.

    Args:
        sample: Some of the input's states, keyed by their index in it. `places` suggests indexes.
            By default the sample is the first `SAMPLE_SIZE` rows, and an input of fewer than
            `LEAST_ROWS` rows is not packed.
        on_result: Called with this object once `depth` and `agreement` are known.

    Attributes:
        depth: The chosen depth, where 1 means no packing. None until the check ends.
        agreement: The share of packed answers that matched those given alone, for the question that
            matched least. It is measured at the chosen depth, or at the last depth tried if none
            passed. None if it could not be measured.
    """

    SAMPLE_SIZE = 128
    LEAST_ROWS = 500  # with fewer rows, the check would cost more than packing saves

    def __init__(
        self,
        sample: Mapping[int, object] | None = None,
        on_result: Callable[["PackCheck"], object] | None = None,
    ) -> None:
        self.sample = sample
        self.depth: int | None = None
        self.agreement: float | None = None
        self._on_result = on_result

    @classmethod
    def places(cls, rows: int) -> list[int]:
        """The sorted indexes of up to `SAMPLE_SIZE` rows to sample from an input of `rows` rows.

        They cover the whole input, but are unevenly spaced so as not to follow a pattern in it.
        """
        count = min(rows, cls.SAMPLE_SIZE)
        return sorted({int((n + n * GOLDEN_RATIO % 1) * rows / count) for n in range(count)})

    def _conclude(self, depth: int, agreement: float | None) -> None:
        self.depth, self.agreement = depth, agreement
        emit("PackingChosen", depth=depth, agreement=agreement)
        if self._on_result is not None:
            self._on_result(self)


Pack: TypeAlias = int | Literal["auto"] | PackCheck | None


def choose_depth(
    check: PackCheck, sample: Mapping[int, object], ask_all: AskAll
) -> Generator[Signal, None, dict[int, Outcome]]:
    """Run the check, and store its result in `check`.

    Returns the outcomes that the sampled rows got alone, by index, so they are not asked again.
    """
    outcomes, _ = yield from ask_all(list(sample.values()), 1)
    alone = dict(zip(sample, outcomes, strict=False))
    # Identical rows share one slot in a pack, which would make it seem deeper than it is.
    distinct = {repr(sample[place]): place for place in alone if _is_primary_answer(alone[place])}
    answered: dict[int, Any] = {place: alone[place] for place in distinct.values()}
    agreement, tested = None, math.inf
    for depth in _DEPTHS if len(answered) >= _MIN_ROWS_COMPARED else ():
        if depth >= tested:
            continue
        packed, largest = yield from ask_all([sample[place] for place in answered], depth)
        for (place, own), trial in zip(answered.items(), packed, strict=False):
            alone[place] = answered[place] = _with_usage_of(trial, own)
        pairs = [
            pair for pair in zip(answered.values(), packed, strict=False) if _is_evidence(pair[1])
        ]
        if len(packed) < len(answered) or len(pairs) < _MIN_ROWS_COMPARED:
            agreement = None  # the trial was stopped, or too few rows were packed
            break
        # The provider's limits may have kept packs under `depth`. `largest` is 0 if every answer
        # came from the cache.
        agreement, tested = _agreement(pairs), min(depth, largest or len(pairs))
        if agreement >= _MIN_AGREEMENT:
            check._conclude(int(tested), agreement)
            return alone
    check._conclude(1, agreement)
    return alone


def _is_primary_answer(outcome: Outcome) -> bool:
    """Whether it is an answer that involved no fallback and no failed escalation."""
    return isinstance(outcome, DecisionResponse) and not any(
        source.cause for source in outcome.sources.values()
    )


def _is_evidence(trial: Outcome) -> bool:
    """Whether it shows the effect of packing. A row that fails only in a pack is a mismatch."""
    return not isinstance(trial, DecisionResponse) or (
        trial.depth > 1 and _is_primary_answer(trial)
    )


def _agreement(pairs: list[tuple[DecisionResponse, Outcome]]) -> float:
    both = [(own, trial) for own, trial in pairs if isinstance(trial, DecisionResponse)]
    matches = (sum(a[name].value == b[name].value for a, b in both) for name in pairs[0][0])
    return float(min(matches) / len(pairs))


def _with_usage_of(trial: Outcome, own: DecisionResponse) -> DecisionResponse:
    """Add the trial's usage to the row's own, so that the rows' usage sums to the job's."""
    if isinstance(trial, DecisionResponse) and trial.is_cached:
        return own
    return own.replace(
        usage=(NO_USAGE if own.is_cached else own.usage) + trial.usage, is_cached=False
    )
