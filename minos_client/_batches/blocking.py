"""A batch on threads. The input is read on the consumer's thread, as a cursor may require."""

import sys
from collections.abc import Callable, Generator, Iterator
from typing import Any

from minos_client._batches.window import Row, Window
from minos_client._drivers.blocking import BlockingDriver
from minos_client._waiting.workers import THREADS, block_until
from minos_core import Flow

# A cancelled call ends at once, unless it is inside the user's own blocking code.
_PATIENCE = 5.0


def run_batch(
    driver: BlockingDriver, ask: Callable[[Any], Flow[Any]], items: Iterator[object], window: Window
) -> Generator[Any, None, None]:
    def work(row: Row, flow: Flow[Any]) -> None:
        try:
            outcome = driver.run(flow, window.stop)
        except BaseException as error:
            window.fail(row, error)
        else:
            window.finish(row, outcome)

    try:
        while True:
            changed = window.watch()
            if window.wants_input:
                try:
                    flow = ask(next(items))
                except Exception as error:
                    window.end_input(None if isinstance(error, StopIteration) else error)
                else:
                    THREADS.submit(work, window.add(), flow)
            if row := window.pop_ready():
                yield row.outcome
            elif window.is_over():
                return
            elif not window.wants_input:
                block_until([changed], None)
    finally:
        window.stop.set()
        while (changed := window.watch()) and window.running and not sys.is_finalizing():
            block_until([changed], _PATIENCE)
            if not changed.is_set:
                break
