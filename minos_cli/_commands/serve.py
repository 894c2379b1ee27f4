"""`minos serve`: the local model as a System One server on loopback."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import click
import msgspec

from minos_cli._terminal import notice
from minos_client import Client
from minos_core import DecisionError, HttpResponse
from minos_local import Local

_MAX_BODY = 1024 * 1024
_TOO_LARGE = f"the body may be {_MAX_BODY:,} bytes at most"
_DAY = 86_400
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0: any free one.",
)
@click.option("--model", metavar="NAME", help="A hub name or a folder.")
@click.option("--provider", type=click.Choice(["local"]), hidden=True, expose_value=False)
def serve(port: int, model: str | None) -> None:
    """Serve the local model as a System One API on 127.0.0.1. It needs no key."""
    local = Local(model)
    try:
        server = _Server(port, local)
    except OSError as error:
        raise ValueError(f"cannot listen on port {port}: {error.strerror}; try --port") from None
    with server:
        local.load()
        notice(f"Serving {local.metadata.model} at http://127.0.0.1:{server.server_port}")
        server.serve_forever()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, local: Local) -> None:
        self.client = Client(local, retries=None, timeout=_DAY)
        self.turn = threading.Lock()
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120
    server: _Server

    def do_GET(self) -> None:
        self._respond(self._route())

    do_POST = do_GET

    def _route(self) -> HttpResponse:
        length = self.headers.get("Content-Length", "")
        route = self.command, self.path.partition("?")[0].rstrip("/")
        # A web page can point a name of its own at 127.0.0.1.
        if urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname not in _LOOPBACK_NAMES:
            return self._refuse(400, "the Host header must be 127.0.0.1 or localhost")
        if route == ("GET", "/v1/models"):
            return _listing(self.server.client)
        if route != ("POST", "/v1/systemone"):
            return self._refuse(404, "the routes are POST /v1/systemone and GET /v1/models")
        if not length.isdecimal():
            return self._refuse(411, "the request needs a Content-Length")
        if int(length) > _MAX_BODY:
            return self._refuse(413, _TOO_LARGE)
        body = self.rfile.read(int(length))
        encoding = self.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "zstd"):
            return self._refuse(415, "the only compression is zstd")
        return self._decide_compressed(body) if encoding == "zstd" else self._decide(body)

    def _decide_compressed(self, compressed: bytes) -> HttpResponse:
        """The official SDK compresses every body of 1 KB or more, if it can."""
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        try:
            body = zstd.ZstdDecompressor().decompress(compressed, _MAX_BODY + 1)
        except zstd.ZstdError:
            return self._refuse(400, "the body is not valid zstd")
        if len(body) > _MAX_BODY:
            return self._refuse(413, _TOO_LARGE)
        return self._decide(body)

    def _decide(self, body: bytes) -> HttpResponse:
        had_to_wait = self.server.turn.locked()
        with self.server.turn:
            if had_to_wait and self._has_caller_left():
                return self._refuse(408, "the caller left while the model was busy")
            return _decide(self.server.client, body)

    def _has_caller_left(self) -> bool:
        self.connection.setblocking(False)
        try:
            return not self.connection.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        finally:
            self.connection.settimeout(self.timeout)

    def _refuse(self, status: int, message: str) -> HttpResponse:
        self.close_connection = True  # the body may be unread
        return _error_reply(status, "invalid_request", message)

    def _respond(self, reply: HttpResponse) -> None:
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply.body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        try:
            self.end_headers()
            self.wfile.write(reply.body)
        except ConnectionError:  # the caller gave up
            self.close_connection = True

    def log_message(self, format: str, *args: Any) -> None:
        notice(ascii(format % args)[1:-1])


def _listing(client: Client) -> HttpResponse:
    # The official SDK requires a date, and a folder of weights has none.
    models = [
        {"name": model.name, "description": model.description, "release_date": "1970-01-01"}
        for model in client.list_models()
    ]
    return _reply(200, {"models": models})


def _decide(client: Client, body: bytes) -> HttpResponse:
    try:
        return _reply(200, client.evaluate_raw(msgspec.json.decode(body)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return _error_reply(422, "invalid_request", str(error))
    except DecisionError as error:
        if error.status is not None:
            return _reply(error.status, error.detail)
        return _error_reply(422, error.code or "invalid_request", error.message)


def _error_reply(status: int, code: str, message: str) -> HttpResponse:
    return _reply(status, {"detail": {"error_type": code, "message": message}})


def _reply(status: int, data: object) -> HttpResponse:
    return HttpResponse(status, {}, msgspec.json.encode(data))
