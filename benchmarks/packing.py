"""Several rows in a request, beside `jev-ultralightspeed`, on short texts with one noul."""

import asyncio
import csv
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import jev_ultralightspeed

from benchmarks.files import run_command
from benchmarks.measuring import Effort, in_new_process, print_table
from benchmarks.packing_server import Rules, is_yes, serving, text_of
from minos_client import AsyncClient, Client
from minos_core import Cache, Questions, TypeSafe, noul
from minos_core.authoring import PackCheck

_QUESTION = "Does this convey urgency?"
_UNLIMITED = Rules(is_limited=False, latency=0.0)
_CPU_ROUNDS = 5
Contender = Callable[[str, list[str]], list[bool]]


class Urgency(Questions):
    urgent = noul(_QUESTION)


@dataclass
class Result:
    rate: float  # rows a second
    cpu: float  # microseconds a row
    wrong: list[int]  # the places of the rows whose answers are not their own
    tokens: float = 0.0  # a row
    depth: int = 0  # of the last requests


def run(effort: Effort) -> None:
    _against_the_limits(effort)
    _where_packing_does_harm(effort)
    _cpu(effort)
    _large_file(effort)


def _peer(url: str, texts: list[str], **settings: Any) -> list[bool]:
    client = jev_ultralightspeed.Client(key="k", url=f"{url}/v1/systemone", **settings)
    return [answer.yes for answer in client.classify(texts, _QUESTION)]


def _blocking(url: str, texts: list[str], pack: Any, has_cache: bool = False) -> list[bool]:
    with Client(TypeSafe(api_key="k", base_url=url), **_cache(has_cache)) as client:
        return [row.urgent.value for row in client.evaluate_many(Urgency, texts, pack=pack)]


def _async(url: str, texts: list[str], pack: Any, has_cache: bool = False) -> list[bool]:
    async def ask() -> list[bool]:
        async with AsyncClient(TypeSafe(api_key="k", base_url=url), **_cache(has_cache)) as client:
            batch = client.evaluate_many(Urgency, texts, pack=pack)
            return [row.urgent.value async for row in batch]

    return asyncio.run(ask())


def _cache(has_cache: bool) -> dict[str, Any]:
    return {"cache": Cache()} if has_cache else {}


def _timed(contender: Contender, url: str, rows: int) -> Result:
    texts = [text_of(row) for row in range(rows)]
    cpu, started = time.process_time(), time.perf_counter()
    answers = contender(url, texts)
    cpu, seconds = time.process_time() - cpu, time.perf_counter() - started
    pairs = enumerate(zip(answers, texts, strict=True))
    return Result(rows / seconds, cpu / rows * 1e6, [n for n, (a, t) in pairs if a != is_yes(t)])


def _measure(contender: Contender, rules: Rules, rows: int) -> Result:
    with serving(rules) as (url, log):
        result = in_new_process(_timed, contender, url, rows)
        result.tokens, result.depth = log().tokens / rows, log().last_depth
    if result.wrong and rules.wrong_past == Rules().wrong_past:
        raise SystemExit(f"{len(result.wrong):,} answers reached the wrong row")
    return result


def _against_the_limits(effort: Effort) -> None:
    lines = []
    for pack, rows in (
        (None, effort.of(1000)),
        (32, effort.of(20_000)),
        ("auto", effort.of(50_000)),
    ):
        ours = _measure(partial(_blocking, pack=pack), Rules(), rows)
        line: list[object] = [f"`pack={pack!r}`", rows, ours.rate, ours.tokens]
        if pack is None:
            lines.append([*line, "", "", "", ""])
            continue
        peer = _measure(_peer, Rules(), rows)
        ratios = (f"{ours.rate / peer.rate:.2f}", f"{ours.tokens / peer.tokens:.2f}")
        lines.append([*line, peer.rate, peer.tokens, *ratios])
    header = ["Minos", "Rows", "Rows/s", "Tokens a row", "Peer's rows/s", "Peer's tokens"]
    title = "Packing, at 20 requests and 250,000 tokens a second"
    print_table(title, [*header, "Speed ratio", "Token ratio"], lines)


def _where_packing_does_harm(effort: Effort) -> None:
    lines, rows = [], max(effort.of(2000), PackCheck.LEAST_ROWS)
    for name, safe in (("Past 16 rows", 16), ("At any depth", 1)):
        result = _measure(partial(_blocking, pack="auto"), Rules(False, 0.0, safe), rows)
        lines.append([name, result.depth, len(result.wrong)])
    print_table('`pack="auto"`', ["Answers go wrong", "Depth chosen", "Wrong rows"], lines)


def _cpu(effort: Effort) -> None:
    contenders: dict[str, Contender] = {
        "The peer": partial(_peer, pack=64, requests_per_minute=10**9),
        "`Client`": partial(_blocking, pack=64),
        "`AsyncClient`": partial(_async, pack=64),
        "`Client` with a `Cache`": partial(_blocking, pack=64, has_cache=True),
        "`AsyncClient` with a `Cache`": partial(_async, pack=64, has_cache=True),
    }
    rounds = [
        {
            name: _measure(one, _UNLIMITED, effort.of(100_000)).cpu
            for name, one in contenders.items()
        }
        for _ in range(min(effort.rounds, _CPU_ROUNDS))
    ]
    cpu = {name: median(each[name] for each in rounds) for name in contenders}
    lines = [[name, used, f"{used / cpu['The peer']:.2f}"] for name, used in cpu.items()]
    print_table("Packs of 64, with no limit", ["Client", "CPU a row, µs", "Ratio"], lines)


def _large_file(effort: Effort) -> None:
    lines, rows = [], effort.of(1_000_000)
    with serving(_UNLIMITED) as (url, _), tempfile.TemporaryDirectory() as folder:
        questions = Path(folder, "questions.toml")
        questions.write_text(f'[urgent]\ntype = "noul"\ninstructions = "{_QUESTION}"\n')
        for count, flags in ((rows, []), (rows // 10, ["--pack", "64"]), (rows, ["--pack", "64"])):
            source, output = Path(folder, "in.csv"), Path(folder, "out.csv")
            source.write_text("text\n" + "".join(f'"{text_of(n)}"\n' for n in range(count)))
            files = [source, "-o", output, "--column", "text", "--fresh"]
            seconds, megabytes = run_command(questions, url, *files, *flags)
            with output.open() as written:
                if any(
                    (r["urgent"] == "true") != is_yes(r["text"]) for r in csv.DictReader(written)
                ):
                    raise SystemExit("minos run gave a row another's answer")
            lines.append([" ".join(flags) or "Not packed", count, count / seconds, megabytes])
    print_table("`minos run` on a CSV file", ["Options", "Rows", "Rows/s", "Peak MB"], lines)
