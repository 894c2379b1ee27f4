"""Each wait in the core ends when the client closes, or at the deadline."""

import pytest

from benchmarks.servers import Unlimited, Verdict
from minos_core import (
    Adaptive,
    Budget,
    Cache,
    ConcurrencyLimit,
    DecisionResponse,
    DisposedError,
    Invoke,
    Provider,
    QuestionSet,
    Send,
    Sleep,
    SystemOne,
    TokenBucket,
    Usage,
    Wait,
)
from minos_core._batch.pacer import Pacer
from minos_core._batch.row import Row
from minos_core._stages.cache import store
from minos_core.authoring import finished
from minos_core.internal import SharedBucket
from minos_core.testing import FakeClock
from tests.support.driving import call, drive, finish, pipeline
from tests.support.simulation import World
from tests.support.tickets import FAKE_ANSWERS, TEXT, Ticket, reply


def started(pipe, count, **options):
    flows = [pipe.evaluate(Ticket, TEXT, **options) for _ in range(count)]
    for flow in flows:
        next(flow)
    return flows


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        (lambda: {"limiter": ConcurrencyLimit(1)}, 2),
        (lambda: {"limiter": TokenBucket(1)}, 2),
        (lambda: {"limiter": TokenBucket(1)}, 3),
        (lambda: {"cache": Cache()}, 2),
    ],
)
def test_closing(settings, calls):
    flows = started(pipeline(**settings()), calls)
    assert finish(flows[-1], DisposedError()).kind == "Disposed"


def test_the_deadline_passes_behind_another_waiter():
    pipe = pipeline(limiter=TokenBucket(1), retries=None)
    flows = started(pipe, 3, deadline=5)
    assert "deadline" in finish(flows[2]).message


def test_a_limiter_of_the_users_own_is_not_the_providers_fault():
    class Never:
        def acquire(self, clock, deadline):
            return (yield Sleep(99))

        def release(self):
            raise AssertionError("it gave no permit")

    assert call(pipeline(limiter=Never(), retries=None), deadline=1)[0].code == "not_sent"


def test_an_interrupted_hand_over_is_finished_by_the_next_release():
    limit, clock = ConcurrencyLimit(1), FakeClock()
    limit.try_acquire("first")
    waiting = limit.acquire(clock, None, "second")
    turn = next(waiting).signal
    turn.subscribe(lambda: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        limit.release("first")
    limit.release("first")
    assert (finish(waiting), limit._holders, list(limit._queue)) == (None, ["second"], [])


def test_permits_that_were_reserved_and_left_do_not_pile_up():
    class Generous(SharedBucket):
        asked = 0

        def reserve(self, count, horizon):
            self.asked += 1
            return 5, 0.0

    pipe = pipeline(limiter=(limiter := Generous(100)))
    for _ in range(2):
        call(pipe, reply())
        pipe.clock.advance(1)
    assert limiter.asked == 2


def test_a_store_that_has_fallen_behind_and_fails_fails_no_call(monkeypatch, events):
    monkeypatch.setattr(store, "MAX_PENDING_WRITES", 0)
    broken = type("Broken", (), {"get": lambda *a: None, "set": lambda *a: 1 / 0})()
    assert call(pipeline(cache=Cache(store=broken)), reply())[0].is_urgent
    assert len(events(1008)) == 1
    Invoke(print).report(None)  # it has no on_done
    assert events(1006) == []


def paced(**settings):
    """A pipeline in which each call is paced as one row of a batch."""
    plain = pipeline(**settings)
    pacer = Pacer(plain.provider, 100, None, 60, lambda: None, False)

    def as_row(request, inner):
        return inner(request.with_call(batch=pacer, rows=(Row(),)))

    return plain.with_options(stages=[as_row, *plain.stages])


def test_a_rows_waits_in_a_batch():
    assert call(paced(), reply({}, 429, {"retry-after": "9"}), deadline=5)[0].retry_after == 9
    pipe = paced()
    flows = started(pipe, 3)
    assert all(isinstance(flow.send(reply({}, 502)), Sleep) for flow in flows)
    assert finish(flows[0], DisposedError()).kind == "Disposed"
    flows[1].send(None)
    assert isinstance(flows[2].send(None), Wait)  # for its turn to probe
    assert finish(flows[2], DisposedError()).kind == "Disposed"
    flows[1].close()
    held = paced()
    call(held, reply({}, 429, {"retry-after": "9"}), deadline=5)
    assert "deadline" in call(held, deadline=5)[0].message


def test_a_429_that_the_headers_explain_does_not_cut_the_rate():
    spent = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "2s"}
    unused = {"x-ratelimit-remaining-tokens": "500", "x-ratelimit-reset-tokens": "1s"}
    server = Unlimited()
    world = World(
        lambda state, now, url: Verdict(429, 0.1, spent | unused) if now < 1 else server.handle(now)
    )
    pipe = world.pipeline(limiter=Adaptive())
    calls = [world.start(pipe.evaluate(Ticket, TEXT)) for _ in range(16)]
    world.run()
    assert all(each.result().is_urgent for each in calls)
    assert len(world.sent) == 32
    assert world.time < 3


class Own(Provider):
    def __init__(self, evaluate):
        self._evaluate = evaluate

    def evaluate(self, request, runtime):
        return self._evaluate(request)


def test_a_providers_own_effects_are_held_to_the_deadline():
    def sends(request):
        yield Send("GET", "http://own", {}, b"", 60)
        raise TimeoutError("its own")

    flow = pipeline(Own(sends)).evaluate(Ticket, TEXT, deadline=2)
    assert next(flow).timeout == 2
    with pytest.raises(TimeoutError, match="its own"):
        flow.send(reply())


def test_answers_to_an_equal_set_are_bound_to_the_callers():
    twin = QuestionSet(dict(QuestionSet.of(Ticket)))
    provider = Own(lambda request: finished(DecisionResponse(twin, FAKE_ANSWERS, model="m")))
    assert call(pipeline(provider))[0].response.model == "m"
    assert drive(provider.split("request", finished))[0] == "request"


def test_a_paid_failure_with_no_cost_shows_that_the_provider_reports_none():
    refused = {"answers": {"is_urgent": {"type": "refusal"}}, "usage": {"input_tokens": 9}}
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[budget := Budget(1)])
    assert call(pipe, reply(refused))[0].usage == Usage(9)
    assert (call(pipe)[0].code, budget.unpriced) == ("no_price", 1)


def test_an_interrupted_wait_for_a_permit_gives_up_its_place():
    pipe = pipeline(limiter=TokenBucket(1, 1))
    call(pipe, reply())
    waiting = pipe.evaluate(Ticket, TEXT)
    next(waiting)
    with pytest.raises(KeyboardInterrupt):
        waiting.throw(KeyboardInterrupt())
    assert call(pipe, reply())[0].is_urgent
