"""A chat model as the decider, on every client."""

import threading

import pytest

from minos_core import Budget, Cache, Chat, Escalate, Fallback, Price, Usage, standard_stages
from minos_core.testing import FakeClock
from tests.support.chat import chat, prompt_of
from tests.support.clients import DRIVERS
from tests.support.server import Server, echo, http
from tests.support.tickets import TEXT, Mood, Team, Ticket


def test_questions_go_at_once_under_one_span(make, server, otel):
    together = threading.Barrier(3, timeout=20)
    server.default = lambda request: (together.wait(), chat(request))[1]
    ticket = make(server.provider(Chat)).evaluate(Ticket, TEXT)
    assert ticket.is_urgent.probability == pytest.approx(0.8)
    assert ticket.team.value == Team.BILLING
    assert ticket.mood.value == Mood.ANNOYED
    assert {source.method for source in ticket.response.sources.values()} == {"logprobs"}
    [span] = otel.spans()
    assert ticket.response.usage == Usage(150, 3)
    assert span.attributes["gen_ai.usage.input_tokens"] == 150
    assert TEXT not in "".join(span.to_json() for span in otel.spans(None))


def test_each_request_has_its_own_permit_and_retries(make, server):
    permits = []

    class Counting:
        def acquire(self, clock, deadline):
            return permits.append(None)
            yield

        def release(self):
            pass

    server.script(http({}, 500))
    server.default = chat
    assert make(server.provider(Chat), limiter=Counting(), clock=FakeClock()).evaluate(Ticket, TEXT)
    assert (len(server.requests), len(permits)) == (4, 4)


def test_a_failure_keeps_the_answers_that_came(make, server):
    server.default = lambda request: (
        http({}, 422) if "team" in prompt_of(request) else chat(request)
    )
    error = make(server.provider(Chat)).try_evaluate(Ticket, TEXT)
    assert (list(error.answers), error.usage) == (["is_urgent", "mood"], Usage(100, 2))
    assert (error.status, [failure.question for failure in error.failures]) == (422, ["team"])


@pytest.mark.stacks(DRIVERS)
def test_with_a_batch_a_cache_a_budget_and_routing(make, server):
    server.default = chat
    server.script(http({}, 429), http({}, 503))
    with Server() as other:
        other.default, budget = echo, Budget(9, price={"chat": Price(1000, 0)})
        routing = [Escalate(other.provider(), {"team": 0.75}), Fallback(other.provider())]
        stages = standard_stages(routing=routing, cache=Cache(), budget=budget)
        tickets = make(server.provider(Chat), stages=stages).many(Ticket, list("abcabc"))
    assert {tuple(s.provider for s in t.response.sources.values()) for t in tickets} == {
        ("chat", "typesafe", "chat")
    }
    assert {ticket.response.sources["mood"].method for ticket in tickets} == {"logprobs"}
    assert (len(server.requests), budget.spent) == (11, pytest.approx(9 * 0.05 + 6 * 0.001))
