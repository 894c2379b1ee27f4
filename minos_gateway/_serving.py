"""`minos serve`: checks the settings, listens, and runs one process or several."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Any

from minos_core import Provider
from minos_gateway._app import as_mapping
from minos_gateway._server import Server
from minos_gateway._shares import worker_settings
from minos_gateway._site import Site
from minos_gateway._telemetry import own_metrics, serve_metrics, start_telemetry
from minos_gateway._workers import Orders, Supervisor

_LOCAL_TIMEOUT = 86_400  # a local model may take minutes, and stops if its caller leaves


def serve(
    target: Mapping[str, Any] | str | os.PathLike[str] | Provider,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    workers: int = 1,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    notify: Callable[[str], object] = print,
) -> None:
    """Serve a System One API until SIGTERM or Ctrl-C. This is what `minos serve` calls.

    SIGHUP reads the tokens again, and the settings too if `target` is their file.

    Args:
        target: Settings, as for `create_app`. Or a local model.
        host: The address to listen on. One that is not loopback needs tokens in the settings.
        port: The port to listen on. 0 picks a free one.
        workers: How many processes to run. More than one needs settings. Each gets an equal share
            of any limiter that is not in Redis.
        metrics_port: A port on which to serve `/metrics`, for all the workers together.
        metrics_host: The address of that port.
        notify: Called with each start-up message: the addresses, and which limits were divided.

    Raises:
        ValueError: A setting is wrong, or the address cannot be used or needs tokens. With several
            workers, also if a budget has no store or a limit is too small to divide.
    """
    if workers > 1 and isinstance(target, Provider):
        raise ValueError("several workers need settings")

    def read(earlier: Site | None = None) -> tuple[Site, Mapping[str, Any]]:
        if isinstance(target, Provider):
            overrides = {"provider": target, "retries": None, "timeout": _LOCAL_TIMEOUT}
            site, settings = Site({}, overrides), dict[str, Any]()
        else:
            site = Site(settings := dict(as_mapping(target)), {}, earlier)
        site.access.check_address(host)
        return site, settings

    def orders_from(checked: Site, settings: Mapping[str, Any]) -> Orders:
        asyncio.run(checked.client.aclose())  # this client only validated the settings
        own, divided = worker_settings(settings, workers)
        for name in divided:
            notify(f"{name} is divided among the {workers} workers")
        return Orders(own, checked.access)

    site, settings = read()
    supervisor = None
    if workers > 1:
        supervisor = Supervisor(
            orders_from(site, settings), lambda: orders_from(*read(site)), workers
        )
    else:
        start_telemetry(metrics_port is not None)
    is_main = threading.current_thread() is threading.main_thread()
    if reloads := is_main and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    with _listen(host, port) as listener:
        if metrics_port is not None:
            of_each = supervisor.metrics if supervisor else lambda: [own_metrics()]
            metrics_port = serve_metrics(metrics_host, metrics_port, of_each)
        site.load_model()
        about = site.client.metadata
        notify(f"Serving {about.model or about.provider} at {_url(*listener.getsockname()[:2])}")
        if metrics_port is not None:
            notify(f"Metrics are at {_url(metrics_host, metrics_port)}/metrics")
        if supervisor is not None:
            supervisor.run(listener, metrics_port is not None)
            return

        def on_start() -> None:
            if reloads:
                asyncio.get_running_loop().add_signal_handler(
                    signal.SIGHUP, server.reload, lambda earlier: read(earlier)[0]
                )

        server = Server(site, on_start)
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise ValueError(f"cannot listen on port {port} of {host}: {reason}") from None


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
