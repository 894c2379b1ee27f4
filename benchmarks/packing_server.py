"""A provider on a real socket that answers each question from the row that it names.

So an answer that reaches the wrong row shows. It may limit requests and tokens without saying so,
and it may answer wrongly in packs past some depth.
"""

import asyncio
import multiprocessing
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import msgspec

_REQUESTS_A_SECOND, _TOKENS_A_SECOND = 20, 250_000
_TOKENS_PER_REQUEST, _BYTES_PER_TOKEN, _MOST_TOKENS = 260, 3.9, 64_000
_ITEM = re.compile(r"item_\d+")
_TEXTS = (
    "I was charged twice for my plan this month, please refund one payment",
    "The dashboard will not load and our whole team is blocked right now",
    "Could you tell me whether the annual plan includes priority support",
    "Thanks for the quick help yesterday, everything is working again",
)


def text_of(row: int) -> str:
    return f"{row}: {_TEXTS[row % len(_TEXTS)]}"


def is_yes(text: str) -> bool:
    return int(text.partition(":")[0]) % 3 == 0


@dataclass
class Rules:
    is_limited: bool = True
    latency: float = 0.2
    wrong_past: int = 10_000  # in a deeper pack, every fifth answer is wrong


@dataclass
class Log:
    requests: int = 0
    throttled: int = 0
    tokens: int = 0
    last_depth: int = 0  # of the deepest of the last few requests


class _Bucket:
    def __init__(self, rate: float) -> None:
        self._rate = self.level = rate
        self._at = time.monotonic()

    def refill(self) -> float:
        now = time.monotonic()
        self.level, self._at = min(self._rate, self.level + (now - self._at) * self._rate), now
        return self.level


class _Provider:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._requests, self._tokens = _Bucket(_REQUESTS_A_SECOND), _Bucket(_TOKENS_A_SECOND)
        self._depths: list[int] = []
        self.log = Log()

    def handle(self, body: bytes) -> tuple[int, object]:
        tokens = _TOKENS_PER_REQUEST + round(len(body) / _BYTES_PER_TOKEN)
        if tokens > _MOST_TOKENS:
            return 400, {"detail": {"error_type": "max_tokens_exceeded"}}
        if self._rules.is_limited:
            if self._requests.refill() < 1 or self._tokens.refill() < tokens:
                self.log.throttled += 1
                return 429, {}
            self._requests.level -= 1
            self._tokens.level -= tokens
        sent = msgspec.json.decode(body)
        state = sent["state"]
        depth = len(state) if isinstance(state, dict) else 1
        self._depths = [*self._depths[-4:], depth]
        self.log.requests += 1
        self.log.tokens += tokens
        self.log.last_depth = max(self._depths)
        answers = {name: self._answer(state, q, depth) for name, q in sent["questions"].items()}
        usage = {"input_tokens": tokens, "output_tokens": 0}
        return 200, {"model": "jev-1.14.0", "answers": answers, "usage": usage}

    def _answer(self, state: Any, question: dict[str, Any], depth: int) -> dict[str, Any]:
        text = (
            state if isinstance(state, str) else state[_ITEM.findall(question["instructions"])[0]]
        )
        is_wrong = depth > self._rules.wrong_past and int(text.partition(":")[0]) % 5 == 0
        return {"type": "noul", "noul": 0.9 if is_yes(text) != is_wrong else 0.1}


@contextmanager
def serving(rules: Rules) -> Iterator[tuple[str, Callable[[], Log]]]:
    """Gives the URL, and the function that gives the server's log."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(rules, theirs))
    process.start()
    try:
        yield ours.recv(), lambda: ours.send(None) or ours.recv()
    finally:
        process.kill()
        process.join()


def _main(rules: Rules, parent: Connection) -> None:
    asyncio.run(_serve(rules, parent))


async def _serve(rules: Rules, parent: Connection) -> None:
    provider = _Provider(rules)

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.findall(rb"(?i)-length: (\d+)", head)[0]))
                status, data = provider.handle(body)
                if rules.latency:
                    await asyncio.sleep(rules.latency if status == 200 else 0.01)
                reply = msgspec.json.encode(data)
                lines = f"content-type: application/json\r\ncontent-length: {len(reply)}\r\n"
                writer.write(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    listener = socket.create_server(("127.0.0.1", 0))
    await asyncio.start_server(talk, sock=listener, backlog=1024)
    parent.send(f"http://127.0.0.1:{listener.getsockname()[1]}")
    while True:
        await asyncio.to_thread(parent.recv)
        parent.send(provider.log)
