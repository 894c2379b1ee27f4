"""A scripted HTTP server on loopback. It writes raw bytes, so that it can misbehave."""

import json
import socket
import struct
import threading
import time
from bisect import bisect_left
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from minos_core import TypeSafe
from tests.support.tickets import BODY, KEY, as_bytes


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    sock: socket.socket
    connection: int
    at: float

    @property
    def json(self):
        return json.loads(self.body)


def http(body=BODY, status=200, headers=None):
    """The bytes of a reply. A header set to None is left out."""
    body = as_bytes(body)
    fields = {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}
    lines = [f"{name}: {value}\r\n" for name, value in fields.items() if value is not None]
    return f"HTTP/1.1 {status} Reason\r\n{''.join(lines)}\r\n".encode() + body


def chunked(body, size=50, headers=None):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    framed = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    framing = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    return http(framed, headers={**framing, **(headers or {})})


def echo(request):
    """Answers whatever was asked, and gives the state back as the reply's id."""
    sent = request.json
    answers = {name: _any_answer(question) for name, question in sent["questions"].items()}
    state = sent["state"] if isinstance(sent["state"], str) else json.dumps(sent["state"])
    usage = {"input_tokens": 100, "output_tokens": 10, "cost": 0.001}
    return http({"model": "echo-1", "answers": answers, "usage": usage, "id": state})


def _any_answer(question):
    kind = question["type"]
    if kind == "noul":
        return {"type": kind, "noul": 0.9}
    first = next(iter(question["criteria"])) if kind == "choice" else "0"
    pick = {"choice": first} if kind == "choice" else {"score": 0.0}
    return {"type": kind, **pick, "confidence": 0.8, "probabilities": {first: 1.0}}


def then_close(data, *, reset=False):
    def step(request):
        request.sock.sendall(data)
        if reset:
            time.sleep(0.05)
            request.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionAbortedError

    return step


def hang(request):
    """Never answers. It ends when the client hangs up."""
    request.sock.recv(1)
    raise ConnectionAbortedError


def after(seconds, step):
    def late(request):
        time.sleep(seconds)
        return step(request) if callable(step) else step

    return late


def once_set(event, step):
    def held(request):
        event.wait(60)
        return step(request) if callable(step) else step

    return held


def trickle(data, start):
    """Sends `data[:start]` at once, and the rest a byte every 50 ms."""

    def step(request):
        request.sock.sendall(data[:start])
        for index in range(start, len(data)):
            time.sleep(0.05)
            request.sock.sendall(data[index : index + 1])
        return b""

    return step


def wait_for(condition, seconds=30):
    give_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.005)


class Server:
    """Each request takes the next step of the script, or `default`: bytes, or a function of it."""

    def __init__(self, tls=None, port=0):
        self.default = http()
        self.requests = []
        self.connections = 0
        self.open = set()
        self._steps = deque()
        self._tls = tls
        self._listener = socket.create_server(("127.0.0.1", port), backlog=2048)
        self.port = self._listener.getsockname()[1]
        self.url = f"https://localhost:{self.port}" if tls else f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def script(self, *steps):
        self._steps.extend(steps)

    def provider(self, kind=TypeSafe, **options):
        return kind(**{"api_key": KEY, "base_url": self.url, "env": {}, **options})

    def hang_up(self):
        for sock in list(self.open):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        wait_for(lambda: not self.open)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for sock in [self._listener, *list(self.open)]:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.connections += 1
                arguments = sock, self.connections
                threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, sock, number):
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                sock = self._tls.wrap_socket(sock, server_side=True)
            self.open.add(sock)
            with sock.makefile("rb") as stream:
                while request := _read_request(stream, sock, number):
                    self.requests.append(request)
                    try:
                        step = self._steps.popleft()
                    except IndexError:
                        step = self.default
                    sock.sendall(step(request) if callable(step) else step)
        except OSError:
            pass
        finally:
            sock.close()
            self.open.discard(sock)


def _read_request(stream, sock, number):
    line = stream.readline().decode()
    if not line.endswith("\n"):
        return None
    method, path, _ = line.split(" ")
    headers = {}
    while line := stream.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    body = stream.read(length)
    if len(body) < length:
        return None
    return Request(method, path, headers, body, sock, number, time.monotonic())


def busiest_second(requests):
    times = sorted(request.at for request in requests)
    return max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
