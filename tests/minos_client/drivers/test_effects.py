"""Stages that call users' code, on every driver."""

import threading
import time

import anyio
import pytest

from minos_client import AsyncClient, Client
from minos_core import (
    Cache,
    Escalate,
    Fallback,
    Invoke,
    Logging,
    Pipeline,
    SystemOne,
    TokenBucket,
    standard_stages,
)
from minos_core.testing import FakeProvider
from tests.support.clients import DRIVERS
from tests.support.server import Server, echo, hang, http, once_set, wait_for
from tests.support.tickets import FAKE_ANSWERS, KEY, TEXT, Ticket

pytestmark = pytest.mark.stacks(DRIVERS)


def invoking(function, **options):
    def stage(request, inner):
        outcome = yield from inner(request)
        yield Invoke(function, (request.state,), **options)
        return outcome

    return stage


def test_blocking_and_async_code_both_run(make):
    table = []

    async def insert(state):
        await anyio.sleep(0)
        table.append(state.upper())

    stages = [invoking(insert), invoking(lambda state: insert(state * 2)), invoking(table.append)]
    make(FakeProvider(**FAKE_ANSWERS), stages=stages).evaluate(Ticket, "a")
    assert table == ["a", "AA", "A"]


def test_blocking_code_does_not_stall_other_calls(make):
    both = threading.Barrier(2, timeout=20)
    client = make(FakeProvider(**FAKE_ANSWERS), stages=[invoking(lambda state: both.wait())])
    assert all(call.result().is_urgent for call in [client.start(Ticket, s) for s in "ab"])


def test_an_exception_or_a_timeout_is_thrown_into_the_flow(make):
    provider = FakeProvider(**FAKE_ANSWERS)
    with pytest.raises(ValueError, match="invalid literal"):
        make(provider, stages=[invoking(int)]).evaluate(Ticket, "a")
    with pytest.raises(TimeoutError):
        make(provider, stages=[invoking(lambda s: time.sleep(2), timeout=0.05)]).evaluate(
            Ticket, "a"
        )


def test_a_stage_that_yields_a_flow_is_told_what_to_write(make):
    def mistaken(request, inner):
        return (yield inner(request))

    with pytest.raises(TypeError, match="yield from"):
        make(FakeProvider(**FAKE_ANSWERS), stages=[mistaken]).evaluate(Ticket, TEXT)


def test_a_transports_bug_reaches_the_stages_and_the_caller(make, server, events):
    class Buggy:
        def send(self, request, reader):
            raise KeyError("bug")

        asend = send

    with pytest.raises(KeyError, match="bug"):
        make(server.provider(), transport=Buggy()).evaluate(Ticket, TEXT)
    assert len(events(1006)) == 1


def test_closing_closes_stages_but_nothing_that_was_lent(make, server):
    closed = []

    class Closing(Logging):
        def close(self):
            closed.append(type(self))

    class Lent(Closing, TokenBucket):
        get = set = send = asend = Closing.close

    lent = Lent(1)
    stages = [Closing(), *standard_stages(cache=Cache(store=lent), limiter=lent)]
    make(server.provider(), stages=stages, transport=lent).close()
    assert closed == [Closing]


def test_a_thousand_identical_calls_make_one_request(make, server):
    release, arrived = threading.Event(), []

    def count(request, inner):
        arrived.append(request)
        return inner(request)

    server.default = once_set(release, http())
    client = make(server.provider(), stages=[count, *standard_stages(cache=Cache())])
    calls = [client.start(Ticket, TEXT) for _ in range(1000)]
    wait_for(lambda: len(arrived) == 1000)
    release.set()
    assert sum(call.result().response.is_cached for call in calls) == 999
    assert len(server.requests) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_miss_does_not_wait_for_the_write_and_closing_flushes_it(make, server, is_async):
    release, written = threading.Event(), []

    class Slow:
        def get(self, key):
            return None

        def set(self, key, value, ttl):
            release.wait(30)
            written.append(ttl)

    class AsyncSlow(Slow):
        async def set(self, key, value, ttl):
            while not release.is_set():
                await anyio.sleep(0.01)
            written.append(ttl)

    client = make(server.provider(), cache=Cache(store=AsyncSlow() if is_async else Slow()))
    assert all(client.evaluate(Ticket, state).is_urgent for state in "abc")
    assert written == []
    threading.Timer(0.1, release.set).start()
    client.close()
    assert written == [300] * 3


def test_one_limiter_holds_across_threads_and_successive_loops(server):
    limiter = TokenBucket(rate=100, burst=1)
    blocking = Client(server.provider(), limiter=limiter)
    client = AsyncClient(server.provider(), limiter=limiter)

    async def crowd():
        async with anyio.create_task_group() as tasks:
            for _ in range(10):
                tasks.start_soon(client.evaluate, Ticket, TEXT)

    started = time.monotonic()
    threads = [threading.Thread(target=blocking.evaluate, args=(Ticket, TEXT)) for _ in range(21)]
    for thread in threads:
        thread.start()
    for backend in ("asyncio", "trio", "asyncio"):
        anyio.run(crowd, backend=backend)
    for thread in threads:
        thread.join()
    assert len(server.requests) == 51
    assert server.requests[-1].at - started >= 0.5


def test_fallback_and_escalation_over_loopback_with_a_cache_and_a_limiter(make, server):
    with Server() as spare, Server() as strong:
        server.default, spare.default, strong.default = hang, http(), echo
        cache, limiter = Cache(), TokenBucket(rate=100)
        second = Pipeline(spare.provider(SystemOne, api_key="spare-key"), cache=cache)
        third = Pipeline(strong.provider(api_key="strong-key"), cache=cache, limiter=limiter)
        routing = [Escalate(third, 0.75), Fallback(second)]
        client = make(server.provider(), stages=standard_stages(cache=cache, routing=routing))
        first = client.evaluate(Ticket, TEXT, deadline=3).response
        server.default = http({}, 401)
        again = client.evaluate(Ticket, TEXT).response
        assert [(source.provider, source.reason) for source in first.sources.values()] == [
            ("custom", "fallback"),
            ("custom", "fallback"),
            ("typesafe", "escalated"),
        ]
        assert again == first
        assert again.is_cached is True
        keys = [
            [r.headers["authorization"][7:] for r in s.requests] for s in (server, spare, strong)
        ]
        assert keys == [[KEY, KEY], ["spare-key"], ["strong-key"]]
