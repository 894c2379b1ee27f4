"""The gateway's CPU for a request, beside a bare Starlette app that only forwards with aiohttp."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path
from statistics import median

import aiohttp
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.measuring import Effort, print_table
from benchmarks.nginx import free_port, is_listening, nginx
from benchmarks.workload import KEY, STATE, build_set

_TOKEN, _AT_ONCE, _ROUNDS = "benchmark-token", 32, 7
_BODY = json.dumps({"model": "jev-latest", "state": STATE, "questions": build_set().to_wire()})
_NUMBERS = count()


def forwarder() -> Starlette:
    url = os.environ["TYPESAFE_BASE_URL"] + "/v1/systemone"
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, object]]:
        async with aiohttp.ClientSession(headers=headers) as session:
            yield {"session": session}

    async def forward(request: Request) -> Response:
        async with request.state.session.post(url, data=await request.body()) as reply:
            return Response(await reply.read(), reply.status, media_type="application/json")

    return Starlette(routes=[Route("/v1/systemone", forward, methods=["POST"])], lifespan=lifespan)


class _Server:
    def __init__(self, process_id: int, port: int) -> None:
        self._folder, self._url = (
            Path(f"/proc/{process_id}"),
            f"http://127.0.0.1:{port}/v1/systemone",
        )

    def cpu_for_each(self, requests: int, has_new_questions: bool) -> float:
        """In microseconds, of all its threads."""
        before = self._cpu_seconds()
        asyncio.run(self._load(requests, has_new_questions))
        return (self._cpu_seconds() - before) / requests * 1e6

    def megabytes(self) -> float:
        return int((self._folder / "status").read_text().partition("VmRSS:")[2].split()[0]) / 1000

    def _cpu_seconds(self) -> float:
        fields = (self._folder / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    async def _load(self, requests: int, has_new_questions: bool) -> None:
        left = iter(range(requests))

        async def call_in_turn(session: aiohttp.ClientSession) -> None:
            for _ in left:
                words = f"urgency {next(_NUMBERS)}" if has_new_questions else "urgency"
                async with session.post(self._url, data=_BODY.replace("urgency", words)) as reply:
                    if b"billing" not in await reply.read():
                        raise SystemExit(f"a request got status {reply.status}")

        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {_TOKEN}"}) as session:
            await asyncio.gather(*(call_in_turn(session) for _ in range(_AT_ONCE)))


@contextmanager
def _running(
    provider_url: str, settings: dict[str, object] | None, has_metrics: bool
) -> Iterator[_Server]:
    """The gateway with these settings, or with None the forwarder. Both run on uvicorn."""
    port = free_port()
    env = {"TYPESAFE_BASE_URL": provider_url, "TYPESAFE_API_KEY": KEY, "TOKEN": _TOKEN}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(settings))
        command = ["minos_cli", "serve", "--config", "settings.json"]
        command += ["--metrics-port", str(free_port())] * has_metrics
        if settings is None:
            command = ["uvicorn", f"{__name__}:forwarder", "--factory", "--app-dir", os.getcwd()]
            command += ["--log-level", "error", "--no-access-log", "--no-proxy-headers"]
        process = subprocess.Popen(
            [sys.executable, "-m", *command, "--port", str(port)], cwd=folder, env=os.environ | env
        )
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    raise SystemExit("a server did not start")
                time.sleep(0.05)
            yield _Server(process.pid, port)
        finally:
            process.terminate()
            process.wait()


def run(effort: Effort) -> None:
    service = {"tenants": {"acme": {"token_env": "TOKEN", "budget": {"max_cost": 1000}}}}
    contenders = {
        "A bare forwarder": None,
        "The gateway": service,
        "The gateway, with metrics": service,
        "The gateway, with records": service | {"records": "decisions.db"},
    }
    with nginx() as url, ExitStack() as stack:
        servers = {
            name: stack.enter_context(_running(url, each, "metrics" in name))
            for name, each in contenders.items()
        }
        requests = max(effort.of(10_000), 300)
        rounds = [
            {
                (n, new): s.cpu_for_each(requests, new)
                for new in (False, True)
                for n, s in servers.items()
            }
            for _ in range(min(effort.rounds, _ROUNDS) + 1)
        ][1:]
        lines = [[name] for name in servers]
        for line in lines:
            for new in (False, True):
                ratios = (each[line[0], new] / each["A bare forwarder", new] for each in rounds)
                line += [median(each[line[0], new] for each in rounds), f"{median(ratios):.2f}"]
        header = ["Server", "Same questions, µs", "Ratio", "New questions, µs", "Ratio"]
        print_table("The gateway's CPU for a request", header, lines)
        sizes = [[name, *_memory(servers[name], effort.of(200_000))] for name in list(servers)[1:]]
    header = ["Server", "After a tenth", "After half", "At the end"]
    print_table("Resident MB over 200,000 requests, each with new questions", header, sizes)


def _memory(server: _Server, requests: int) -> Iterator[float]:
    for tenths in (1, 4, 5):
        server.cpu_for_each(requests * tenths // 10, has_new_questions=True)
        yield server.megabytes()
