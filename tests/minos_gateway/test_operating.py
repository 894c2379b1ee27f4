"""What an operator does: reloads, tokens, spending, metrics and stopping."""

import json
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import typesafe_sdk as sdk

from minos_client import SqliteLedger
from minos_core.authoring import Claim
from tests.minos_gateway.conftest import ASKED, TENANTS, bearer
from tests.support.programs import Program, free_port, is_listening, need, python
from tests.support.server import Server, echo, http, once_set, wait_for

NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f;
    uwsgi_temp_path u; scgi_temp_path s;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; }} }}
}}
"""
PROMETHEUS = """
global: {{scrape_interval: 500ms}}
scrape_configs: [{{job_name: gateway, static_configs: [{{targets: ["127.0.0.1:{port}"]}}]}}]
"""
URGENT = {"q": sdk.Noul(instructions="Urgent?")}


def minos(*arguments, check=True):
    return python("-m", "minos_cli", *arguments, "--config", "gateway.json", cwd=".", check=check)


def status(url, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.get(f"{url}/v1/usage", headers=headers).status_code


def reload(gateway, settings=None, outcome="were reloaded", times=1):
    """Send SIGHUP, and wait until the log has `outcome` from each worker."""
    before = Path("log").read_text().count(outcome)
    if settings is not None:
        Path("gateway.json").write_text(json.dumps(settings))
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: Path("log").read_text().count(outcome) >= before + times)


def tenant(name, cap=100):
    budget = {"max_cost": cap, "period": "month", "store": "spend.db"}
    return {"token_file": f"{name}.token", "budget": budget}


@contextmanager
def steady_load(url, tokens, failures):
    """The official SDK, with no retries, for each tenant in `tokens`, which may change."""
    is_over, once = threading.Event(), sdk.RetryPolicy(max_retries=0)

    def load():
        while not is_over.wait(0.02):
            for name, token in list(tokens.items()):
                try:
                    with sdk.TypeSafeClient(api_key=token, base_url=url, retry=once) as official:
                        official.system_one(name, URGENT)
                except Exception as error:
                    if tokens.get(name) == token:
                        failures.append(repr(error))

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(load) for _ in range(3)]
        try:
            yield
        finally:
            is_over.set()
    assert [thread.result() for thread in threads] == [None] * 3


@pytest.mark.slow
def test_an_operators_week(serve, server, tmp_path):
    for name in ("acme", "globex", "initech"):
        Path(f"{name}.token").write_text(f"{name}-1\n")
    tenants = {
        "acme": tenant("acme"),
        "globex": tenant("globex"),
        "initech": tenant("initech", 0.0005),
    }
    settings = {"tenants": {name: tenants[name] for name in ("acme", "globex")}}
    metrics, front, scraper = free_port(), free_port(), free_port()
    gateway = serve(settings, "--workers", 2, "--metrics-port", metrics)
    Path("nginx.conf").write_text(NGINX.format(port=front, url=gateway.url))
    Path("p.yml").write_text(PROMETHEUS.format(port=metrics))
    nginx = [
        need("nginx"),
        "-p",
        tmp_path,
        "-e",
        "stderr",
        "-c",
        "nginx.conf",
        "-g",
        "master_process off;",
    ]
    prometheus = [
        need("prometheus"),
        "--config.file=p.yml",
        f"--web.listen-address=127.0.0.1:{scraper}",
    ]
    url, tokens, failures = (
        f"http://127.0.0.1:{front}",
        {"acme": "acme-1", "globex": "globex-1"},
        [],
    )

    def bill():
        return Counter(request.json["state"] for request in server.requests)

    def until_each_has_called():
        before = bill()
        wait_for(lambda: all(bill()[name] > before[name] + 5 for name in tokens))

    with Program(nginx, front), Program(prometheus, scraper, stderr=-3):
        with steady_load(url, tokens, failures):
            until_each_has_called()
            reload(gateway, {"tenants": tenants}, times=2)  # a new tenant, with a tiny cap
            asking = {
                "json": {**ASKED, "state": "initech"},
                "headers": {"Authorization": "Bearer initech-1"},
            }
            wait_for(lambda: httpx.post(f"{url}/v1/systemone", **asking).status_code == 402)
            tenants["initech"] = tenant("initech")
            Path("acme.token").write_text("acme-1\nacme-2\n")
            reload(gateway, {"tenants": tenants}, times=2)
            tokens |= {"acme": "acme-2", "initech": "initech-1"}
            until_each_has_called()
            del tokens["globex"], tenants["globex"]
            Path("acme.token").write_text("acme-2\n")
            reload(gateway, {"tenants": tenants}, times=2)
            assert {status(url, token) for token in ["acme-1", "globex-1"] * 10} == {401}
            reload(gateway, {"tenants": tenants, "budgte": {}}, "were not reloaded")
            until_each_has_called()
        assert failures == []
        Path("gateway.json").write_text(json.dumps({"tenants": tenants}))
        expected = pytest.approx({name: bill()[name] * 0.001 for name in tenants}, rel=0.01)

        def scraped():
            query = {"query": 'sum by (minos_tenant) ({__name__=~"minos_usage_cost.*"})'}
            found = httpx.get(f"http://127.0.0.1:{scraper}/api/v1/query", params=query).json()
            costs = {
                e["metric"]["minos_tenant"]: float(e["value"][1]) for e in found["data"]["result"]
            }
            return {name: costs.get(name) for name in tenants}

        def used():
            replies = (
                httpx.get(f"{url}/v1/usage", headers={"Authorization": f"Bearer {t}"})
                for t in tokens.values()
            )
            return {
                each["tenant"]: each["spent"]
                for reply in replies
                for each in reply.json()["budgets"]
            }

        wait_for(lambda: used() == expected and scraped() == expected, 60)
        spent = json.loads(minos("spend", "--json").stdout)["budgets"]
        assert {each["tenant"]: each["spent"] for each in spent} == expected
        assert httpx.get(f"{url}/metrics").status_code == 404
    assert "acme-" not in Path("log").read_text()


@pytest.mark.slow
def test_one_worker_reloads_without_cutting_a_call_or_forgetting_a_total(serve, server):
    Path("token").write_text("\ufeffold\r\n")
    limiter = {"kind": "fixed-window", "limit": 3, "window": 600, "queue_limit": 0}
    settings = {"token_file": "token", "budget": {"max_cost": 0.002}, "limiter": limiter}
    gateway, release = serve(settings | {"retries": {"max_retries": 0}}), threading.Event()

    def post(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.post(f"{gateway.url}/v1/systemone", json=ASKED, headers=headers).status_code

    server.script(once_set(release, echo))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(post, "old")
        wait_for(lambda: server.requests)
        Path("token").write_text("new")
        reload(gateway)
        release.set()
    assert [call.result(), post("old"), post("new"), post("new")] == [200, 401, 200, 402]
    reload(gateway, settings | {"budget": {"max_cost": 9}, "retries": {"max_retries": 0}})
    assert [post("new"), post("new")] == [200, 429]
    reload(gateway, {}, "could spend your money")
    Path("token").write_text("")
    reload(gateway, settings)
    assert post("new") == 401


def children_of(process):
    return [
        int(each)
        for each in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ]


@pytest.mark.slow
def test_a_dead_worker_is_replaced_and_orphans_finish_their_calls_and_stop(serve, server):
    gateway, release = serve({}, "--workers", 2), threading.Event()
    os.kill(children_of(gateway.process)[-1], signal.SIGKILL)
    wait_for(lambda: "is replaced" in Path("log").read_text())
    server.script(once_set(release, echo))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(httpx.post, f"{gateway.url}/v1/systemone", json=ASKED, timeout=60)
        wait_for(lambda: server.requests)
        gateway.process.kill()
        wait_for(lambda: not is_listening(gateway.port))
        release.set()
        assert call.result().status_code == 200


@pytest.mark.slow
def test_a_tenant_under_its_share_gets_no_429_while_another_floods(serve):
    limiter = {"kind": "token-bucket", "rate": 10, "burst": 1}
    url = serve({"tenants": TENANTS, "limiter": limiter, "deadline": 2}).url + "/v1/systemone"
    is_over = threading.Event()

    def flood():
        with httpx.Client(headers=bearer("acme")) as client:
            return {
                client.post(url, json=ASKED).status_code
                for _ in iter(lambda: is_over.wait(0.2), True)
            }

    with ThreadPoolExecutor(40) as pool:
        floods = [pool.submit(flood) for _ in range(40)]
        try:
            quiet = set()
            for _ in range(6):
                time.sleep(0.5)
                quiet.add(httpx.post(url, json=ASKED, headers=bearer("globex")).status_code)
        finally:
            is_over.set()
    assert (quiet, 429 in set().union(*(each.result() for each in floods))) == ({200}, True)


@pytest.mark.parametrize(("step", "attempts"), [(http({"answers": {}}), 1), (http({}, 500), 3)])
def test_the_official_sdk_does_not_retry_what_the_gateway_has_given_up_on(
    serve, server, step, attempts
):
    url, server.default = serve({"retries": {"initial_backoff": 0.01}}).url, step
    with (
        sdk.TypeSafeClient(api_key="any", base_url=url) as official,
        pytest.raises(Exception, match="provider failed"),
    ):
        official.system_one("text", URGENT)
    assert len(server.requests) == attempts


def test_variables_set_up_export_and_sigterm_loses_nothing(serve, monkeypatch):
    with Server() as collector:
        collector.default = http(b"")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
        gateway = serve({"tenants": TENANTS}, "--metrics-port", metrics := free_port())
        with httpx.Client(base_url=gateway.url, headers=bearer("acme")) as client:
            for number in range(60):
                client.post("/v1/systemone", json={**ASKED, "model": f"made-up-{number}"})
        text = httpx.get(f"http://127.0.0.1:{metrics}/metrics").text
        assert ('minos_tenant="acme"' in text, "made-up-19" in text, "made-up-20" in text) == (
            True,
            True,
            False,
        )
        gateway.process.terminate()
        gateway.process.wait(60)
    exported = {request.path for request in collector.requests if b"acme" in request.body}
    assert exported == {"/v1/traces", "/v1/metrics"}


def test_check_and_spend_create_nothing_and_say_what_is_missing(hosted, monkeypatch):
    Path("acme.token").write_text("secret-1")
    daily = {"max_cost": 5, "period": "day", "store": "spend.db"}
    settings = {
        "tenants": {"acme": tenant("acme")},
        "budget": daily,
        "records": "r.db",
        "cache": {"store": "c.db"},
    }
    Path("gateway.json").write_text(json.dumps(settings))
    assert minos("serve", "--check").stdout.count("is missing, and will be made") == 4
    monkeypatch.delenv("TYPESAFE_API_KEY")
    Path("acme.token").unlink()
    done = minos("spend", check=False)
    assert (done.returncode, "missing" in done.stdout, "$0.0" in done.stdout) == (1, True, False)
    assert (os.listdir(), hosted.requests) == (["gateway.json"], [])
    for day in ("2026-11-01", "2026-11-30"):
        share = {
            "holder": "a",
            "sequence": 1,
            "least": 2,
            "most": 2,
            "spent": 1.25,
            "keep_for": None,
        }
        SqliteLedger("spend.db").claim(Claim(name="default", period=day, cap=5, **share))
    assert json.loads(minos("spend", "--period", "2026-11", "--json").stdout)["budgets"] == [
        {"name": "default", "tenant": None, "period": "2026-11", "spent": 2.5, "max_cost": 5},
        {"name": "tenant:acme", "tenant": "acme", "period": "2026-11", "spent": 0, "max_cost": 100},
    ]
    assert "a month or a day" in minos("spend", "--period", "november", check=False).stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": {"max_cost": 1, "store_env": "REDIS"}},
        {"cache": {"store_env": "REDIS"}},
        {"records": {"store_env": "POSTGRES"}},
    ],
)
def test_check_names_a_store_that_is_down_but_not_its_password(hosted, monkeypatch, settings):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("REDIS", f"redis://:hunter2@{address}?password=hunter2")
    monkeypatch.setenv("POSTGRES", f"postgresql://me@{address}/db?password=hunter2")
    Path("gateway.json").write_text(json.dumps({"require_token": False, **settings}))
    done = minos("serve", "--check", check=False)
    assert (done.returncode, "cannot" in done.stderr) == (2, True)
    assert "hunter2" not in done.stdout + done.stderr


def test_it_is_ready_only_while_its_ledger_answers(serve, redis):
    url = serve({"budget": {"max_cost": 1, "store": redis.url}}).url
    assert httpx.get(f"{url}/ready").status_code == 200
    redis.stop()
    wait_for(lambda: httpx.get(f"{url}/ready").status_code == 503)
    assert httpx.get(f"{url}/health").status_code == 200
