"""Random sequences of jobs. Each output is that of a fresh run, and nothing is paid for twice."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from minos_client import AsyncClient, Client
from minos_core import Escalate, Fallback, QuestionSet, SystemOne, choice, noul, standard_stages
from minos_data import evaluate_file
from tests.support.billing import Biller
from tests.support.programs import ROOT
from tests.support.server import Server, hang, wait_for

WORDINGS = {
    "odd": [noul("Is it odd?"), noul("Is it uneven?")],
    "team": [choice("Which?", ["a", "b"]), choice("Which?", ["b", "a"])],
}


def draw_job(seed):
    """The arguments of a job, and a function from two addresses to its client."""
    draw = random.Random(seed)
    names = draw.sample(list(WORDINGS), draw.choice([1, 2]))
    questions = QuestionSet({name: draw.choice(WORDINGS[name]) for name in names})
    options = {
        "column": draw.choice(["text", "text", ["text", "note"], ["note", "text"]]),
        "pack": draw.choice([1, 1, 4]),
        "limit": draw.choice([None, 5, 12]),
        "probabilities": True,
    }
    kind, model = draw.choice([Client, AsyncClient]), draw.choice(["one", "one", "two"])
    route, threshold = draw.choice([None, None, "fallback", "escalate"]), draw.choice([0.7, 0.9])

    def client(first, second):
        spare = SystemOne(base_url=second, model="spare")
        routing = {"fallback": [Fallback(spare)], "escalate": [Escalate(spare, threshold)]}
        stages = standard_stages(routing=routing.get(route, []))
        return kind(SystemOne(base_url=first, model=model), stages=stages)

    return client, (questions, "in.csv", draw.choice(["a.csv", "b.csv"])), options


def run_job(seed, first, second):
    client, arguments, options = draw_job(seed)
    evaluate_file(client(first, second), *arguments, **options)
    return Path(arguments[2]).read_text()


def kill_job(seed, server, other):
    """Kill it while its fourth request is waiting."""
    biller, before = server.default, len(server.requests)
    server.default = lambda request: (hang if len(server.requests) > before + 3 else biller)(
        request
    )
    program = (
        "from tests.minos_data.saved.test_sequences import *\n"
        f"client, arguments, options = draw_job({seed})\n"
        f"client = client({server.url!r}, {other.url!r})\n"
        "evaluate_file(client, *arguments, **options, concurrency=1)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": str(ROOT)}
    ) as job:
        wait_for(lambda: len(server.requests) > before + 3 or job.poll() is not None)
        time.sleep(1)  # the third reply may still be on its way to the store
        job.kill()
    server.default = biller


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 8))]
)
def test_any_sequence_of_jobs(seed, server):
    draw = random.Random(seed)
    rows = (f"row {draw.randrange(16)},{draw.choice(['', 'vip'])}\n" for _ in range(24))
    Path("in.csv").write_text("text,note\n" + "".join(rows))
    with Server() as other, Server() as clean, Server() as clean_other:
        billers = server.default, other.default = Biller(), Biller("other")
        clean.default, clean_other.default = Biller(), Biller("other")
        kills = 0
        for step in range(14):
            job = draw.randrange(10**6)
            if step % 5 == 1:
                kill_job(job, server, other)
                kills += 1
            written = run_job(job, server.url, other.url)
            client, (questions, source, _), options = draw_job(job)
            fresh = client(clean.url, clean_other.url)
            evaluate_file(fresh, questions, source, "fresh.csv", **options, checkpoint=False)
            assert written == Path("fresh.csv").read_text()
    # A pack's last row may go alone, and a kill may lose the escalations that are in flight.
    assert billers[0].paid and all(
        times <= 1 + (not key[3]) for key, times in billers[0].paid.items()
    )
    assert sum(times - 1 for key, times in billers[1].paid.items() if key[3]) <= kills * 8
