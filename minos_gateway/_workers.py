"""Several worker processes on one port, and the process that looks after them."""

import logging.config
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from minos_gateway._access import Access
from minos_gateway._server import LOG, Server, log_failed_reload, log_settings
from minos_gateway._site import Site
from minos_gateway._telemetry import own_metrics, start_telemetry

_TICK_SECONDS, _RESTART_SECONDS, _METRICS_SECONDS = 0.1, 2.0, 5.0
_SEND_METRICS = "metrics"


class Orders(NamedTuple):
    """What a worker serves. The tokens are read only once, so that all the workers agree."""

    settings: dict[str, Any]
    access: Access

    def site(self, earlier: Site | None = None) -> Site:
        return Site(self.settings, {}, earlier, self.access)


def _work(orders: Orders, listener: socket.socket, pipe: Connection, has_metrics: bool) -> None:
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def obey() -> None:
        with suppress(EOFError, OSError):
            while True:
                if (message := pipe.recv()) == _SEND_METRICS:
                    pipe.send(own_metrics())
                else:
                    server.reload(message.site)
        server.stop()  # the pipe closes when the main process stops, or is killed

    start_telemetry(has_metrics)
    (site := orders.site()).load_model()
    server = Server(site, threading.Thread(target=obey, daemon=True).start)
    with suppress(KeyboardInterrupt):
        server.run([listener])


class _Worker:
    def __init__(self, orders: Orders, listener: socket.socket, has_metrics: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(orders, listener, theirs, has_metrics))
        self.process.start()
        theirs.close()
        self.started_at = time.monotonic()
        self.last_metrics: list[Any] = []
        self._lock = threading.Lock()

    def send(self, message: object) -> None:
        with self._lock, suppress(OSError):
            self._pipe.send(message)

    def metrics(self) -> list[Any]:
        """If it is slow or has died, they are its last ones, so that no counter falls."""
        with self._lock, suppress(OSError, EOFError):
            while self._pipe.poll():  # a reply that came too late
                self.last_metrics = self._pipe.recv()
            self._pipe.send(_SEND_METRICS)
            if self._pipe.poll(_METRICS_SECONDS):
                self.last_metrics = self._pipe.recv()
        return self.last_metrics

    def stop(self) -> None:
        with self._lock:
            self._pipe.close()


class Supervisor:
    """Keeps `count` workers running. `read_orders` reads the settings again, and may raise."""

    def __init__(self, orders: Orders, read_orders: Callable[[], Orders], count: int) -> None:
        self._orders, self._read_orders, self._count = orders, read_orders, count
        self._workers: list[_Worker] = []
        self._counts_of_the_dead: list[list[Any]] = []
        self._signals: list[int] = []

    def metrics(self) -> list[list[Any]]:
        workers, of_the_dead = list(self._workers), list(self._counts_of_the_dead)
        return [*(worker.metrics() for worker in workers), *of_the_dead]

    def run(self, listener: socket.socket, has_metrics: bool) -> None:
        """Serve until SIGTERM or Ctrl-C."""
        logging.config.dictConfig(log_settings())
        for name in ("SIGHUP", "SIGTERM", "SIGINT"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda number, _: self._signals.append(number))
        start = partial(_Worker, listener=listener, has_metrics=has_metrics)
        try:
            self._workers += (start(self._orders) for _ in range(self._count))
            while {signal.SIGTERM, signal.SIGINT}.isdisjoint(self._signals):
                if self._signals:
                    self._signals.pop(0)
                    self._reload()
                self._replace_the_dead(start)
                time.sleep(_TICK_SECONDS)
        finally:
            listener.close()
            for worker in self._workers:
                worker.stop()
            for worker in self._workers:
                worker.process.join()

    def _reload(self) -> None:
        try:
            self._orders = self._read_orders()
        except Exception as error:
            log_failed_reload(error)
            return
        for worker in self._workers:
            worker.send(self._orders)

    def _replace_the_dead(self, start: Callable[[Orders], _Worker]) -> None:
        for place, worker in enumerate(self._workers):
            is_due = time.monotonic() >= worker.started_at + _RESTART_SECONDS
            if is_due and not worker.process.is_alive():
                LOG.error("a worker ended with %s, and is replaced", worker.process.exitcode)
                worker.stop()
                self._workers[place] = start(self._orders)
                if counts := [each for each in worker.last_metrics if each.type != "gauge"]:
                    self._counts_of_the_dead.append(counts)
