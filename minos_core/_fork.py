"""A forked child must share no connection, lock or queue with its parent."""

import os
import weakref
from typing import Protocol


class _ProcessBound(Protocol):
    def _reset(self) -> None:
        """Make the state that belongs to one process, dropping any that was there."""


_bound: "weakref.WeakSet[_ProcessBound]" = weakref.WeakSet()


def reset_now_and_after_fork(owner: _ProcessBound) -> None:
    owner._reset()
    _bound.add(owner)


def _reset_all() -> None:
    for owner in list(_bound):
        owner._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
