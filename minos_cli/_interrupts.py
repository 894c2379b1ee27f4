"""Ctrl-C ends a command cleanly, and a second one ends it at once."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

INTERRUPTED = 130
_SHOW_CURSOR = b"\x1b[?25h\n"


def handle_interrupts() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_first_interrupt)


def _on_first_interrupt(*signal_and_frame: object) -> None:
    signal.signal(signal.SIGINT, _on_second_interrupt)
    if asyncio := sys.modules.get("asyncio"):
        # Raise between two steps of the event loop, so that no task is left half done.
        with suppress(RuntimeError, AttributeError):
            asyncio.get_running_loop().call_soon_threadsafe(_interrupt)
            return
    _interrupt()


def _interrupt() -> NoReturn:
    raise KeyboardInterrupt


def _on_second_interrupt(*signal_and_frame: object) -> None:
    """Exit at once. Paid answers are already on disk, so no cleanup is needed."""
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(INTERRUPTED)
