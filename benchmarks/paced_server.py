"""Puts one of the limiting providers on a real socket, in a process of its own."""

import asyncio
import multiprocessing
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import msgspec

from benchmarks.servers import SERVERS
from benchmarks.workload import REPLY


@dataclass
class Log:
    """What the server saw. Times are from its first request."""

    answered: list[tuple[float, str]] = field(default_factory=list)
    throttled: list[float] = field(default_factory=list)
    most_in_flight: int = 0


@contextmanager
def serving(job: str) -> Iterator[tuple[str, Callable[[], Log]]]:
    """Gives the URL, and the function that stops the server and gives its log."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(job, theirs))
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(None) or ours.recv()
    finally:
        process.kill()
        process.join()


def _main(job: str, parent: Connection) -> None:
    asyncio.run(_serve(job, parent))


async def _serve(job: str, parent: Connection) -> None:
    provider, log, loop = SERVERS[job](), Log(), asyncio.get_running_loop()
    began, in_flight = None, 0

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal began, in_flight
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.findall(rb"(?i)-length: (\d+)", head)[0]))
                began = began or loop.time()
                verdict = provider.handle(now := loop.time() - began)
                if verdict.status == 200:
                    log.answered.append((now, msgspec.json.decode(body)["state"]))
                else:
                    log.throttled.append(now)
                in_flight += 1
                log.most_in_flight = max(log.most_in_flight, in_flight)
                await asyncio.sleep(verdict.seconds)
                in_flight -= 1
                reply = bytes(REPLY.body) if verdict.status == 200 else b"{}"
                headers = {**REPLY.headers, "content-length": len(reply), **verdict.headers}
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {verdict.status} X\r\n{lines}\r\n".encode() + reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    listener = socket.create_server(("127.0.0.1", 0))
    await asyncio.start_server(talk, sock=listener, backlog=1024)
    parent.send(f"http://127.0.0.1:{listener.getsockname()[1]}")
    await asyncio.to_thread(parent.recv)
    parent.send(log)
    await asyncio.Event().wait()  # until it is killed
