"""How a batch tells a bad row from an outage, and how it ends, in simulated time."""

import json
import math
from functools import partial
from itertools import count
from types import MappingProxyType

import pytest

from benchmarks.servers import Bucket, Unlimited, Verdict, Windows
from minos_client import Client
from minos_core import (
    Budget,
    Cache,
    CircuitBreaker,
    DisposedError,
    Escalate,
    Fallback,
    Hedge,
    QuestionSet,
    Record,
    Retries,
    ServerError,
    Shadow,
    TypeSafe,
    UnauthorizedError,
    gather,
    noul,
    standard_stages,
)
from minos_core._batch.health import Health
from minos_core._batch.streak import FailureStreak
from minos_core._limiters.adaptive.for_batches import BatchLimiter
from minos_core.testing import FakeProvider
from tests.support.packs import reply_to, rows_in
from tests.support.server import http
from tests.support.simulation import World

TIMEOUT = 200  # as a status: a reply that comes too late
FAULTS = [500, 502, 503, TIMEOUT]
SPARE = TypeSafe(api_key="key", base_url="http://spare", env={})


def failing(when, status, headers=None, server=None):
    """A world whose first provider fails where `when(row, now)` holds."""
    server = server or Unlimited()

    def answer(state, now, url):
        if "spare" not in url and when(int(state) if state.isdigit() else -1, now):
            return Verdict(status, math.inf if status == TIMEOUT else 0.01, headers or {})
        return server.handle(now)

    return World(answer)


def run(world, rows, **options):
    batch = world.batch(rows, **{"timeout": 5, **options})
    world.run()
    return batch


@pytest.mark.parametrize("concurrency", [None, 1])
@pytest.mark.parametrize("status", FAULTS)
@pytest.mark.parametrize("bad", [[0], [99], [30, 31], [7, 50, 98]], ids=str)
def test_a_row_that_always_fails_does_not_affect_the_others(bad, status, concurrency):
    world = failing(lambda row, now: row in bad, status)
    batch = run(world, 100, concurrency=concurrency)
    assert batch.lost == bad
    assert max(world.attempts.values()) <= (12 if status == 503 else 5)
    unharmed = run(failing(lambda row, now: False, status), 100, concurrency=concurrency)
    own_time = len(bad) * {TIMEOUT: 26, 503: 14}.get(status, 7)
    assert batch.ended_at < unharmed.ended_at + own_time


@pytest.mark.parametrize("status", [429, 500, 503])
@pytest.mark.slow
def test_bad_rows_do_not_slow_a_long_job(status):
    world = failing(lambda row, now: row % 200 == 17 and row < 2500, status)
    batch = run(world, 4000)
    assert len(batch.lost) == 13
    assert batch.ended_at < run(World.of(Unlimited()), 4000).ended_at * 1.15


@pytest.mark.parametrize("concurrency", [None, 1, 4])
@pytest.mark.parametrize("status", [429, *FAULTS])
def test_an_outage_costs_no_row(status, concurrency):
    world = failing(lambda row, now: 2 < now < 42, status, server=Bucket(40))
    assert run(world, 200, concurrency=concurrency, retries=Retries(1)).lost == []
    assert len(world.sent) < 300


@pytest.mark.parametrize("concurrency", [None, 1])
@pytest.mark.parametrize("status", FAULTS)
@pytest.mark.parametrize(("dies_at", "patience"), [(0, 4), (1, 60)], ids=["never up", "midway"])
def test_patience_runs_out_and_rows_get_the_error_unsent(dies_at, patience, status, concurrency):
    world = failing(lambda row, now: now >= dies_at, status)
    batch = run(world, 3000, concurrency=concurrency)
    assert patience <= batch.ended_at - dies_at < patience + 30
    assert len(batch.outcomes) == 3000
    assert batch.outcomes[-1].status == (None if status == TIMEOUT else status)
    assert sum(at >= dies_at for at, _, _ in world.sent) < 200


def test_it_goes_on_probing_and_resumes():
    world = failing(lambda row, now: now < 20, 502)

    def states():
        for number in range(400):
            world.time += 0.1  # a slow source
            yield str(number)

    batch = run(world, states(), concurrency=1)
    assert batch.lost == list(range(len(batch.lost)))
    assert 50 < len(batch.lost) < 220
    assert sum(status != 200 for _, _, status in world.sent) < len(batch.lost) / 2


def test_retry_after_waits_use_no_patience_but_are_not_endless():
    asks = {"Retry-After": "10"}
    assert run(failing(lambda row, now: now < 300, 429, asks), 50, patience=2).lost == []
    assert len(run(failing(lambda row, now: True, 429, asks), 50, patience=2).lost) == 50


