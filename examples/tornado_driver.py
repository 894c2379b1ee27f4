"""python tornado_driver.py TEXT...: the core on Tornado's own loop and HTTP client."""

import asyncio
import sys
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from tornado import gen, locks
from tornado.httpclient import AsyncHTTPClient, HTTPClientError
from tornado.ioloop import IOLoop
from tornado.simple_httpclient import HTTPTimeoutError

from minos_core import (
    DecisionError,
    DecisionTimeoutError,
    Flow,
    HttpResponse,
    NetworkError,
    Pipeline,
    Send,
    Sleep,
    Spawn,
    Task,
    Wait,
)
from triage import Ticket

T = TypeVar("T")


async def drive(flow: Flow[T], http: AsyncHTTPClient) -> T:
    reply: object = None
    children: list[tuple[Task[Any], asyncio.Task[Any]]] = []
    try:
        while True:
            effect, reply = flow.send(reply), None
            if isinstance(effect, Send):
                reply = await exchange(effect, http)
            elif isinstance(effect, Sleep):
                await gen.sleep(effect.seconds)
            elif isinstance(effect, Wait):
                await wait(effect)
            elif isinstance(effect, Spawn):
                reply = Task(effect.detached)
                running = start(effect.flow, reply, http)
                children += [] if effect.detached else [(reply, running)]
            else:
                raise TypeError("this driver cannot call a store or a local model")
    except StopIteration as done:
        return done.value
    except BaseException as error:
        flow.throw(error)  # so that the call's span ends with the cause
        raise
    finally:
        flow.close()
        for task, _ in children:
            task.cancel()
        await asyncio.gather(*(running for _, running in children), return_exceptions=True)


def start(flow: Flow[T], task: Task[T], http: AsyncHTTPClient) -> asyncio.Task[T]:
    def finish(running: asyncio.Task[T]) -> None:
        try:
            task.finish(running.result())
        except BaseException as error:
            task.finish(error=error)

    running = asyncio.create_task(drive(flow, http))  # Tornado's loop is asyncio's underneath
    running.add_done_callback(finish)
    task.cancelled.subscribe(partial(IOLoop.current().add_callback, running.cancel))
    return running


async def wait(effect: Wait) -> None:
    woken = locks.Event()
    wake = partial(IOLoop.current().add_callback, woken.set)  # any thread may set a signal
    effect.signal.subscribe(wake)
    try:
        with suppress(TimeoutError):
            await woken.wait(None if effect.timeout is None else timedelta(seconds=effect.timeout))
    finally:
        effect.signal.unsubscribe(wake)


async def exchange(send: Send, http: AsyncHTTPClient) -> HttpResponse | DecisionError:
    try:
        response = await http.fetch(
            send.url,
            method=send.method,
            headers=dict(send.headers),
            body=send.body or None,
            request_timeout=send.timeout,
            follow_redirects=False,
            raise_error=False,  # what a status means is the core's business
        )
    except HTTPTimeoutError:
        return DecisionTimeoutError(f"no whole reply within {send.timeout:g} s")
    except (HTTPClientError, OSError) as error:
        return NetworkError(f"the connection failed: {type(error).__name__}")
    return HttpResponse(response.code, dict(response.headers), response.body)


async def main() -> None:
    pipeline = Pipeline()
    http = AsyncHTTPClient(max_body_size=pipeline.limits.max_response_bytes)
    calls = [drive(pipeline.evaluate(Ticket, text), http) for text in sys.argv[1:]]
    for outcome in await gen.multi(calls):
        print(repr(outcome))


if __name__ == "__main__":
    IOLoop.current().run_sync(main)
