"""python selectors_loop.py TEXT...: many calls at once on one thread, with only the core.

To stay short it speaks plain HTTP, with one connection for each attempt.
"""

import math
import selectors
import socket
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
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
    Signal,
    Sleep,
    Spawn,
    Task,
    Wait,
)
from triage import Ticket

T = TypeVar("T")
# Steps yield what they wait for (a socket or a signal or None, the event, and the most seconds to
# wait), or other steps to start beside them.
Steps = Generator[Any, None, T]


class Cancelled(BaseException):
    pass


def drive(flow: Flow[T]) -> Steps[T]:
    """The driver: perform each effect, and give the flow its result."""
    reply: object = None
    children: list[Task[Any]] = []
    try:
        while True:
            effect, reply = flow.send(reply), None
            if isinstance(effect, Send):
                reply = yield from exchange(effect)
            elif isinstance(effect, Sleep):
                yield None, 0, effect.seconds
            elif isinstance(effect, Wait):
                yield effect.signal, 0, math.inf if effect.timeout is None else effect.timeout
            elif isinstance(effect, Spawn):
                reply = Task(effect.detached)
                children += [] if effect.detached else [reply]
                yield child(effect.flow, reply)
            else:
                raise TypeError("this driver cannot call a store or a local model")
    except StopIteration as done:
        return done.value
    except BaseException as error:
        flow.throw(error)  # so that the call's span ends with the cause
        raise
    finally:
        flow.close()
        for task in children:
            task.cancel()


def child(flow: Flow[T], task: Task[T]) -> Steps[None]:
    """On one thread, a child that is waiting can be cancelled on the spot."""
    steps = drive(flow)

    def cancel() -> None:
        if not task.done.is_set:
            with suppress(Cancelled, StopIteration):
                steps.throw(Cancelled())
            task.finish(error=Cancelled())

    task.cancelled.subscribe(cancel)
    try:
        task.finish((yield from steps))
    except Exception as error:
        task.finish(error=error)


def exchange(send: Send) -> Steps[HttpResponse | DecisionError]:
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


def run_all(calls: Iterable[Steps[Any]]) -> list[Any]:
    """The event loop. It ends with the last of `calls`, and drops detached flows that are left."""
    results, ended = dict.fromkeys(calls), set()
    ready, waiting = list(results), {}
    while True:
        while ready:
            steps = ready.pop()
            waiting.pop(steps, None)
            try:
                step = next(steps)
            except StopIteration as done:
                if steps in results:
                    results[steps] = done.value
                    ended.add(steps)
                continue
            if isinstance(step, Generator):
                ready += [steps, step]
            else:
                waiting[steps] = step[0], step[1], time.monotonic() + step[2]
        if len(ended) == len(results):
            return list(results.values())
        with selectors.DefaultSelector() as selector:
            for steps, (on, event, until) in waiting.items():
                is_set = isinstance(on, Signal) and on.is_set
                is_closed = isinstance(on, socket.socket) and on.fileno() < 0  # it was cancelled
                if is_set or is_closed or until <= time.monotonic():
                    ready.append(steps)
                elif isinstance(on, socket.socket):
                    selector.register(on, event, steps)
            seconds = 0 if ready else min(w[2] for w in waiting.values()) - time.monotonic()
            ready += [key.data for key, _ in selector.select(min(seconds, 60))]


if __name__ == "__main__":
    pipeline = Pipeline()
    for outcome in run_all(drive(pipeline.evaluate(Ticket, text)) for text in sys.argv[1:]):
        print(repr(outcome))
