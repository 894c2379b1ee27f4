"""Gives an adapter its HTTP session: the app's own, or one for each process and event loop."""

import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Generic, TypeVar

from minos_core.internal import now_and_after_fork

S = TypeVar("S")
# Keeps the parent's async sessions alive after a fork. Finalising them in the child would touch the
# parent's event loop.
_inherited: list[object] = []
_PARENT_PROCESS = object()  # the user of a borrowed session that was used before a fork


class _Borrowed(Generic[S]):
    """The app's own session, tied to the first process and event loop that use it."""

    def __init__(self, session: S) -> None:
        self._session = session
        self._user: object = None
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        if self._user is not None:
            self._user = _PARENT_PROCESS

    def use(self, user: object) -> S:
        if self._user is not user:
            if self._user is not None:
                other = "process" if self._user is _PARENT_PROCESS else "event loop"
                raise RuntimeError(
                    f"the session given as http= has connections in another {other}; make a "
                    f"session and a client for each {other}, or leave http= out"
                )
            self._user = user
        return self._session


class Sessions(Generic[S]):
    """Provides a blocking transport's HTTP session.

    Args:
        borrowed: The app's own session, which is never closed, or None.
        make: Makes a session if none is borrowed. It is called again after a fork.
        close: Closes a session that `make` made.
    """

    def __init__(self, borrowed: S | None, make: Callable[[], S], close: Callable[[S], None]):
        self._borrowed = None if borrowed is None else _Borrowed(borrowed)
        self._make = make
        self._close = close
        self._own: S | None = None
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._own = None

    def current(self) -> S:
        """The session to use. Raises `RuntimeError` if a borrowed one was used before a fork."""
        if self._borrowed is not None:
            return self._borrowed.use(True)
        with self._lock:
            if self._own is None:
                self._own = self._make()
            return self._own

    def close(self) -> None:
        """Close the session, unless it is borrowed. `current` makes a new one if called again."""
        session, self._own = self._own, None
        if session is not None:
            self._close(session)

    __del__ = close


class AsyncSessions(Generic[S]):
    """Provides an async transport's HTTP session. The arguments are those of `Sessions`.

    If none is borrowed, each event loop gets its own session, which is closed when the loop ends.
    """

    def __init__(
        self, borrowed: S | None, make: Callable[[], S], close: Callable[[S], Awaitable[None]]
    ) -> None:
        from minos_client._waiting.event_loop import running_loop

        self._running_loop = running_loop
        self._borrowed = None if borrowed is None else _Borrowed(borrowed)
        self._make = make
        self._close = close
        self._own: dict[object, tuple[S, AsyncGenerator[None, None]]] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        _inherited.extend(self._own.values())
        self._own = {}

    async def current(self) -> S:
        """The session for the running event loop.

        Raises:
            RuntimeError: The borrowed session was used on another event loop, or before a fork.
        """
        loop = self._running_loop()
        if self._borrowed is not None:
            return self._borrowed.use(loop)
        if loop not in self._own:
            session = self._make()
            keeper = self._keep(loop, session)
            self._own[loop] = session, keeper
            await anext(keeper)
        return self._own[loop][0]

    async def _keep(self, loop: object, session: S) -> AsyncGenerator[None, None]:
        # asyncio and trio both finalise open async generators as they end, so the session is
        # closed on its own loop even if the client lives on.
        try:
            yield
        finally:
            self._own.pop(loop, None)
            await self._close(session)

    async def aclose(self) -> None:
        """Close the running event loop's session, unless it is borrowed."""
        if own := self._own.get(self._running_loop()):
            await own[1].aclose()
