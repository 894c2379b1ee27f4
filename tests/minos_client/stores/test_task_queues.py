"""Real Celery, RQ and forks, whose workers end without closing anything."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from minos_client import RedisLedger
from minos_core.authoring import Claim
from minos_data import Records
from tests.support.programs import ROOT, python

COST, CAP = 0.001, 0.1
FORKING = """
import os
for number in range(40):
    if not os.fork():
        from tasks import triage  # only after the fork
        triage(f"text {number}")
        os._exit(0)
    if number % 4 == 3:
        for _ in range(4):
            os.wait()
"""
IN_DASKS_PROCESSES = """
import sys, dask.dataframe as dd, pandas as pd
from minos_data import evaluate_frame
from triage import Ticket
if __name__ == "__main__":
    frame, settings = pd.DataFrame({"text": list("abcd")}), {"budget": {"max_cost": 1}}
    meta = evaluate_frame(frame.head(0), Ticket, settings)
    dd.from_pandas(frame, 2).map_partitions(evaluate_frame, Ticket, settings, meta=meta).compute(
        scheduler="processes"
    )
"""


@pytest.fixture
def environment(hosted, redis):
    """The example's tasks, with a small cap."""
    settings = (
        (ROOT / "examples/tasks.toml").read_text().replace("max_cost = 20", f"max_cost = {CAP}")
    )
    Path("tasks.toml").write_text(settings)
    Path("tasks.py").write_text((ROOT / "examples/tasks.py").read_text())
    path = os.pathsep.join([os.getcwd(), str(ROOT / "examples"), str(ROOT)])
    return {**os.environ, "REDIS_URL": redis.url, "PYTHONPATH": path}


def check(hosted, redis, answered):
    """The cap held, no lease is left, and every answer has its record."""
    bill = len(hosted.requests) * COST
    assert answered * COST * 0.97 <= bill <= answered * COST + 2 * COST
    asking = {"holder": "viewer", "sequence": 1, "least": 0, "most": 0, "keep_for": None}
    period = pd.Timestamp.now("UTC").strftime("%Y-%m-%d")
    held = RedisLedger(redis.url).claim(Claim(name="default", period=period, cap=9, **asking))[1]
    assert held == pytest.approx(bill)
    assert sum(each.error is None for each in Records("decisions.db")) == len(hosted.requests)


@contextmanager
def running(*arguments, env):
    with subprocess.Popen(
        [sys.executable, *arguments], env=env, stdout=subprocess.DEVNULL
    ) as program:
        try:
            yield program
        finally:
            program.terminate()


@pytest.mark.slow
def test_forked_workers_that_import_minos_after_the_fork(hosted, redis, environment):
    python("-c", FORKING, cwd=".", env=environment)
    check(hosted, redis, 40)


@pytest.mark.slow
def test_rq(hosted, redis, environment):
    Path("jobs.py").write_text(
        "def many(job):\n"
        "    from tasks import triage\n"
        "    for row in range(60 if job == 0 else 6):\n"
        "        triage(f'{job} {row}')\n"
    )
    enqueue = (
        "import os, redis, rq\n"
        "queue = rq.Queue(connection=redis.from_url(os.environ['REDIS_URL']))\n"
        "for job in range(12): queue.enqueue('jobs.many', job)"
    )
    python("-c", enqueue, cwd=".", env=environment)
    python("-m", "rq.cli", "worker", "--burst", "--url", redis.url, cwd=".", env=environment)
    check(hosted, redis, CAP / COST)


@pytest.mark.slow
def test_celery_with_recycled_children(hosted, redis, environment):
    Path("app.py").write_text(
        "import os, celery, tasks\n"
        "app = celery.Celery(broker=os.environ['REDIS_URL'], backend=os.environ['REDIS_URL'])\n"
        "triage = app.task(tasks.triage)\n"
    )
    worker = "-m", "celery", "-A", "app", "worker", "-c", "2", "--max-tasks-per-child", "35"
    send = (
        "from app import triage, tasks\n"
        "assert tasks.Ticket.from_dict(triage.delay('first').get(120)).team.value.name\n"
        "for each in [triage.delay(str(n)) for n in range(130)]: each.get(120, propagate=False)"
    )
    with running(*worker, env=environment):
        python("-c", send, cwd=".", env=environment)
        check(hosted, redis, CAP / COST)


def test_the_examples_task(hosted, redis, environment):
    printed = python(
        "-c",
        "import json, tasks; print(json.dumps(tasks.triage('Help')))",
        cwd=".",
        env=environment,
    )
    assert json.loads(printed.stdout)["answers"]["team"]["value"] == "billing"
    check(hosted, redis, 1)


@pytest.mark.slow
def test_a_cap_with_no_store_is_not_sent_to_worker_processes(hosted):
    Path("main.py").write_text(IN_DASKS_PROCESSES)
    env = {"PYTHONPATH": str(ROOT / "examples")}
    assert "budget has no store" in python("main.py", cwd=".", env=env, check=False).stderr
    assert hosted.requests == []