def test_429s_without_retry_after_are_waited_out_for_over_a_minute():
    assert run(failing(lambda row, now: now < 62, 429), 50).lost == []
    assert 75 <= run(failing(lambda row, now: True, 429), 50).ended_at < 90


@pytest.mark.parametrize("retries", [None, Retries(0)])
@pytest.mark.parametrize("status", [429, 500, 503])
def test_without_retries_each_row_gets_one_attempt(status, retries):
    world = failing(lambda row, now: True, status)
    assert len(run(world, 300, retries=retries).lost) == 300
    assert set(world.attempts.values()) == {1}
    assert len(world.attempts) == 300


def test_should_retry_is_obeyed():
    world = failing(lambda row, now: row == 3, 429)
    assert run(world, 10, retries=Retries(should_retry=lambda error: False)).lost == [3]
    assert world.attempts["3"] == 1


@pytest.mark.parametrize("status", [502, 503])
def test_an_outage_falls_back_and_then_returns_to_the_first_provider(status):
    world = failing(lambda row, now: 1 < now < 5, status)
    batch = run(world, 4000, stages=standard_stages(routing=[Fallback(SPARE, cooldown=2)]))
    reasons = [ticket.response.sources["team"].reason for ticket in batch.outcomes]
    assert reasons[0] == "first"
    assert "fallback" in reasons
    assert reasons[-1] == "first"
    assert batch.ended_at < 13


def test_429s_slow_the_batch_down_instead_of_falling_back():
    first, spare = Bucket(30), Unlimited()
    world = World(lambda state, now, url: (spare if "spare" in url else first).handle(now))
    batch = run(world, 600, stages=standard_stages(routing=[Fallback(SPARE)]))
    assert {ticket.response.sources["team"].reason for ticket in batch.outcomes} == {"first"}
    assert world.throttled < 0.08


def test_a_cache_hit_takes_no_permit():
    world = World.of(Bucket(5))
    batch = run(world, (str(number % 20) for number in range(2000)), cache=Cache())
    assert batch.lost == []
    assert batch.ended_at < 6


@pytest.mark.parametrize(
    ("options", "most"), [({}, 10_000), ({"concurrency": 8}, 32), ({"read_ahead": 50}, 50)]
)
def test_how_far_it_reads_behind_a_slow_row(options, most):
    world = World(lambda state, now, url: Verdict(200, 4 if state == "0" else 0.001))
    run(world, most + 10, **options)
    assert sum(at < 4 for at, _, _ in world.sent) == most


def test_a_given_concurrency_is_the_start_and_the_ceiling():
    world = World.of(Unlimited())
    run(world, 1000, concurrency=40)
    assert (sum(at == 0 for at, _, _ in world.sent), world.most_in_flight) == (40, 40)


@pytest.mark.parametrize("concurrency", [None, 1])
@pytest.mark.parametrize("status", [401, 402, 403, 404])
def test_no_error_ends_a_batch_while_other_rows_succeed(status, concurrency):
    bad = [5, 20, 21, 22, 59]
    batch = run(failing(lambda row, now: row in bad, status), 60, concurrency=concurrency)
    assert (batch.raised, batch.lost) == (None, bad)


@pytest.mark.parametrize("concurrency", [None, 1])
@pytest.mark.parametrize("status", [401, 402])
def test_a_key_that_stops_working_ends_the_batch(status, concurrency):
    world = failing(lambda row, now: row >= 30, status)
    batch = run(world, map(str, count()), concurrency=concurrency)
    assert (batch.raised.status, len(batch.outcomes), batch.lost) == (status, 30, [])
    assert len(world.sent) <= 30 + 32


@pytest.mark.parametrize("status", [502, pytest.param(503, marks=pytest.mark.slow)])
@pytest.mark.parametrize("breaker", [None, CircuitBreaker])
def test_a_dead_first_provider_does_not_slow_the_spare(status, breaker):
    stages = standard_stages(routing=[Fallback(SPARE)], breaker=breaker and breaker())
    batch = run(failing(lambda row, now: True, status), 3000, stages=stages)
    assert batch.lost == []
    assert batch.ended_at < 11


def test_a_job_that_is_throttled_at_its_start_soon_gets_up_to_speed():
    assert run(failing(lambda row, now: now < 5, 429, server=Bucket(50)), 1000).ended_at < 31


