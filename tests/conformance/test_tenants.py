"""Nothing that one tenant does may delay, divert, fail or reveal another's calls."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_core import (
    Budget,
    Cache,
    CircuitBreaker,
    Fallback,
    Limits,
    Pipeline,
    TokenBucket,
    standard_stages,
)
from tests.support.clients import DRIVERS
from tests.support.server import Server, echo, hang, http, once_set, wait_for
from tests.support.tickets import KEY, TEXT, Ticket


def views(client):
    return [client.with_options(tenant=name) for name in ("acme", "globex")]


def test_each_has_its_own_cache_entries_and_a_busy_one_evicts_only_its_own(make, server):
    client = make(server.provider(), cache=Cache(max_entries=4))
    acme, globex = views(client)
    hits = [each.evaluate(Ticket, TEXT).response.is_cached for each in (acme, globex, client, acme)]
    assert hits == [False, False, False, True]
    for number in range(10):
        globex.evaluate(Ticket, str(number))
    assert client.with_options(tenant="acme").evaluate(Ticket, TEXT).response.is_cached


def test_one_that_fills_its_connections_delays_no_other_and_shares_no_miss(make, server):
    release = threading.Event()
    server.script(once_set(release, echo))
    acme, globex = views(make(server.provider(), cache=Cache(), limits=Limits(max_connections=1)))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(acme.evaluate, Ticket, TEXT)
        wait_for(lambda: server.requests)
        try:
            assert not globex.evaluate(Ticket, TEXT, deadline=20).response.is_cached
        finally:
            release.set()
        assert slow.result()


@pytest.mark.stacks(DRIVERS)
def test_one_tenants_bad_texts_open_no_circuit_for_another(make, server):
    server.default = lambda request: (
        http({}, 500) if request.json["state"] == "bad" else echo(request)
    )
    with Server() as spare:
        routing = [Fallback(spare.provider())]
        stages = standard_stages(retries=None, routing=routing, breaker=CircuitBreaker())
        acme, globex = views(make(server.provider(), stages=stages))
        for _ in range(6):
            acme.evaluate(Ticket, "bad")
        reasons = [
            each.evaluate(Ticket, TEXT).response.sources["team"].reason for each in (acme, globex)
        ]
    assert reasons == ["fallback", "first"]


@pytest.mark.stacks(DRIVERS)
def test_a_tenants_limiter_and_budget_cover_every_route_as_well_as_the_clients(make, server):
    server.default, shared = echo, Budget(1)
    tenants = {
        "acme": {"limiter": TokenBucket(0.001, 1, queue_limit=0)},
        "globex": {"budget": Budget(0.0015)},
        "initech": {"api_key": "its-own"},
    }
    with Server() as spare:
        limiter = TokenBucket(0.001, 100, queue_limit=0)
        routing = [Fallback(Pipeline(spare.provider(), retries=None))]
        stages = standard_stages(retries=None, routing=routing, budget=shared, limiter=limiter)
        client = make(server.provider(), stages=stages, tenants=tenants)
        ends = [[view.try_evaluate(Ticket, TEXT) for _ in range(3)][-1] for view in views(client)]
        assert [end.kind for end in ends] == ["RateLimited"] * 2
        assert ends[1].code == "budget_exceeded"
        assert (spare.requests, shared.spent) == ([], pytest.approx(len(server.requests) * 0.001))
    own = client.with_options(tenant="initech")
    own.evaluate(Ticket, TEXT)
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys[0] == f"Bearer {KEY}"
    assert keys[-1] == "Bearer its-own"
    assert len(own.stages) == len(stages) - 1


@pytest.mark.stacks(DRIVERS)
def test_a_wrong_tenant_is_rejected(make, server):
    client = make(server.provider(), tenants={"acme": {}})
    for name, problem in (("acne", "no tenant 'acne'"), ("", "a name"), ("x" * 300, "200 char")):
        with pytest.raises(ValueError, match=problem):
            client.with_options(tenant=name)
    acme = client.with_options(tenant="acme").with_options(tenant="acme", timeout=1)
    with pytest.raises(ValueError, match="has a tenant already"):
        acme.with_options(tenant="globex")
    for tenants in (["acme"], {"acme": {"token": "x"}}, {"acme": {"budget": 5}}):
        with pytest.raises(ValueError, match=r"tenant|budget"):
            make(server.provider(), tenants=tenants)


def test_a_clients_deadline_is_for_calls_that_give_none_and_closing_ends_a_tenants(make, server):
    server.default = hang
    client = make(server.provider(), deadline=0.2)
    acme = client.with_options(tenant="acme")
    assert acme.try_evaluate(Ticket, TEXT).kind == "Timeout"
    server.default = echo
    assert acme.evaluate(Ticket, TEXT, deadline=30)
    client.close()
    assert acme.try_evaluate(Ticket, TEXT).kind == "Disposed"
