import pytest

from benchmarks.servers import Unlimited, Verdict
from minos_core import (
    Budget,
    Cache,
    CircuitBreaker,
    ConcurrencyLimit,
    DecisionTimeoutError,
    Fallback,
    NetworkError,
    Retries,
    TokenBucket,
    TypeSafe,
    standard_stages,
)
from tests.support.driving import call, finish, pipeline
from tests.support.simulation import World
from tests.support.tickets import TEXT, Ticket, reply

DOWN = reply({}, 502)


def spare(name="spare"):
    return TypeSafe(api_key="key", base_url=f"http://{name}", env={})


def hosts(effects):
    return [effect.url.split("/")[2] for effect in effects if hasattr(effect, "url")]


@pytest.mark.parametrize("fault", [DOWN, reply({}, 503), NetworkError(), DecisionTimeoutError()])
def test_it_opens_fails_at_once_and_recovers_through_one_probe(fault, events):
    breaker = CircuitBreaker(3, cooldown=20)
    pipe = pipeline(stages=standard_stages(breaker=breaker, retries=Retries(jitter=False)))
    call(pipe, fault, fault, fault)
    pipe.clock.advance(5)
    error, effects = call(pipe)
    assert breaker.state == "open"
    assert error.code == "circuit_open"
    assert error.retry_after == 15
    assert effects == []
    pipe.clock.advance(15)
    probe = pipe.evaluate(Ticket, TEXT)
    next(probe)
    assert (breaker.state, call(pipe)[0].code) == ("half-open", "circuit_open")
    assert finish(probe, reply()).is_urgent.value is True
    assert breaker.state == "closed"
    assert (len(events(1104)), len(events(1105))) == (1, 1)


def test_a_failed_probe_opens_it_again_and_a_cancelled_one_frees_its_place():
    breaker = CircuitBreaker(1)
    pipe = pipeline(stages=[breaker])
    call(pipe, DOWN)
    pipe.clock.advance(30)
    probe = pipe.evaluate(Ticket, TEXT)
    next(probe)
    probe.close()
    assert (call(pipe, DOWN)[0].status, call(pipe)[0].retry_after) == (502, 30)


def test_only_faults_in_a_row_count():
    breaker = CircuitBreaker(2)
    pipe = pipeline(stages=standard_stages(breaker=breaker, retries=None))
    for answer in [DOWN, reply(), DOWN, *(reply({}, s) for s in (400, 401, 422, 429)), reply(b"?")]:
        call(pipe, answer)
    call(pipe, deadline=0)
    limited = pipeline(stages=standard_stages(breaker=breaker, limiter=TokenBucket(0.1, 1)))
    call(limited, reply({}, 422))
    assert (call(limited, deadline=1)[0].kind, breaker.state) == ("RateLimited", "closed")
    call(pipe, DOWN)
    assert breaker.state == "open"


def test_during_a_fallbacks_cooldown_hits_are_served_and_then_the_first_is_retried():
    pipe = pipeline(stages=standard_stages(routing=[Fallback(spare())], cache=Cache()))
    call(pipe, reply(), state="known")
    call(pipe, DOWN, DOWN, DOWN, reply())
    call(pipe, DOWN, DOWN, reply())
    assert call(pipe, state="known")[0].response.is_cached
    ticket, effects = call(pipe, reply())
    assert (len(effects), hosts(effects)) == (1, ["spare"])
    assert ticket.response.sources["team"].reason == "fallback"
    pipe.clock.advance(30)
    assert hosts(call(pipe, reply())[1]) == ["api.typesafe.ai"]


def test_without_a_cooldown_the_first_is_always_tried():
    pipe = pipeline(stages=[Fallback(spare(), cooldown=None)])
    assert all(len(hosts(call(pipe, DOWN, reply())[1])) == 2 for _ in range(10))


def test_if_every_circuit_is_open_each_provider_is_tried_in_turn():
    pipe = pipeline(stages=[Fallback(pipeline(spare(), retries=None))])
    for _ in range(5):
        call(pipe, DOWN, DOWN)
        pipe.clock.advance(0.1)
    tried = []
    for answer in (DOWN, DOWN, DOWN, reply(), reply()):
        pipe.clock.advance(0.1)
        outcome, effects = call(pipe, answer)
        tried += hosts(effects)
        assert getattr(outcome, "status", 200) == answer.status
    assert tried == ["api.typesafe.ai", "spare"] * 2 + ["spare"]


@pytest.mark.parametrize(("ends_at", "lost"), [(12, 0), (10_000, 300)])
def test_a_batch_waits_for_a_circuit_within_its_patience(ends_at, lost):
    server = Unlimited(down=(0, ends_at), down_status=502)
    world = World(lambda state, now, url: Verdict(200, 0.1) if state == "-" else server.handle(now))
    batch = world.batch(
        ["-", *map(str, range(300))], stages=standard_stages(breaker=CircuitBreaker())
    )
    world.run()
    assert len(batch.lost) == lost
    assert batch.ended_at < 130


@pytest.mark.parametrize(
    "ours", [lambda: {"limiter": ConcurrencyLimit(1)}, lambda: {"budget": Budget(0.001)}]
)
def test_a_timeout_after_our_own_long_wait_is_no_fault(ours):
    world, breaker = World.of(Unlimited(latency=(1, 1))), CircuitBreaker(1)
    pipe = world.pipeline(stages=standard_stages(breaker=breaker, retries=None, **ours()))
    calls = [world.start(pipe.evaluate(Ticket, TEXT, deadline=1.5)) for _ in range(2)]
    world.run()
    assert (len(world.sent), calls[1].result().kind, breaker.state) == (2, "Timeout", "closed")


def test_if_every_circuit_is_open_one_is_tried_despite_the_users_own_breakers():
    second = pipeline(spare(), stages=[CircuitBreaker(1)])
    pipe = pipeline(stages=[Fallback(second), CircuitBreaker(1)])
    call(pipe, DOWN, DOWN)
    ticket, effects = call(pipe, reply())
    assert ticket.is_urgent.value is True
    assert len(hosts(effects)) == 1


def test_it_keeps_a_bounded_number_of_tenants_circuits(monkeypatch):
    monkeypatch.setattr("minos_core._stages.circuit._MAX_TENANTS", 2)
    pipe = pipeline(stages=[CircuitBreaker(failures=1)])
    for tenant in "abc":
        call(pipe.with_options(tenant=tenant), reply({}, 500))
    assert call(pipe.with_options(tenant="c"))[0].code == "circuit_open"
    assert call(pipe.with_options(tenant="a"), reply())[0].is_urgent
