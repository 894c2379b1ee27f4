"""A provider as a System One API, on uvicorn."""

import asyncio
import socket
import sys
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from minos_cli._terminal import notice
from minos_client import AsyncClient
from minos_core import DecisionError, Provider

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
_MAX_BODY = 1024 * 1024
_DAY = 86_400
_LOOPBACK_NAMES = (b"127.0.0.1", b"localhost")
_CALLER_LEFT = 499  # for the log, since nobody is there to be told


def run_server(listener: socket.socket, provider: Provider) -> None:
    app = _App(AsyncClient(provider, retries=None, timeout=_DAY))
    config = uvicorn.Config(
        app,
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])


class _Refusal(Exception):
    def __init__(self, status: int, message: str, code: str = "invalid_request") -> None:
        self.status = status
        self.data: object = {"detail": {"error_type": code, "message": message}}


def _encode(data: object) -> tuple[list[tuple[bytes, bytes]], bytes]:
    body = msgspec.json.encode(data)
    headers = {
        b"content-type": b"application/json",
        b"content-length": b"%d" % len(body),
        b"x-typesafe-request-id": uuid.uuid4().hex.encode(),
    }
    return list(headers.items()), body


class _Protocol(H11Protocol):
    def send_400_response(self, msg: str) -> None:
        """What is not HTTP never reaches the app, and still gets a reply like the rest."""
        headers, body = _encode(_Refusal(400, "the request is not valid HTTP").data)
        head = b"".join(b"%b: %b\r\n" % header for header in headers)
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n%b\r\n" % head + body
        )
        self.transport.close()


class _App:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            status, data = 200, await self._route(scope, receive)
        except _Refusal as refusal:
            status, data = refusal.status, refusal.data
        notice(f"{scope['method']} {ascii(scope['path'])[1:-1]} {status}")
        headers, body = _encode(data)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _route(self, scope: Message, receive: Receive) -> object:
        headers, route = dict(scope["headers"]), (scope["method"], scope["path"].rstrip("/"))
        # A web page can point a name of its own at 127.0.0.1.
        if headers.get(b"host", b"localhost").partition(b":")[0].lower() not in _LOOPBACK_NAMES:
            raise _Refusal(400, "the Host header must be 127.0.0.1 or localhost")
        if route == ("GET", "/v1/models"):
            return await self._listing()
        if route != ("POST", "/v1/systemone"):
            raise _Refusal(404, "the routes are POST /v1/systemone and GET /v1/models")
        if headers.get(b"content-type", b"").lower().startswith(b"multipart/"):
            raise _Refusal(415, "the local model takes no images, so send JSON and not multipart")
        body = await _read_body(headers, receive)
        return await _unless_the_caller_leaves(self._decide(body), receive)

    async def _listing(self) -> object:
        # The official SDK requires a date, and a folder of weights has none.
        models = [
            {"name": model.name, "description": model.description, "release_date": "1970-01-01"}
            for model in await self._client.list_models()
        ]
        return {"models": models}

    async def _decide(self, body: bytes) -> object:
        try:
            return await self._client.evaluate_raw(msgspec.json.decode(body))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _Refusal(422, str(error)) from None
        except DecisionError as error:
            code = error.code or "invalid_request"
            raise _Refusal(error.status or 422, error.message, code) from None


async def _read_body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding not in (b"identity", b"zstd"):
        raise _Refusal(415, "the only compression is zstd")
    _check_size(int(headers.get(b"content-length", 0)))
    body, has_more = b"", True
    while has_more:
        message = await receive()
        body, has_more = body + message.get("body", b""), message.get("more_body", False)
        _check_size(len(body))
    if encoding == b"zstd":  # the official SDK compresses every body of 1 KB or more, if it can
        try:
            body = zstd.ZstdDecompressor().decompress(body, _MAX_BODY + 1)
        except zstd.ZstdError:
            raise _Refusal(400, "the body is not valid zstd") from None
        _check_size(len(body))
    return body


def _check_size(size: int) -> None:
    if size > _MAX_BODY:
        raise _Refusal(413, f"the body may be {_MAX_BODY:,} bytes at most")


async def _unless_the_caller_leaves(work: Coroutine[Any, Any, object], receive: Receive) -> object:
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        raise _Refusal(_CALLER_LEFT, "the caller left")
    finally:
        working.cancel()
        leaving.cancel()
