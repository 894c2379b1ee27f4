"""Finds how many rows can share a request without changing the answers: `pack="auto"`."""

import math
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from minos_core._answers.response import DecisionResponse, Outcome
from minos_core._chain.traits import routes_of
from minos_core._effects import Signal
from minos_core._log import emit
from minos_core._packing.fit import MAX_DEPTH, can_pack
from minos_core._pipeline import Pipeline
from minos_core._settings import whole
from minos_core._usage import NO_USAGE

_DEPTHS = (64, 32, 16, 8)
_LEAST_AGREEMENT = 0.95
_LEAST_EVIDENCE = 32  # distinct rows that were asked both ways
# Asks about states at a depth. It yields signals to wait for, and returns a `Trial`.
Trial = tuple[list[Outcome], int]  # the outcomes, and the most rows that were sent in one request
AskAll = Callable[[list[object], int], Generator[Signal, None, Trial]]


class PackCheck:
    """Give this as `pack` in place of `"auto"`, to choose the sample or to learn the result.

    Args:
        sample: Some of the input's states, by their place in it. `places` suggests which. Left out,
            the sample is the first rows, and a short input is not packed.
        on_result: Is called with this object once `depth` and `agreement` are known.

    Attributes:
        depth: The depth that was chosen, which is 1 for no packing. None before the check.
        agreement: At that depth, the least share of a question's packed answers that matched those
            given alone. With no packing, it is that of the last depth tried. None with no check.
    """

    SAMPLE_SIZE = 128
    LEAST_ROWS = 500  # with fewer to ask, the check would cost more than packing saves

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
        """A sample's places among `rows`: one in each equal stretch, and not at a fixed stride."""
        count = min(rows, cls.SAMPLE_SIZE)
        return sorted({int((n + n * 0.618034 % 1) * rows / count) for n in range(count)})

    def _conclude(self, depth: int, agreement: float | None) -> None:
        self.depth, self.agreement = depth, agreement
        emit("PackingChosen", depth=depth, agreement=agreement)
        if self._on_result is not None:
            self._on_result(self)


Pack: TypeAlias = int | Literal["auto"] | PackCheck | None


def read_pack(pack: Pack, pipeline: Pipeline, states: object) -> int | PackCheck:
    """Raises `ValueError`. It gives 1, with a warning, if none of the providers can pack."""
    if pack is None:
        return 1
    if isinstance(pack, str) and pack != "auto":
        raise ValueError(f'pack must be "auto" or a number of rows, not {pack!r}')
    if not isinstance(pack, str | PackCheck) and whole("pack", pack, most=MAX_DEPTH) == 1:
        return 1
    routed = (route.provider for stage in pipeline.stages for route in routes_of(stage))
    if not any(map(can_pack, (pipeline.provider, *routed))):
        name = pipeline.metadata.provider
        warnings.warn(f"{name} cannot pack, so each row gets a request of its own", stacklevel=5)
        return 1
    if isinstance(pack, int | PackCheck):
        return pack
    if isinstance(states, Sequence) and len(states) >= PackCheck.LEAST_ROWS:
        return PackCheck({place: states[place] for place in PackCheck.places(len(states))})
    return PackCheck()


def choose_depth(
    check: PackCheck, sample: Mapping[int, object], ask_all: AskAll
) -> Generator[Signal, None, dict[int, Outcome]]:
    """Concludes `check`. Gives the sampled rows' outcomes from being asked alone, by place."""
    outcomes, _ = yield from ask_all(list(sample.values()), 1)
    alone = dict(zip(sample, outcomes, strict=False))
    # Repeated rows would share one place in a pack, and so make it seem deeper than it is.
    distinct = {repr(sample[place]): place for place in alone if _is_from_first(alone[place])}
    answered: dict[int, Any] = {place: alone[place] for place in distinct.values()}
    agreement, tested = None, math.inf
    for depth in _DEPTHS if len(answered) >= _LEAST_EVIDENCE else ():
        if depth >= tested:
            continue
        packed, largest = yield from ask_all([sample[place] for place in answered], depth)
        for (place, own), trial in zip(answered.items(), packed, strict=False):
            alone[place] = answered[place] = _with_usage_of(trial, own)
        pairs = [pair for pair in zip(answered.values(), packed, strict=False) if _tells(pair[1])]
        if len(packed) < len(answered) or len(pairs) < _LEAST_EVIDENCE:
            agreement = None  # it was stopped, or the rows did not go in packs
            break
        # The provider's limits may have kept the packs smaller. None is sent if all were saved.
        agreement, tested = _agreement(pairs), min(depth, largest or len(pairs))
        if agreement >= _LEAST_AGREEMENT:
            check._conclude(int(tested), agreement)
            return alone
    check._conclude(1, agreement)
    return alone


def _is_from_first(outcome: Outcome) -> bool:
    """Whether it is an answer, and none from a stand-in, which says nothing of this provider."""
    return isinstance(outcome, DecisionResponse) and not any(
        source.cause for source in outcome.sources.values()
    )


def _tells(trial: Outcome) -> bool:
    """Whether it shows what packing does. A row that fails only in a pack counts against it."""
    return not isinstance(trial, DecisionResponse) or (trial.depth > 1 and _is_from_first(trial))


def _agreement(pairs: list[tuple[DecisionResponse, Outcome]]) -> float:
    both = [(own, trial) for own, trial in pairs if isinstance(trial, DecisionResponse)]
    matches = (sum(a[name].value == b[name].value for a, b in both) for name in pairs[0][0])
    return float(min(matches) / len(pairs))


def _with_usage_of(trial: Outcome, own: DecisionResponse) -> DecisionResponse:
    """So that the rows' usage adds up to all that the job used."""
    if isinstance(trial, DecisionResponse) and trial.is_cached:
        return own
    return own.replace(
        usage=(NO_USAGE if own.is_cached else own.usage) + trial.usage, is_cached=False
    )
