"""python tornado_driver.py TEXT...: the core on Tornado's own loop and HTTP client."""

import sys
from typing import TypeVar

from tornado import gen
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
)
from triage import Ticket

T = TypeVar("T")


async def drive(flow: Flow[T], http: AsyncHTTPClient) -> T:
    reply = None
    try:
        while True:
            effect = flow.send(reply)
            if isinstance(effect, Send):
                reply = await exchange(effect, http)
            elif isinstance(effect, Sleep):
                reply = await gen.sleep(effect.seconds)
            else:
                raise TypeError("this driver has no cache, limiter or local model")
    except StopIteration as done:
        return done.value
    except BaseException as error:
        flow.throw(error)  # so that the call's span ends with the cause
        raise
    finally:
        flow.close()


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