@pytest.mark.parametrize("concurrency", [None, 1, 4])
@pytest.mark.parametrize(
    "bad", [range(40), range(50, 55), range(50, 110), range(100, 400), range(390, 450)], ids=str
)
def test_a_block_of_bad_rows_costs_no_good_row(bad, concurrency):
    batch = run(failing(lambda row, now: row in bad, 500), 450, concurrency=concurrency)
    assert batch.lost == list(bad)


@pytest.mark.parametrize("status", [429, 503, TIMEOUT])
def test_a_block_of_rows_that_is_throttled_or_hangs_costs_no_good_row(status):
    batch = run(failing(lambda row, now: 50 <= row < 110, status), 200, concurrency=4)
    assert batch.lost == list(range(50, 110))


def test_a_given_read_ahead_bounds_the_search_past_bad_rows():
    world = failing(lambda row, now: 10 <= row < 200, 500)
    assert run(world, 250, read_ahead=20).lost == list(range(10, 200))
    first_asked = [state for _, state, _ in world.sent if state.isdigit()][:30]
    assert max(map(int, first_asked)) < 10 + 64


@pytest.mark.parametrize("concurrency", [None, 4])
@pytest.mark.parametrize("status", [500, 503])
def test_bad_rows_that_open_a_circuit_cost_no_good_row(status, concurrency):
    world = failing(lambda row, now: 100 <= row < 110, status)
    stages = standard_stages(breaker=CircuitBreaker())
    assert run(world, 600, concurrency=concurrency, stages=stages).lost == list(range(100, 110))


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "2"}], ids=str)
@pytest.mark.parametrize("bad", [[98], [97, 99]], ids=str)
def test_a_last_row_that_is_always_throttled_fails_within_seconds(bad, headers):
    world = failing(lambda row, now: row in bad, 429, headers)
    batch = run(world, 100)
    assert batch.lost == bad
    assert batch.ended_at < 15
    assert world.attempts["This is a test."] == 1


@pytest.mark.parametrize("status", [429, *FAULTS])
def test_a_last_row_that_meets_an_outage_alone_is_not_lost(status):
    world = failing(lambda row, now: 1 < now < 30, status, server=Unlimited(latency=(0.3, 0.3)))
    assert run(world, 5, concurrency=1).lost == []


def test_a_stage_that_cannot_take_the_test_request_does_not_end_the_batch(events):
    def numbers_only(request, inner):
        return inner(request.replace(state=str(int(request.state))))

    stages = [*standard_stages(breaker=CircuitBreaker()), numbers_only]
    assert run(failing(lambda row, now: row == 4, 500), 5, stages=stages).lost == [4]
    assert len(events(1006)) == 1


@pytest.mark.parametrize(("status", "wait"), [(500, 2), (429, 50)])
def test_max_delay_bounds_every_wait_except_after_throttling(status, wait):
    world = failing(lambda row, now: row == 3 and now < 1, status, {"Retry-After": "50"})
    assert run(world, 10, retries=Retries(max_delay=2)).lost == []
    first, second = [at for at, state, _ in world.sent if state == "3"]
    assert second - first == pytest.approx(wait, abs=0.5)


def test_it_can_stop_in_a_lasting_outage():
    batch = run(failing(lambda row, now: row >= 20 or now > 1, 502), 500, stop_on_outage=True)
    assert batch.raised.code == "provider_down"
    assert len(batch.lost) == 50


def test_bad_rows_do_not_trigger_stop_on_outage():
    batch = run(failing(lambda row, now: row >= 0, 500), 57, stop_on_outage=True)
    assert batch.raised is None
    assert len(batch.lost) == 57


def test_one_row_that_is_always_told_to_wait_does_not_hold_the_job_open():
    world = failing(lambda row, now: row == 50, 503, {"Retry-After": "10"})
    assert (run(world, 1000).lost, world.attempts["50"]) == ([50], 5)


def test_rows_that_hang_do_not_shrink_the_window():
    def job(hangs):
        world = failing(
            lambda row, now: hangs and row % 100 == 7, TIMEOUT, server=Unlimited(latency=(0.8, 1.2))
        )
        return run(world, 3000, timeout=2).ended_at

    assert job(True) < job(False) + 10


def test_failures_of_one_row_split_by_its_provider_are_not_an_outage():
    class InParts(TypeSafe):
        def split(self, request, ask):
            return (yield from gather([ask(request) for _ in range(3)]))[0]

    world = failing(lambda row, now: row == 9, 500)
    batch = run(world, 10, concurrency=1, provider=InParts(api_key="key", env={}))
    assert (batch.lost, world.attempts["9"]) == ([9], 9)


