"""`minos serve --config` as a real process."""

import json
import signal
import socket
import threading
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from minos_client import Client
from minos_core import Budget
from minos_data import Records
from minos_gateway._shares import worker_settings
from tests.minos_gateway.conftest import ASKED, TENANTS, TOKENS, bearer
from tests.support.pages import blocks
from tests.support.programs import ROOT, python
from tests.support.server import echo, hang, http, once_set, wait_for
from tests.support.tickets import Ticket


def test_the_manuals_settings_work(serve, tmp_path):
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets" / "acme").write_text(TOKENS["acme"])
    settings = tomllib.loads(blocks(ROOT / "docs" / "gateway.md", "toml")[0])
    url = serve(settings, "--workers", 2).url
    assert httpx.post(f"{url}/v1/systemone", json=ASKED, headers=bearer("acme")).is_success


@pytest.mark.slow
def test_one_tenant_over_its_budget_and_rate_costs_the_others_nothing(serve, server, tmp_path):
    was_limited, is_over = threading.Event(), threading.Event()

    def by_state(request):
        if list(TENANTS)[int(float(request.json["state"]) * 100) % 3] == "acme":
            was_limited.wait(60)  # its permits stay taken until another of its calls is refused
        answers = {"q": {"type": "noul", "noul": float(request.json["state"])}}
        return http({"model": "m", "answers": answers, "usage": {"input_tokens": 9, "cost": 0.001}})

    limiter = {"kind": "concurrency", "limit": 2, "queue_limit": 0}
    limited = {"budget": {"max_cost": 0.02, "store": "spend.db"}, "limiter": limiter}
    tenants = TENANTS | {"acme": TENANTS["acme"] | limited}
    server.default = by_state
    gateway = serve({"tenants": tenants, "cache": {}, "records": "r.db"}, "--workers", 2)

    def load(place):
        tenant, statuses = list(TENANTS)[place % 3], Counter()
        with httpx.Client(headers=bearer(tenant), timeout=60) as client:
            for number in range(3000):
                mark = (place * 10_000 + number + 1) / 1e6
                reply = client.post(
                    f"{gateway.url}/v1/systemone", json={**ASKED, "state": str(mark)}
                )
                statuses[tenant, reply.status_code] += 1
                assert not reply.is_success or reply.json()["answers"]["q"]["noul"] == mark
                if reply.status_code == 429:
                    was_limited.set()
                if reply.status_code == 402:
                    is_over.set()
                if number >= 50 and is_over.is_set():
                    break
        return statuses

    with ThreadPoolExecutor(12) as pool:
        statuses = sum(pool.map(load, range(12)), Counter())
    assert {key for key in statuses if key[0] != "acme"} == {("globex", 200), ("initech", 200)}
    assert (statuses["acme", 429] > 0, statuses["acme", 402] > 0) == (True, True)
    assert 0 < statuses["acme", 200] <= 22
    gateway.process.terminate()
    gateway.process.wait(60)
    assert sum(1 for _ in Records(tmp_path / "r.db")) == statuses.total()


def test_sigterm_finishes_calls_writes_records_and_settles_leases(serve, server, tmp_path):
    budget = {"max_cost": 10, "store": str(tmp_path / "spend.db")}
    gateway, release = serve({"budget": budget, "records": "r.db"}), threading.Event()
    server.script(once_set(release, echo))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(httpx.post, f"{gateway.url}/v1/systemone", json=ASKED, timeout=60)
        wait_for(lambda: server.requests)
        gateway.process.send_signal(signal.SIGTERM)
        time.sleep(1.5)
        release.set()
        assert call.result().status_code == 200
    gateway.process.wait(60)
    with Client.from_config({"budget": budget}) as later:
        later.evaluate(Ticket, "text")
    assert later.require(Budget).spent == pytest.approx(0.002)
    assert [each.state for each in Records(tmp_path / "r.db")] == ["text"]


def test_a_caller_that_leaves_cancels_its_call(serve, server, tmp_path):
    server.default, body = hang, json.dumps(ASKED).encode()
    head = b"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    with socket.create_connection(("127.0.0.1", serve({"records": "r.db"}).port)) as caller:
        caller.sendall(head % len(body) + body)
        wait_for(lambda: server.requests)
    wait_for(lambda: not server.open)
    wait_for(lambda: [each.error for each in Records(tmp_path / "r.db")] == ["Cancelled"])
    assert (len(server.requests), "Traceback" in (tmp_path / "log").read_text()) == (1, False)


@pytest.mark.parametrize(
    ("settings", "flags", "words"),
    [
        ({}, ["--host", "0.0.0.0"], "token_env"),
        ({"budget": {"max_cost": 1}}, ["--workers", 2], "budget has no store"),
        ({"fallback": [{"budget": {"max_cost": 1}}]}, ["--workers", 2], "fallback[0].budget"),
        (
            {
                "tenants": {"a": {**TENANTS["acme"], "budget": {"max_cost": 1}}},
                "require_token": True,
            },
            ["--workers", 2],
            "tenants.a.budget",
        ),
        ({"require_token": True}, [], 'token_file = "secrets/gateway"'),
        ({"require_token": True, "provider": "local", "fallback": {}}, [], "token_file"),
        ({"tenants": TENANTS}, [], "require_token = false is not for"),
        ({"tenants": {"a": {"api_key_env": "ACME_TOKEN"}}}, [], "'a' has no token"),
        ({"token_file": "absent"}, [], "token_file cannot be read"),
        ({"limiter": {"kind": "concurrency", "limit": 1}}, ["--workers", 2], "cannot be divided"),
        ({"tenant": {}}, [], "`tenants`"),
    ],
)
def test_it_refuses_to_start(hosted, tmp_path, settings, flags, words):
    (config := tmp_path / "c.json").write_text(json.dumps({"require_token": False, **settings}))
    done = python("-m", "minos_cli", "serve", "--config", config, "--port", 0, *flags, check=False)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_limits_that_are_not_shared_are_divided():
    bucket = {"kind": "token-bucket", "rate": 10, "burst": 4}
    settings = {
        "limiter": bucket | {"redis": "redis://"},
        "tenants": {"a": {"limiter": bucket}},
        "records": {"shadow": {"max_per_day": 9}},
    }
    own, divided = worker_settings(settings, 2)
    assert (own["limiter"], bucket["rate"]) == (settings["limiter"], 10)
    assert own["tenants"]["a"]["limiter"] == bucket | {"rate": 5, "burst": 2}
    assert (own["records"]["shadow"]["max_per_day"], len(divided)) == (4, 2)
