import math
from dataclasses import dataclass
from itertools import combinations

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from minos_core import (
    ConcurrencyLimit,
    FixedWindow,
    NetworkError,
    Send,
    Sleep,
    SlidingWindow,
    TokenBucket,
    Wait,
)
from tests.support.driving import call, finish, pipeline
from tests.support.tickets import TEXT, Ticket, reply


@dataclass(eq=False)
class Call:
    flow: object
    effect: object = None
    due: float = math.inf
    wake_ups: int = 0
    outcome: object = None


class Simulation:
    """A driver for many calls on the fake clock. A request stays open until it is answered."""

    def __init__(self, limiter):
        self.pipe = pipeline(limiter=limiter, retries=None)
        self.clock = self.pipe.clock
        self.waiting, self.in_flight, self.starts, self.started = [], [], [], []

    def arrive(self, deadline=None):
        call = Call(self.pipe.evaluate(Ticket, TEXT, deadline=deadline))
        self.waiting.append(call)
        self._step(call)
        return call

    def end(self, call, answer=None):
        """Answer a call's request, or cancel the call."""
        (self.waiting if call in self.waiting else self.in_flight).remove(call)
        if answer is None:
            call.flow.close()
        else:
            finish(call.flow, answer)

    def run_for(self, seconds):
        until = self.clock.now() + seconds
        while self.waiting:
            call = next(filter(self._is_signalled, self.waiting), None)
            if call is None:
                call = min(self.waiting, key=lambda call: call.due)
                if call.due > until:
                    break
                self.clock.advance(max(0, call.due - self.clock.now()))
            call.wake_ups += 1
            self._step(call)
        self.clock.advance(max(0, until - self.clock.now()))

    def _is_signalled(self, call):
        return isinstance(call.effect, Wait) and call.effect.signal.is_set

    def _step(self, call):
        try:
            call.effect = effect = call.flow.send(None)
        except StopIteration as done:
            call.outcome = done.value
            self.waiting.remove(call)
            return
        if isinstance(effect, Send):
            self.waiting.remove(call)
            self.in_flight.append(call)
            self.started.append(call)
            self.starts.append(self.clock.now())
        else:
            seconds = effect.seconds if isinstance(effect, Sleep) else effect.timeout
            call.due = math.inf if seconds is None else self.clock.now() + seconds


@pytest.mark.parametrize(
    ("limiter", "starts"),
    [
        (TokenBucket(rate=2, burst=2), [0, 0.75, 0.75, 1.25, 1.75]),
        (FixedWindow(2, 1), [0, 0.75, 1, 1, 2]),
        (SlidingWindow(2, 1), [0, 0.75, 1, 1.75, 2]),
    ],
)
def test_when_each_call_starts(limiter, starts):
    world = Simulation(limiter)
    world.arrive()
    world.run_for(0.75)
    for _ in range(4):
        world.arrive()
    world.run_for(10)
    assert world.starts == pytest.approx(starts)


def test_a_full_queue_or_a_near_deadline_fails_with_retry_after():
    world = Simulation(TokenBucket(rate=1, burst=1, queue_limit=1))
    world.arrive()
    hurried, queued, extra = world.arrive(0.5), world.arrive(), world.arrive()
    errors = [(c.outcome.kind, c.outcome.status, c.outcome.retry_after) for c in (hurried, extra)]
    assert errors == [("RateLimited", None, 1), ("RateLimited", None, 2)]
    assert (world.waiting, len(world.starts)) == ([queued], 1)


def test_retries_wait_for_the_limiter_and_count_against_it():
    pipe = pipeline(limiter=TokenBucket(rate=0.25, burst=1, queue_limit=0), random=lambda: 0)
    ticket, effects = call(pipe, reply({}, 500), reply())
    assert ticket.is_urgent
    assert [getattr(effect, "seconds", "send") for effect in effects] == ["send", 0.5, 3.5, "send"]


def test_five_thousand_waiters_keep_their_order_and_are_seldom_woken():
    world = Simulation(TokenBucket(rate=100, burst=1))
    calls = [world.arrive() for _ in range(5000)]
    for cancelled in calls[1::7]:
        world.end(cancelled)
    world.run_for(60)
    assert world.started == [call for number, call in enumerate(calls) if number % 7 != 1]
    assert world.starts[-1] == pytest.approx((len(world.starts) - 1) / 100)
    assert max(call.wake_ups for call in calls) <= 2  # once for its turn, once for its time


class AnyOrderOfEvents(RuleBasedStateMachine):
    @initialize(
        kind=st.sampled_from([TokenBucket, FixedWindow, SlidingWindow, ConcurrencyLimit]),
        limit=st.integers(1, 3),
        queue_limit=st.none() | st.integers(0, 3),
    )
    def begin(self, kind, limit, queue_limit):
        arguments = {TokenBucket: (1, limit), ConcurrencyLimit: (limit,)}.get(kind, (limit, 1))
        self.kind, self.limit, self.calls = kind, limit, []
        self.world = Simulation(kind(*arguments, queue_limit=queue_limit))

    @rule(deadlines=st.lists(st.sampled_from([None, None, 0.25, 1.5]), min_size=1, max_size=4))
    def arrive(self, deadlines):
        self.calls += map(self.world.arrive, deadlines)

    @rule(seconds=st.sampled_from([0, 0.125, 0.5, 1, 3]))
    def wait(self, seconds):
        self.world.run_for(seconds)

    @precondition(lambda self: self.world.waiting)
    @rule(data=st.data())
    def cancel_a_waiter(self, data):
        self.world.end(data.draw(st.sampled_from(self.world.waiting)))

    @precondition(lambda self: self.world.in_flight)
    @rule(data=st.data(), answer=st.sampled_from([reply(), NetworkError(), None]))
    def answer_fail_or_cancel(self, data, answer):
        self.world.end(data.draw(st.sampled_from(self.world.in_flight)), answer)

    @invariant()
    def calls_start_in_arrival_order(self):
        assert self.world.started == sorted(self.world.started, key=self.calls.index)

    @invariant()
    def the_limit_holds(self):
        starts = self.world.starts
        if self.kind is ConcurrencyLimit:
            assert len(self.world.in_flight) <= self.limit
        elif self.kind is TokenBucket:
            for (first, early), (last, late) in combinations(enumerate(starts), 2):
                assert last - first + 1 <= self.limit + (late - early) + 1e-6
        elif self.kind is SlidingWindow:
            assert all(
                b - a >= 1 - 1e-6 for a, b in zip(starts, starts[self.limit :], strict=False)
            )
        else:
            opened, used = -math.inf, 0
            for start in starts:
                opened, used = (start, 1) if start >= opened + 1 - 1e-6 else (opened, used + 1)
                assert used <= self.limit

    def teardown(self):
        if world := getattr(self, "world", None):
            for _ in range(len(self.calls) + 1):
                for open_call in list(world.in_flight):
                    world.end(open_call, reply())
                world.run_for(2)
            assert world.waiting == [], "a waiter is stranded"
            world.run_for(10)
            fresh = [world.arrive() for _ in range(self.limit)]
            assert world.in_flight == fresh, "a permit has leaked"


TestAnyOrderOfEvents = AnyOrderOfEvents.TestCase
TestAnyOrderOfEvents.settings = settings(max_examples=150, stateful_step_count=25)