def test_failures_of_one_row_split_by_a_stage_are_not_an_outage():
    def in_three(request, inner):
        return (yield from gather([inner(request) for _ in range(3)]))[0]

    world = failing(lambda row, now: row == 9, 500)
    batch = run(world, 10, concurrency=1, stages=standard_stages(routing=[in_three]))
    assert batch.lost == [9]
    assert batch.ended_at < 8


def test_a_slow_shadow_does_not_hold_the_rows_back():
    real, candidate = Unlimited(), Bucket(1)
    world = World(lambda state, now, url: (candidate if "spare" in url else real).handle(now))
    record = Record(
        type("Void", (), {"write": lambda *a: None})(), shadow=Shadow(SPARE, max_per_day=999)
    )
    batch = run(world, 3000, stages=standard_stages(record=record))
    assert batch.ended_at == pytest.approx(run(World.of(Unlimited()), 3000).ended_at)


def test_limit_headers_are_seen_through_a_hedge():
    world = World.of(Windows(200, 5, "requests"))
    run(world, 1150, stages=standard_stages(hedge=Hedge()))
    assert world.throttled < 0.03


@pytest.mark.parametrize("rows", range(18, 26))
def test_a_spent_budget_always_ends_the_batch(rows):
    states = [str(10 ** (number % 3 * 200) + number) for number in range(rows)]
    batch = run(
        World.of(Unlimited()), states, stages=standard_stages(budget=Budget(19.5 * 283 * 0.042e-6))
    )
    assert (batch.raised is not None) == (rows > 20)


@pytest.mark.parametrize(("bad", "concurrency"), [(range(3), 1), (range(100, 400), 4)], ids=str)
def test_rows_that_hang_until_their_deadline_do_not_cost_the_rest(bad, concurrency):
    world = failing(lambda row, now: row in bad, TIMEOUT)
    lost = run(world, 1000, concurrency=concurrency, deadline=5, timeout=60).lost
    # A row that queues behind one that hangs can miss its own deadline.
    assert set(bad) <= set(lost)
    assert len(lost) < len(bad) + 10


@pytest.mark.parametrize("pack", [None, 2])
@pytest.mark.parametrize("headers", [{}, {"retry-after": "2"}], ids=str)
@pytest.mark.parametrize("bad", [[0], range(3)], ids=str)
def test_closing_the_client_at_any_moment_of_a_failure_ends_the_batch(bad, headers, pack):
    def answer(state, now, url):
        if any(not row.isdigit() or int(row) in bad for row in rows_in(state)):
            return Verdict(503, 0.8, headers) if len(bad) > 1 else Verdict(500, 0.01)
        return Verdict(200, 20)

    for moment in range(1, 40):
        world = World(answer, lambda sent, url: json.dumps(reply_to(sent)).encode())
        world.later(moment / 4, partial(setattr, world, "interruption", DisposedError()))
        batch = run(world, 3, timeout=30, pack=pack)
        assert batch.ended_at < moment / 4 + 31
        assert world.tasks == {}


def test_a_state_that_cannot_be_copied_is_sent_as_it_is():
    world = World.of(Unlimited())
    assert run(world, [MappingProxyType({"text": "a"})]).lost == []
    assert world.sent[0][1] == {"text": "a"}


def test_a_long_outage_remembers_a_bounded_number_of_rows():
    streak = FailureStreak(1, 0.0, ServerError())
    for row in range(5000):
        streak.add_row(row, is_new=True)
    assert len(streak.failed_rows) == len(streak.new_failed_rows) == 1000


def test_a_test_request_that_fails_after_a_later_success_starts_no_outage():
    health = Health(BatchLimiter(concurrency=1, max_concurrency=1), patience=60)
    test, later = health.start_attempt(), health.start_attempt()
    health.succeeded(later)
    health.failed(test, ServerError(), 0, 1, object(), is_first_failure=True, has_fallback=False)
    health.confirm_outage()
    assert not health.is_down


def test_a_wrong_key_behind_an_escalation_stops_the_batch_although_other_rows_succeed(server):
    server.default = http({"error": "wrong key"}, 401)
    first = FakeProvider(lambda state: {"q": 0.5 if int(state) % 3 == 0 else 0.99})
    routing = [Escalate(server.provider(), 0.9, require_sure=True)]
    client = Client(first, stages=standard_stages(routing=routing))
    with client, pytest.raises(UnauthorizedError):
        list(client.evaluate_many(QuestionSet({"q": noul("?")}), map(str, range(900))))
    assert len(server.requests) < 50
