"""One process that serves the app, on uvicorn."""

import asyncio
import copy
import logging
import socket
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.config import LOGGING_CONFIG
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from minos_gateway._app import Gateway
from minos_gateway._replies import HttpError, new_request_id
from minos_gateway._site import Site

LOG = logging.getLogger("minos.gateway")
SHUTDOWN_SECONDS = 120  # for the calls in flight, after SIGTERM
_KEEP_ALIVE_SECONDS = 75  # over a load balancer's usual 60, so that it is the one to close
MakeSite = Callable[[Site], Site]  # from the one that it replaces


def log_settings() -> dict[str, Any]:
    logs = copy.deepcopy(LOGGING_CONFIG)
    logs["loggers"]["minos"] = {"handlers": ["default"], "level": "WARNING"}
    logs["loggers"]["minos.gateway"] = {"level": "INFO"}
    return logs


def log_failed_reload(error: Exception) -> None:
    # Only Minos's own messages are sure to hold no secret.
    cause = str(error) if isinstance(error, ValueError | ImportError) else type(error).__name__
    LOG.error("the settings were not reloaded, and the old ones stay: %s", cause)


class Server(uvicorn.Server):
    """`on_start` is called once it can `reload`."""

    def __init__(self, site: Site, on_start: Callable[[], object]) -> None:
        self._gateway, self._on_start = Gateway(site), on_start
        self._reloading = asyncio.Lock()
        super().__init__(
            uvicorn.Config(
                self._gateway.as_app(),
                http=_Protocol,
                ws="none",
                log_config=log_settings(),
                log_level="error",
                access_log=False,
                proxy_headers=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            )
        )

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_start()
        await super().startup(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._gateway.is_stopping = True
        super().handle_exit(sig, frame)

    def stop(self) -> None:
        """Finish the calls in flight, and end. Any thread may call it."""
        self._gateway.is_stopping = self.should_exit = True

    def reload(self, make: MakeSite) -> None:
        """Switch to the site that `make` gives, or log why it failed. Any thread may call it."""
        asyncio.run_coroutine_threadsafe(self._reload(make), self._loop)

    async def _reload(self, make: MakeSite) -> None:
        async with self._reloading:
            try:
                site = await asyncio.to_thread(make, self._gateway.site)
                await asyncio.to_thread(site.load_model)
            except Exception as error:
                log_failed_reload(error)
            else:
                if not self._gateway.is_stopping:
                    self._gateway.switch_to(site)
                    LOG.info("the settings were reloaded")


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
