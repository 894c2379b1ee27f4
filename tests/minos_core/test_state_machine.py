"""Every stage at once, under random replies, faults, cancellations and steps of the clock."""

import json
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from minos_core import (
    Adaptive,
    Budget,
    Cache,
    CircuitBreaker,
    ConcurrencyLimit,
    DecisionError,
    DecisionTimeoutError,
    Escalate,
    Fallback,
    Hedge,
    NetworkError,
    Pipeline,
    TokenBucket,
    TypeSafe,
    standard_stages,
)
from tests.support.simulation import World
from tests.support.tickets import BODY, Ticket, reply

FAULTS = [
    lambda: reply({}, 429),
    lambda: reply({}, 429, {"retry-after": "3"}),
    lambda: reply({}, 500),
    lambda: reply({}, 503),
    lambda: reply({}, 401),
    lambda: reply({}, 422),
    lambda: reply(b"<html>"),
    lambda: NetworkError("reset"),
    lambda: DecisionTimeoutError("late"),
]
LIMITERS = [lambda: ConcurrencyLimit(2), lambda: Adaptive(concurrency=2), lambda: TokenBucket(2, 1)]


class HeldWorld(World):
    """Each request stays open until the test answers it."""

    def __init__(self):
        super().__init__(None)
        self.open = []

    def _send(self, send, resume):
        self.open.append((json.loads(send.body)["state"], resume))


@dataclass
class Call:
    state: str
    task: object


def provider(name):
    return TypeSafe(api_key="key", base_url=f"http://{name}", env={})


class EveryStage(RuleBasedStateMachine):
    @initialize(limiter=st.sampled_from(LIMITERS))
    def assemble(self, limiter):
        self.world, self.calls = HeldWorld(), []
        self.limiters, self.caches = [limiter(), ConcurrencyLimit(1)], [Cache(5), Cache(5)]
        spare = Pipeline(provider("spare"), limiter=self.limiters[1], cache=self.caches[1])
        routing = [Escalate(provider("strong"), {"mood": 0.75}), Fallback(spare)]
        self.breaker, self.budget = CircuitBreaker(3, 2), Budget(0.0002)
        stages = standard_stages(
            routing=routing,
            cache=self.caches[0],
            breaker=self.breaker,
            hedge=Hedge(0.5, 0.5),
            budget=self.budget,
            limiter=self.limiters[0],
        )
        self.pipeline = self.world.pipeline(stages=stages)

    @rule(state=st.sampled_from("abc"), deadline=st.sampled_from([None, 0.3, 5]))
    def call(self, state, deadline):
        task = self.world.start(self.pipeline.evaluate(Ticket, state, deadline=deadline))
        self.calls.append(Call(state, task))
        self.wait(0)

    @precondition(lambda self: self.world.open)
    @rule(which=st.integers(0, 9), fault=st.none() | st.sampled_from(FAULTS))
    def answer(self, which, fault):
        state, resume = self.world.open.pop(which % len(self.world.open))
        resume(reply({**BODY, "id": state, "model": state}) if fault is None else fault())
        self.wait(0)

    @precondition(lambda self: self.calls)
    @rule(which=st.integers(0, 30))
    def cancel(self, which):
        self.calls[which % len(self.calls)].task.cancel()
        self.wait(0)

    @rule(seconds=st.sampled_from([0.1, 0.6, 4, 40]))
    def wait(self, seconds):
        self.world.run(until=self.world.time + seconds)

    @invariant()
    def each_answer_is_its_calls_own(self):
        for call in self.calls:
            if call.task.done.is_set and not call.task.cancelled.is_set:
                outcome = call.task.result()
                if not isinstance(outcome, DecisionError):
                    assert {source.model for source in outcome.response.sources.values()} == {
                        call.state
                    }

    def teardown(self):
        if not hasattr(self, "world"):
            return
        for _ in range(1000):
            if self.world.open:
                self.answer(0, None)
            elif self.world.is_busy:
                self.wait(60)
        assert all(call.task.done.is_set for call in self.calls)
        self.each_answer_is_its_calls_own()
        assert [cache._flights for cache in self.caches] == [{}, {}]
        assert (self.breaker._circuit._probe, self.budget._account._running) == (None, set())
        for limiter in self.limiters:
            assert (list(limiter._queue), getattr(limiter, "_holders", [])) == ([], [])


TestEveryStage = EveryStage.TestCase
TestEveryStage.settings = settings(max_examples=150, stateful_step_count=40)
