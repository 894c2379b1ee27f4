"""Where a call's CPU goes: the same call with one more layer each time."""

import asyncio
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from urllib.parse import urlsplit

import aiohttp

from benchmarks import contenders
from benchmarks.calls import AT_ONCE, timer_on
from benchmarks.measuring import Call, Effort, cpu_of, interleave, print_table
from benchmarks.nginx import nginx
from benchmarks.workload import KEY, REPLY, STATE, Ticket, drive
from minos_client._transport.fast_parser import HttptoolsParser
from minos_core import Flow, HttpConnection, HttpResponse, Pipeline, TypeSafe


def run(effort: Effort) -> None:
    with nginx() as url:
        core = Pipeline(TypeSafe(api_key=KEY, base_url=url))
        _print("Layers of a blocking call", _blocking(url, core, effort))
        _print(f"Layers of {AT_ONCE} calls at once on aiohttp", _on_aiohttp(url, core, effort))


def _print(title: str, cpu: Mapping[str, float]) -> None:
    *layers, (last, yardstick) = cpu.items()
    rows = [[name, micros, f"{micros / yardstick:.3f}"] for name, micros in layers]
    print_table(title, ["Layers", "CPU µs", f"Of {last} ({yardstick:,.0f} µs)"], rows)


def _finish(flow: Flow[object], reply: object) -> None:
    try:
        flow.send(reply)
    except StopIteration as done:
        if isinstance(done.value, Ticket):
            return
    raise SystemExit("the call did not succeed")


def _blocking(url: str, core: Pipeline, effort: Effort) -> dict[str, float]:
    with ExitStack() as stack:
        whole = contenders.blocking(url, stack)
        address = "127.0.0.1", urlsplit(url).port or 80
        sock = stack.enter_context(socket.create_connection(address))
        http = HttpConnection(HttptoolsParser())

        def with_core() -> None:
            whole["bare socket"]()
            drive(core.evaluate(Ticket, STATE), iter([REPLY]))

        def with_http() -> None:
            flow = core.evaluate(Ticket, STATE)
            sock.sendall(http.start(next(flow)))
            _finish(flow, http.receive(sock.recv(65536)))

        calls: dict[str, Call] = {
            "A bare socket": whole["bare socket"],
            "and the core": with_core,
            "and HTTP, with httptools and the reply's limits": with_http,
            "and the driver, pool and timeout: `Client`": whole["Minos, fast"],
            "the SDK": whole[contenders.SDK],
        }
        return cpu_of(calls, effort)


def _on_aiohttp(url: str, core: Pipeline, effort: Effort) -> dict[str, float]:
    async def open_session() -> aiohttp.ClientSession:
        return await stack.enter_async_context(aiohttp.ClientSession())

    async def with_core() -> None:
        flow = core.evaluate(Ticket, STATE)
        send = next(flow)
        async with session.post(send.url, data=send.body, headers=send.headers) as response:
            _finish(flow, HttpResponse(response.status, response.headers, await response.read()))

    with asyncio.Runner() as loop:
        stack = AsyncExitStack()
        whole, session = loop.run(contenders.concurrent(url, stack)), loop.run(open_session())
        calls = {
            "Plain `post` and the core": with_core,
            "and the driver and timeout: `AsyncClient`": whole["minos_aiohttp"],
            "plain `post`": whole["plain aiohttp"],
        }
        timings = interleave({n: timer_on(loop, c, AT_ONCE) for n, c in calls.items()}, effort)
        loop.run(stack.aclose())
    return {name: timing.cpu for name, timing in timings.items()}
