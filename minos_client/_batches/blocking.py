"""A batch on threads. The input is read on the consumer's thread, as a cursor may require."""

import sys
import time
from collections.abc import Generator
from typing import Any

from minos_client._waiting.workers import block_until
from minos_core import Signal
from minos_core.authoring import Batch

# Seconds to wait for a cancelled call. It ends at once, unless it is in the user's blocking code.
_STOP_TIMEOUT = 5.0


def outcomes_of(batch: Batch) -> Generator[Any, None, None]:
    try:
        while (step := batch.advance()) is not None:
            if not isinstance(step, Signal):
                yield step
            elif step.is_set:
                time.sleep(0)  # lets the threads of the packs run
            else:
                block_until([step], None)
    finally:
        while (ended := batch.stop()) and not sys.is_finalizing():
            block_until([ended], _STOP_TIMEOUT)
            if not ended.is_set:
                break
