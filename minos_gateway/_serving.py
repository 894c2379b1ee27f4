"""Runs the app on uvicorn."""

import asyncio
import copy
import json
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.config import LOGGING_CONFIG
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from minos_core import Provider
from minos_gateway._access import is_loopback
from minos_gateway._app import Gateway, create_app
from minos_gateway._replies import HttpError, new_request_id
from minos_gateway._workers import worker_settings

_SETTINGS_VARIABLE = "MINOS_GATEWAY_WORKER_SETTINGS"  # passes the settings to each worker
_LOCAL_TIMEOUT = 86_400  # a local model may take minutes, and stops if its caller leaves
_SHUTDOWN_SECONDS = 120  # for the calls in flight, after SIGTERM


def serve(
    target: Mapping[str, Any] | Provider,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    notify: Callable[[str], object] = print,
) -> None:
    """Serve a System One API until SIGTERM or Ctrl-C. This is what `minos serve` calls.

    Args:
        target: Settings, as for `create_app`. Or a provider, such as a local model.
        host: The address to listen on. One that is not loopback needs tokens in the settings.
        port: The port to listen on. 0 picks a free one.
        workers: How many processes to run. More than one needs settings. Each gets an equal share
            of any limiter that is not in Redis.
        notify: Called with each start-up message: the address, and which limits were divided.

    Raises:
        ValueError: A setting is wrong, or the address cannot be used or needs tokens. With several
            workers, also if a budget has no store or a limit is too small to divide.
    """
    if isinstance(target, Provider):
        api = Gateway({}, provider=target, retries=None, timeout=_LOCAL_TIMEOUT)
    else:
        api = Gateway(target)
    if not is_loopback(host) and not api.tokens.tenants:
        raise ValueError(f"anyone who can reach {host} could call it; give a tenant a token_env")
    if workers == 1:
        with _listen(host, port) as listener:
            _announce(api, listener, notify)
            config = uvicorn.Config(api.as_app(), **_options())
            uvicorn.Server(config).run([listener])
        return
    if isinstance(target, Provider):
        raise ValueError("several workers need settings")
    settings, divided = worker_settings(target, workers)
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        for name in divided:
            notify(f"{name} is divided among the {workers} workers")
        _announce(api, listener, notify)
    asyncio.run(api.client.aclose())  # this client only validated the settings
    os.environ[_SETTINGS_VARIABLE] = json.dumps(settings, default=str)
    app = f"{__name__}:{_create_worker_app.__name__}"
    uvicorn.run(app, factory=True, host=host, port=port, workers=workers, **_options())


def _create_worker_app() -> Starlette:
    return create_app(json.loads(os.environ[_SETTINGS_VARIABLE]))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ValueError(f"cannot listen on port {port} of {host}: {reason}") from None


def _announce(api: Gateway, listener: socket.socket, notify: Callable[[str], object]) -> None:
    if load := getattr(api.client.provider, "load", None):  # a local model, which may download
        load()
    host, port = listener.getsockname()[:2]
    about = api.client.metadata
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    notify(f"Serving {about.model or about.provider} at http://{address}")


def _options() -> dict[str, Any]:
    logs = copy.deepcopy(LOGGING_CONFIG)
    logs["loggers"]["minos"] = {"handlers": ["default"], "level": "WARNING"}
    return {
        "http": _Protocol,
        "ws": "none",
        "log_config": logs,
        "log_level": "error",
        "access_log": False,
        "proxy_headers": False,
        "timeout_graceful_shutdown": _SHUTDOWN_SECONDS,
    }


class _Protocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """uvicorn's HTTP protocol, which uses httptools if it is installed, and otherwise h11."""

    def connection_made(self, transport: Any) -> None:
        # asyncio does not set TCP_NODELAY for our own listener, and replies would wait 40 ms.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().connection_made(transport)

    def send_400_response(self, msg: str) -> None:
        """Reply to malformed HTTP, which never reaches the app, in the app's error format."""
        reply = HttpError(400, "the request is not valid HTTP").reply(new_request_id())
        head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
        status = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n"
        self.transport.write(b"%b%b\r\n%b" % (status, head, bytes(reply.body)))
        self.transport.close()
