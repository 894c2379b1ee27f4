"""Puts every client behind one blocking face, so that a test is written once for all of them."""

import inspect
import pkgutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from anyio.from_thread import start_blocking_portal

from minos_client import HttpTransport


@dataclass(frozen=True)
class Stack:
    """A client class, with the event loop, the parser or the library that it runs on."""

    target: str
    loop: str | None = None
    parser: str | None = None
    library: str | None = None

    @property
    def client_class(self):
        return pkgutil.resolve_name(self.target)

    @property
    def backend(self):
        name = "trio" if self.loop == "trio" else "asyncio"
        options = {"use_uvloop": True} if self.loop == "uvloop" else None
        return {"backend": name, "backend_options": options}

    def build(self, provider, **options):
        if self.parser and "transport" not in options:
            options["transport"] = HttpTransport(parser=self.parser)
        return self.client_class(provider, **options)

    def __str__(self):
        return "-".join(filter(None, [self.target, self.loop, self.parser, self.library]))


SIX = [
    Stack("minos_client:Client"),
    Stack("minos_client:AsyncClient", "asyncio"),
    Stack("minos_httpx:Client"),
    Stack("minos_httpx:AsyncClient", "asyncio"),
    Stack("minos_aiohttp:AsyncClient", "asyncio"),
    Stack("minos_requests:Client"),
]
DRIVERS = [*SIX[:2], Stack("minos_client:AsyncClient", "trio")]
EVERY_STACK = [
    *SIX,
    DRIVERS[2],
    Stack("minos_httpx:AsyncClient", "trio"),
    Stack("minos_client:Client", parser="h11"),
    Stack("minos_client:AsyncClient", "asyncio" if sys.platform == "win32" else "uvloop", "h11"),
    Stack("minos_httpx:Client", library="httpx2"),
    Stack("minos_httpx:AsyncClient", "asyncio", library="httpx2"),
]


class Bench(ExitStack):
    """Makes clients on one stack, and closes them."""

    def __init__(self, stack):
        super().__init__()
        self.stack = stack
        if stack.loop:
            self.portal = self.enter_context(start_blocking_portal(**stack.backend))
            self.start = self.portal.start_task_soon
        else:
            self.start = self.enter_context(ThreadPoolExecutor(1000)).submit

    def __call__(self, provider, **options):
        client = Face(self.stack.build(provider, **options), self)
        self.callback(client.close)
        return client

    def run(self, function, *args, **options):
        """Call on the stack's event loop, if it has one."""
        function = partial(function, *args, **options)
        return self.portal.call(function) if self.stack.loop else function()


class Face:
    def __init__(self, client, bench):
        self.client = client
        self._bench = bench

    def __getattr__(self, name):
        found = getattr(self.client, name)
        return partial(self._bench.run, found) if inspect.ismethod(found) else found

    def with_options(self, **options):
        return Face(self.client.with_options(**options), self._bench)

    def start(self, *args, **options):
        """Begin `try_evaluate` on a thread or a task of its own, and give its future."""
        return self._bench.start(partial(self.client.try_evaluate, *args, **options))

    def many(self, *args, take=None, **options):
        """The outcomes of `evaluate_many`. With `take`, the loop is left after that many."""
        outcomes = []

        async def on_a_loop():
            async for outcome in self.client.evaluate_many(*args, **options):
                outcomes.append(outcome)
                if len(outcomes) == take:
                    break

        def blocking():
            for outcome in self.client.evaluate_many(*args, **options):
                outcomes.append(outcome)
                if len(outcomes) == take:
                    break

        self._bench.run(on_a_loop if self._bench.stack.loop else blocking)
        return outcomes

    def close(self):
        self._bench.run(getattr(self.client, "aclose", None) or self.client.close)
