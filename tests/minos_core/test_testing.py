import pytest

from minos_client import Client
from minos_core import OverloadedError, RefusedError, TokenBucket
from minos_core.testing import FakeClock, FakeProvider
from tests.support.tickets import FAKE_ANSWERS, Team, Ticket


def test_answers_by_question_and_keeps_what_was_asked():
    provider = FakeProvider(**FAKE_ANSWERS)
    ticket = Client(provider).evaluate(Ticket, {"text": "hello"}, model="small")
    assert (ticket.is_urgent.probability, ticket.team.value) == (0.9, Team.BILLING)
    assert [(r.state, r.model) for r in provider.requests] == [({"text": "hello"}, "small")]


def test_answers_by_a_function_of_the_state():
    client = Client(FakeProvider(lambda state: {**FAKE_ANSWERS, "is_urgent": "now" in state}))
    assert [client.evaluate(Ticket, text).is_urgent.value for text in ("now", "later")] == [1, 0]


def test_scripted_errors_retries_and_limits_take_no_real_time():
    clock = FakeClock()
    provider = FakeProvider(OverloadedError(retry_after=20), RefusedError(), **FAKE_ANSWERS)
    client = Client(provider, clock=clock, limiter=TokenBucket(rate=0.001, burst=2))
    assert client.try_evaluate(Ticket, "a").kind == "Refused"
    assert client.evaluate(Ticket, "b").is_urgent
    assert clock.sleeps == pytest.approx([20, 980])


def test_a_fake_that_cannot_answer_fails_the_test():
    with pytest.raises(AssertionError, match="'team': the answer is missing"):
        Client(FakeProvider(is_urgent=1)).try_evaluate(Ticket, "a")


def test_a_step_that_gives_a_bare_answer_is_told_the_names():
    with pytest.raises(AssertionError, match=r"answers by name, for \['relevance'\]"):
        Client(FakeProvider(lambda state: 0.9)).rank("why?", ["because"])
