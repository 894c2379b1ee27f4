"""Each way of making the call. Every one gives the answer's urgency, so that it can be checked."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx
import msgspec
import requests
import typesafe_sdk

import minos_aiohttp
import minos_client
import minos_httpx
import minos_requests
from benchmarks.workload import KEY, MOODS, REPLY, STATE, TEAMS, Ticket, pipeline
from minos_client import HttpTransport
from minos_core import HttpConnection, QuestionSet, TypeSafe

SDK = "typesafe-sdk"
_PATH = "/v1/systemone"
_HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
_QUESTIONS = QuestionSet.of(Ticket).to_wire()
SDK_QUESTIONS = {
    "is_urgent": typesafe_sdk.Noul(instructions=_QUESTIONS["is_urgent"]["instructions"]),
    "team": typesafe_sdk.Choice(instructions=_QUESTIONS["team"]["instructions"], criteria=TEAMS),
    "mood": typesafe_sdk.Score(instructions=_QUESTIONS["mood"]["instructions"], criteria=MOODS),
}


def _body() -> bytes:
    return msgspec.json.encode({"model": "jev-latest", "state": STATE, "questions": _QUESTIONS})


def _urgency(body: bytes) -> float:
    return float(msgspec.json.decode(body)["answers"]["is_urgent"]["noul"])


def blocking(url: str, stack: ExitStack) -> dict[str, Callable[[], float]]:
    def minos(kind: Any, **settings: Any) -> Callable[[], float]:
        client = stack.enter_context(kind(TypeSafe(api_key=KEY, base_url=url), **settings))
        return lambda: client.evaluate(Ticket, STATE).is_urgent.probability

    sdk = stack.enter_context(typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=url))
    by_httpx = partial(stack.enter_context(httpx.Client()).post, url + _PATH, headers=_HEADERS)
    session = stack.enter_context(requests.Session())
    by_requests = partial(session.post, url + _PATH, headers=_HEADERS)
    return {
        SDK: lambda: sdk.system_one(STATE, SDK_QUESTIONS).answers["is_urgent"].noul,
        "Minos, h11": minos(minos_client.Client, transport=HttpTransport(parser="h11")),
        "Minos, fast": minos(minos_client.Client, transport=HttpTransport(parser="httptools")),
        "minos_httpx": minos(minos_httpx.Client),
        "plain httpx": lambda: _urgency(by_httpx(content=_body()).content),
        "minos_requests": minos(minos_requests.Client),
        "plain requests": lambda: _urgency(by_requests(data=_body()).content),
        "bare socket": _bare_socket(url, stack),
    }


def _bare_socket(url: str, stack: ExitStack) -> Callable[[], float]:
    """The floor: fixed bytes out, and the reply's last bytes decoded with no HTTP parsing."""
    sock = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port or 80)))
    request = HttpConnection().start(next(pipeline().evaluate(Ticket, STATE)))

    def call() -> float:
        sock.sendall(request)
        return _urgency(sock.recv(65536)[-len(REPLY.body) :])

    return call


async def concurrent(url: str, stack: AsyncExitStack) -> dict[str, Callable[[], Awaitable[float]]]:
    enter = stack.enter_async_context
    sdk = await enter(typesafe_sdk.AsyncTypeSafeClient(api_key=KEY, base_url=url))
    http, session = await enter(httpx.AsyncClient()), await enter(aiohttp.ClientSession())

    async def by_sdk() -> float:
        return float((await sdk.system_one(STATE, SDK_QUESTIONS)).answers["is_urgent"].noul)

    async def by_httpx() -> float:
        return _urgency((await http.post(url + _PATH, content=_body(), headers=_HEADERS)).content)

    async def by_aiohttp() -> float:
        async with session.post(url + _PATH, data=_body(), headers=_HEADERS) as response:
            return _urgency(await response.read())

    return {
        SDK: by_sdk,
        "Minos, h11": await async_minos(url, stack, transport=HttpTransport(parser="h11")),
        "Minos, fast": await async_minos(url, stack, transport=HttpTransport(parser="httptools")),
        "minos_httpx": await async_minos(url, stack, minos_httpx.AsyncClient),
        "plain httpx": by_httpx,
        "minos_aiohttp": await async_minos(url, stack, minos_aiohttp.AsyncClient),
        "plain aiohttp": by_aiohttp,
    }


async def async_minos(
    url: str, stack: AsyncExitStack, kind: Any = minos_client.AsyncClient, **settings: Any
) -> Callable[[], Awaitable[float]]:
    client = await stack.enter_async_context(kind(TypeSafe(api_key=KEY, base_url=url), **settings))

    async def call() -> float:
        return float((await client.evaluate(Ticket, STATE)).is_urgent.probability)

    return call
