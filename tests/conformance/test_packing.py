"""`pack=` on every client, over real sockets."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from minos_client import SqliteStore
from minos_core import Cache, DecisionError, QuestionSet, Rounds, noul
from tests.support.clients import DRIVERS
from tests.support.packs import answer_packs, rows_in
from tests.support.server import hang, http, wait_for
from tests.support.tickets import Team, Ticket

ODD = QuestionSet({"odd": noul("Is it odd?")})


def depths(server):
    return [len(rows_in(request.json["state"])) for request in server.requests]


def test_each_row_gets_its_own_outcome_and_a_bad_one_fails_alone(make, server):
    def reply(request):
        is_bad = {"n": 77} in rows_in(request.json["state"])
        return http({}, 422) if is_bad else answer_packs(request)

    server.default = reply
    rows = make(server.provider()).many(Ticket, [{"n": n} for n in range(100)], pack=16)
    found = [row.kind if isinstance(row, DecisionError) else row.team.value for row in rows]
    assert found == ["Validation" if n == 77 else list(Team)[n % 3] for n in range(100)]
    assert len(server.requests) == 7 + 8


@pytest.mark.stacks(DRIVERS)
def test_auto_samples_a_list_all_over(make, server):
    server.default = answer_packs
    rows = make(server.provider()).many(ODD, list(map(str, range(640))), pack="auto")
    assert [row["odd"].value for row in rows] == [False, True] * 320
    assert [n // 5 for n, row in enumerate(rows) if row.depth == 1] == list(range(128))


@pytest.mark.stacks(DRIVERS[1:])
@pytest.mark.parametrize(
    ("pack", "count", "deepest"), [(8, 20, 8), ("auto", 9, 1), ("auto", 600, 64)]
)
def test_an_async_input(make, server, pack, count, deepest):
    async def states():
        for number in range(count):
            await anyio.sleep(0)
            yield str(number)

    server.default = answer_packs
    rows = make(server.provider()).many(ODD, states(), pack=pack)
    assert [row["odd"].value for row in rows] == [bool(n % 2) for n in range(count)]
    assert max(depths(server)) == deepest


@pytest.mark.stacks(DRIVERS)
def test_concurrency_counts_requests_and_a_waiting_row_holds_no_thread(make, server):
    together, threads = threading.Barrier(3, timeout=20), []

    def in_threes(request):
        together.wait()
        threads.append(threading.active_count())
        return answer_packs(request)

    server.default, before = in_threes, threading.active_count()
    assert (
        len(make(server.provider(), cache=Cache()).many(ODD, map(str, range(384)), 3, pack=64))
        == 384
    )
    assert max(threads) - before < 20


@pytest.mark.stacks(DRIVERS)
def test_leaving_early_cancels_the_packs_in_flight(make, server):
    def reply(request):
        if "0" not in rows_in(request.json["state"]):
            try:
                return hang(request)
            finally:
                ended.append(request)
        wait_for(lambda: len(server.requests) == 3)
        return answer_packs(request)

    server.default, ended, cache = reply, [], Cache()
    assert (
        len(make(server.provider(), cache=cache).many(ODD, map(str, range(24)), take=1, pack=8))
        == 1
    )
    wait_for(lambda: len(ended) == 2 and cache._flights == {})


def test_rank(make, server):
    server.default = answer_packs
    client = make(server.provider())
    ranked = client.rank("why?", [f"passage {n}" for n in range(70)], top=3)
    assert ([each.index for each in ranked], sorted(depths(server))) == ([3, 7, 11], [6, 32, 32])
    server.default = lambda request: (
        http({}, 422) if b"bad" in request.body else answer_packs(request)
    )
    with pytest.raises(DecisionError, match="the item at index 2 could not"):
        client.rank("why?", ["0", "1", "bad", "3"])


@pytest.mark.stacks(DRIVERS)
@pytest.mark.parametrize("call", ["rank", "many"])
def test_closing_the_client_ends_a_packed_call(make, server, call):
    server.default, client = hang, make(server.provider(), cache=(cache := Cache()))
    with ThreadPoolExecutor(1) as pool:
        first = ("why?",) if call == "rank" else (ODD,)
        running = pool.submit(getattr(client, call), *first, list("012"), pack=8)
        wait_for(lambda: server.requests)
        client.close()
        assert running.exception().kind == "Disposed"
    wait_for(lambda: cache._flights == {})


def test_rounds(make, server):
    server.default = answer_packs
    client = make(server.provider(capabilities={"max_options": 2}), stages=[Rounds()])
    assert client.evaluate(Ticket, "0").team.value is Team.BILLING
    assert len(server.requests) == 2


@pytest.mark.stacks(DRIVERS)
def test_a_slow_ordinary_generator_does_not_hold_a_pack_back(make, server):
    def states():
        for number in range(500):
            if server.requests:
                return
            time.sleep(0.03)
            yield str(number)

    server.default = answer_packs
    assert len(make(server.provider()).many(ODD, states(), pack=1000)) < 200


@pytest.mark.stacks(DRIVERS)
def test_a_second_run_on_a_store_sends_nothing(make, server, tmp_path):
    server.default, states = answer_packs, list(map(str, range(300)))
    for _ in range(2):
        cache = Cache(store=SqliteStore(tmp_path / "cache.db"), store_timeout=30)
        server.requests, client = [], make(server.provider(), cache=cache)
        assert [row["odd"].value for row in client.many(ODD, states, pack=64)] == [
            False,
            True,
        ] * 150
        client.close()
    assert server.requests == []
