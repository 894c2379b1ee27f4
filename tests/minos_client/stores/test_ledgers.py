"""The two ledgers, and real processes that share a cap through them."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import redis as redis_py
import redis.asyncio as async_redis

from minos_client import Client, RedisLedger, SqliteLedger, SqliteStore
from minos_core import Budget, standard_stages
from minos_core.authoring import Claim
from tests.support.clients import DRIVERS
from tests.support.programs import ROOT, free_port, python
from tests.support.server import echo, then_close, wait_for
from tests.support.tickets import KEY, TEXT, Ticket

WORKER = """
import json, sys
from minos_client import Client
from minos_core import DecisionError
from tests.support.tickets import Ticket
with Client.from_config(json.loads(sys.argv[1])) as client:
    try:
        for _ in client.evaluate_many(Ticket, map(str, range(5000)), 4):
            pass
    except DecisionError as error:
        print(error.code)
"""
UNCLOSED = """
import json, sys
from minos_client import Client
from tests.support.tickets import Ticket
Client.from_config(json.loads(sys.argv[1])).evaluate(Ticket, "text")
"""
COST = 0.001  # of each of the server's answers


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "spend.db") if is_file else request.getfixturevalue("redis").url


@pytest.fixture
def ledger(location):
    return RedisLedger(location) if "://" in location else SqliteLedger(location)


@pytest.fixture
def settings(server, location):
    server.default = echo
    budget = {"max_cost": 2, "period": "month", "store": location, "name": "web"}
    return {"api_key": KEY, "base_url": server.url, "budget": budget}


def claim(holder, sequence, least, most, name="web", keep_for=None):
    share = {"holder": holder, "sequence": sequence, "least": least, "most": most}
    return Claim(name=name, period="all", cap=2, keep_for=keep_for, **share)


def test_a_claim_replaces_its_holders_last_and_keeps_to_the_cap(ledger):
    assert ledger.claim(claim("a", 1, 0, 1.5)) == (1.5, 0)
    assert ledger.claim(claim("a", 1, 0, 1.5)) == (1.5, 0)
    assert ledger.claim(claim("b", 1, 0, 1.5)) == (0.5, 1.5)
    assert ledger.claim(claim("a", 3, 0.25, 0.25)) == (0.25, 0.5)
    assert ledger.claim(claim("a", 2, 0, 1.5)) == (0.25, 0.5)  # it came late
    assert ledger.claim(claim("b", 2, 3, 3)) == (3, 0.25)  # it was spent already
    assert ledger.claim(claim("c", 1, 0, 1, name="other: 'x'")) == (1, 0)


@pytest.mark.parametrize(
    "damage",
    [
        "PRAGMA user_version = 3",
        "PRAGMA application_id = 7",
        "DROP TABLE shares",
        "UPDATE shares SET amount = 'much'",
    ],
)
def test_a_damaged_file_is_rejected(tmp_path, damage):
    ledger = SqliteLedger(tmp_path / "spend.db")
    ledger.claim(claim("a", 1, 0, 1))
    with closing(sqlite3.connect(tmp_path / "spend.db")) as database, database:
        database.execute(damage)
    with pytest.raises(ValueError, match=r"damaged|format 3|other database"):
        ledger.claim(claim("b", 1, 0, 1))


def test_a_caches_file_is_no_ledger(tmp_path):
    with closing(SqliteStore(tmp_path / "cache.db")) as store:
        store.open()
    with pytest.raises(ValueError, match="not a ledger"):
        SqliteLedger(tmp_path / "cache.db").claim(claim("a", 1, 0, 1))


@pytest.mark.parametrize(
    "damage", ["SET KEY x", "HSET KEY version 3", "HDEL KEY version", "HSET KEY total much"]
)
def test_a_damaged_key_is_an_error_that_names_the_store_but_not_its_password(redis, server, damage):
    with redis_py.Redis.from_url(redis.url) as admin:
        RedisLedger(admin).claim(claim("a", 1, 0, 1))
        admin.execute_command(*damage.replace("KEY", "minos:ledger:web:all").split())
        admin.config_set("requirepass", "hunter2")
    budget = Budget(2, store=RedisLedger(redis.url.replace("//", "//:hunter2@")), name="web")
    error = Client(server.provider(), stages=[budget]).try_evaluate(Ticket, TEXT)
    assert (error.code, server.requests) == ("ledger_damaged", [])
    assert redis.url in error.message


@pytest.mark.stacks(DRIVERS)
def test_closing_settles_a_views_lease_at_once(make, server, ledger):
    server.default = echo
    client = make(server.provider())
    view = client.client.with_options(budget=Budget(2, store=ledger, name="web"))
    for _ in range(30):
        make.run(view.evaluate, Ticket, TEXT)
    assert ledger.claim(claim("viewer", 1, 0, 0))[1] > 30.5 * COST
    client.close()
    assert ledger.claim(claim("viewer", 2, 0, 0))[1] == pytest.approx(30 * COST)
    assert ledger.spent("web", "all") == pytest.approx(30 * COST)


@pytest.mark.stacks(DRIVERS[:2])
def test_the_apps_own_async_redis_client(make, server, redis):
    server.default = echo
    budget = Budget(2 * COST, store=RedisLedger(async_redis.Redis.from_url(redis.url)))
    client = make(server.provider(), stages=[budget])
    codes = [getattr(client.try_evaluate(Ticket, TEXT), "code", None) for _ in range(3)]
    assert codes == [None, None, "budget_exceeded"]


def test_a_program_that_never_closes_its_client_still_settles(settings, ledger):
    settings["budget"].pop("period")
    python("-c", UNCLOSED, json.dumps(settings))
    assert ledger.claim(claim("viewer", 1, 0, 0))[1] == COST


@pytest.mark.slow
@pytest.mark.parametrize("kills", [False, True])
def test_four_processes_and_a_restart_hold_one_cap(settings, server, kills):
    def start():
        command = [sys.executable, "-c", WORKER, json.dumps(settings)]
        return [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for _ in range(4)]

    workers = start()
    wait_for(lambda: len(server.requests) > 600, 100)
    if kills:
        workers[0].kill()
    for number, worker in enumerate(workers):
        ending = worker.communicate()[0]
        assert ending == (b"" if kills and number == 0 else b"budget_exceeded\n")
    assert {worker.communicate()[0] for worker in start()} == {b"budget_exceeded\n"}
    assert 2 * 0.9 <= len(server.requests) * COST <= 2 * 1.03


def test_with_redis_frozen_calls_are_rejected_and_then_resume(redis, server):
    server.default = echo
    budget = Budget(2, store=RedisLedger(redis.url), name="web")
    with Client(server.provider(), stages=standard_stages(retries=None, budget=budget)) as client:
        for _ in range(20):
            client.evaluate(Ticket, TEXT)
        redis.process.send_signal(signal.SIGSTOP)
        outcomes = [client.try_evaluate(Ticket, TEXT) for _ in range(100)]
        assert outcomes[-1].code == "ledger_unreachable"
        assert len(server.requests) <= 20 + 41
        redis.process.send_signal(signal.SIGCONT)
        wait_for(lambda: isinstance(client.try_evaluate(Ticket, TEXT), Ticket))
    # The claims that Redis took in while it was frozen cost nothing.
    others = RedisLedger(redis.url).claim(claim("viewer", 1, 0, 0))[1]
    assert others == pytest.approx(len(server.requests) * COST)


def test_a_connection_costs_something_only_if_it_was_made(make, server):
    server.script(then_close(b""))
    closed = f"http://127.0.0.1:{free_port()}"
    for base_url, is_charged in ((closed, False), (server.url, True)):
        client = make(server.provider(base_url=base_url), stages=[budget := Budget(1)])
        assert client.try_evaluate(Ticket, TEXT).kind == "Network"
        assert (budget.spent > 0) is is_charged


def test_a_file_that_was_cut_to_nothing_is_damaged_and_reading_creates_none(tmp_path):
    ledger = SqliteLedger(tmp_path / "spend.db")
    assert (ledger.spent("web", "all"), list(tmp_path.iterdir())) == (None, [])
    ledger.claim(claim("a", 1, 0, 1))
    (tmp_path / "spend.db").write_bytes(b"")
    with pytest.raises(ValueError, match="damaged"):
        ledger.claim(claim("a", 2, 0, 1))


def test_redis_cannot_evict_a_total_and_past_periods_are_removed(redis):
    ledger = RedisLedger(redis.url)
    with redis_py.Redis.from_url(redis.url) as admin:
        ledger.claim(claim("a", 1, 0, 1, name="past", keep_for=60))
        admin.zadd("minos:ledger-periods", {"minos:ledger:past:all": 1})
        ledger.claim(claim("a", 1, 0, 1, keep_for=60))
        assert {key: admin.ttl(key) for key in admin.scan_iter()} == {
            b"minos:ledger:web:all": -1,
            b"minos:ledger-periods": -1,
        }
        admin.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(ValueError, match="allkeys-lru"):
        ledger.claim(claim("a", 2, 0, 1))


def test_each_route_has_a_total_of_its_own(settings, server, ledger):
    budget = {"max_cost": 2 * COST, "store": settings["budget"]["store"]}
    second = {**settings, "budget": budget, "threshold": 1, "model": "big"}
    with Client.from_config({**settings, "budget": budget, "escalate": second}) as client:
        for _ in range(2):
            client.evaluate(Ticket, TEXT)
    assert [ledger.spent(name, "all") for name in ("default", "escalate")] == [2 * COST] * 2


def test_a_path_in_a_file_starts_from_that_file(server, tmp_path, monkeypatch):
    server.default = echo
    (tmp_path / "conf").mkdir()
    path = tmp_path / "conf" / "settings.json"
    budget = {"max_cost": 1, "store": "spend.db"}
    path.write_text(json.dumps({"api_key": KEY, "base_url": server.url, "budget": budget}))
    SqliteLedger("spend.db").claim(claim("a", 1, 0, 1))
    with pytest.raises(ValueError, match=rf"{tmp_path}/conf/spend.db.*{tmp_path}/spend.db"):
        Client.from_config(path)
    (tmp_path / "spend.db").unlink()
    for folder in (tmp_path, path.parent):
        monkeypatch.chdir(folder)
        with Client.from_config(str(path)) as client:
            client.evaluate(Ticket, TEXT)
    assert SqliteLedger(path.with_name("spend.db")).spent("default", "all") == 2 * COST


@pytest.mark.parametrize(
    ("store", "words"),
    [
        ({"store": "postgresql://me:hunter2@db/x"}, "SQLite file, a redis:// URL"),
        ({"store_env": "NO_SUCH_VARIABLE"}, "not set"),
        ({"store_env": "A", "store": "b"}, "not both"),
    ],
)
def test_a_wrong_store_is_refused(store, words):
    with pytest.raises(ValueError, match=words) as refused:
        Client.from_config({"api_key": KEY, "budget": {"max_cost": 1, **store}})
    assert "hunter2" not in str(refused.value)
