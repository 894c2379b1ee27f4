"""`pack=` on every client, over real sockets."""

import threading

import anyio
import pytest

from minos_core import Cache, DecisionError, QuestionSet, noul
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
