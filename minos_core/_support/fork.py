"""A forked child must share no connection, lock or queue with its parent."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

_resets: dict[int, tuple[weakref.ref[object], Callable[[Any], None]]] = {}


def now_and_after_fork(reset: Callable[[], None]) -> None:
    """Call the bound method `reset` now, and in every forked child while its object lives.

    Create locks, queues and connections in `reset`, because a parent's are not safe in a child.
    """
    reset()
    method: Any = reset
    forget = _resets.pop
    owner = weakref.ref(method.__self__, lambda dead: forget(id(dead), None))
    _resets[id(owner)] = owner, method.__func__


def _reset_all() -> None:
    for reference, reset in list(_resets.values()):
        if (owner := reference()) is not None:
            reset(owner)


if hasattr(os, "register_at_fork"):  # pragma: no branch (all but Windows)
    os.register_at_fork(after_in_child=_reset_all)


def is_task_worker() -> bool:
    """Whether this is a worker of RQ, Celery or a pool, which may end with no exit handler run."""
    if "RQ_JOB_ID" in os.environ:
        return True
    # billiard is Celery's fork of multiprocessing. Both mark a pool's workers as daemons.
    modules = filter(None, map(sys.modules.get, ("multiprocessing", "billiard")))
    return any(module.current_process().daemon for module in modules)
