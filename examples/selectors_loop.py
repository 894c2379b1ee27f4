"""python selectors_loop.py TEXT...: many calls at once on one thread, with only the core.

To stay short it speaks plain HTTP, with one connection for each attempt.
"""

import selectors
import socket
import sys
import time
from collections.abc import Generator, Iterable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from minos_core import (
    DecisionError,
    Flow,
    HttpConnection,
    HttpResponse,
    NetworkError,
    Pipeline,
    ReplyReader,
    Send,
    Sleep,
)
from triage import Ticket

T = TypeVar("T")
# A task yields what it waits for: a socket or None, the event, and the most seconds to wait.
Task = Generator[tuple[socket.socket | None, int, float], None, T]


def drive(flow: Flow[T]) -> Task[T]:
    """The driver: perform each effect, and give the flow its result."""
    reply = None
    try:
        while True:
            effect = flow.send(reply)
            if isinstance(effect, Send):
                reply = yield from exchange(effect)
            elif isinstance(effect, Sleep):
                reply = yield None, 0, effect.seconds
            else:
                raise TypeError("this driver has no cache, limiter or local model")
    except StopIteration as done:
        return done.value
    except BaseException as error:
        flow.throw(error)  # so that the call's span ends with the cause
        raise
    finally:
        flow.close()


def exchange(send: Send) -> Task[HttpResponse | DecisionError]:
    """The transport: move bytes between a socket and the core's HTTP/1.1 layer."""
    url, http, reader = urlsplit(send.url), HttpConnection(), ReplyReader(send)
    if url.scheme != "http":
        raise ValueError("this example has no TLS; set TYPESAFE_BASE_URL to an http:// server")
    unsent, reply = http.start(send, reader), None
    try:
        with socket.socket() as sock:
            sock.setblocking(False)
            sock.connect_ex((url.hostname, url.port or 80))
            while reply is None:
                event = selectors.EVENT_WRITE if unsent else selectors.EVENT_READ
                yield sock, event, reader.time_left()
                reader.time_left()  # raises if it was the time that ran out
                if unsent:
                    unsent = unsent[sock.send(unsent) :]
                else:
                    reply = http.receive(sock.recv(65536))
    except OSError as error:
        return NetworkError(f"the connection failed: {error.strerror}")
    except DecisionError as error:
        return error
    return reply


def run_all(tasks: Iterable[Task[Any]]) -> list[Any]:
    """The event loop."""
    results = dict.fromkeys(tasks)
    ready, waiting = set(results), {}
    with selectors.DefaultSelector() as selector:
        while True:
            for task in ready:
                if sock := waiting.pop(task, (None, 0))[0]:
                    selector.unregister(sock)
                try:
                    sock, event, seconds = next(task)
                except StopIteration as done:
                    results[task] = done.value
                    continue
                waiting[task] = sock, time.monotonic() + seconds
                if sock:
                    selector.register(sock, event, task)
            if not waiting:
                return list(results.values())
            soonest = min(until for _, until in waiting.values())
            ready = {key.data for key, _ in selector.select(soonest - time.monotonic())}
            ready |= {task for task, (_, until) in waiting.items() if until <= time.monotonic()}


if __name__ == "__main__":
    pipeline = Pipeline()
    for outcome in run_all(drive(pipeline.evaluate(Ticket, text)) for text in sys.argv[1:]):
        print(repr(outcome))
