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
        signal.signal(signal.SIGINT, _first)


def _first(*signal_and_frame: object) -> None:
    signal.signal(signal.SIGINT, _second)
    if asyncio := sys.modules.get("asyncio"):
        # Between two steps of a loop, so that no task is left half done.
        with suppress(RuntimeError, AttributeError):
            asyncio.get_running_loop().call_soon_threadsafe(_interrupt)
            return
    _interrupt()


def _interrupt() -> NoReturn:
    raise KeyboardInterrupt


def _second(*signal_and_frame: object) -> None:
    """What was paid for is on disk already, so there is nothing that must be cleaned up."""
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(INTERRUPTED)
