"""Judges packing, from the answers that the same rows got alone and in packs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from minos_core._answers.response import DecisionResponse, Outcome

_MIN_AGREEMENT = 0.95
# A sample that has grown and is still at the limit gets the benefit of one standard error.
_GROWN, _MIN_AGREEMENT_WHEN_GROWN = 300, 0.94
# The chances under which a one-sided move of rows is a clear loss, and a doubtful one.
_CLEAR, _DOUBTFUL = 0.02, 0.15
_LARGE_PART = 0.25  # of an option's rows


class Verdict(NamedTuple):
    agreement: float  # for the question that agreed least
    is_safe: bool
    is_in_doubt: bool  # more rows might change `is_safe`


class _Moves(NamedTuple):
    """What packing did to the rows of one option."""

    alone: int  # the rows that had it when they were asked alone
    left: int
    joined: int
    other_changes: int  # the question's changed answers that have nothing to do with it
    options_changed: int

    @property
    def chance(self) -> float:
        """The chance that noise, which goes both ways, would be at least this one-sided."""
        moved, fewer = self.left + self.joined, min(self.left, self.joined)
        return sum(math.comb(moved, count) for count in range(fewer + 1)) / 2.0**moved

    @property
    def has_shrunk(self) -> bool:
        return self.left - self.joined >= _LARGE_PART * self.alone

    @property
    def is_clear(self) -> bool:
        """A clear gain counts too: it is the loss of other options, each too rare to show it."""
        return self.chance * self.options_changed <= _CLEAR

    @property
    def is_vanishing(self) -> bool:
        """Whether a rare option lost much of its share, and too little else changed to be noise."""
        return self.has_shrunk and not self.joined and self.left >= max(2, self.other_changes)

    @property
    def is_in_doubt(self) -> bool:
        """An option that no row has had yet is in doubt, since nothing shows that it survives."""
        return self.has_shrunk or self.chance <= _DOUBTFUL


def judge(pairs: Sequence[tuple[DecisionResponse, Outcome]]) -> Verdict:
    """`pairs` has each row's outcome alone and in a pack. A failure in a pack is a mismatch."""
    both = [(own, trial) for own, trial in pairs if isinstance(trial, DecisionResponse)]
    matches, moves = len(pairs), list[_Moves]()
    for name, question in pairs[0][0]._questions.items():
        values = [(own[name].value, trial[name].value) for own, trial in both]
        matches = min(matches, sum(alone == packed for alone, packed in values))
        moves += _moves_of(question.options or (False, True), values)
    agreement = matches / len(pairs)
    margin = 2 * math.sqrt(_MIN_AGREEMENT * (1 - _MIN_AGREEMENT) / len(pairs))
    if agreement < _MIN_AGREEMENT - margin or any(each.is_clear for each in moves):
        return Verdict(agreement, is_safe=False, is_in_doubt=False)
    agrees = agreement >= (_MIN_AGREEMENT if len(pairs) < _GROWN else _MIN_AGREEMENT_WHEN_GROWN)
    return Verdict(
        agreement,
        is_safe=agrees and not any(each.is_vanishing for each in moves),
        is_in_doubt=not agrees or any(each.is_in_doubt for each in moves),
    )


def _moves_of(options: Sequence[Any], values: list[tuple[Any, Any]]) -> Iterator[_Moves]:
    changes = [(alone, packed) for alone, packed in values if alone != packed]
    had = Counter(alone for alone, _ in values)
    left, joined = (Counter(change[side] for change in changes) for side in (0, 1))
    options_changed = max(1, len(left | joined))
    for option in options:
        others = len(changes) - left[option] - joined[option]
        yield _Moves(had[option], left[option], joined[option], others, options_changed)
