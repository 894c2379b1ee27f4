from email.utils import formatdate

import pytest

from minos_core import (
    DecisionTimeoutError,
    DisposedError,
    HttpResponse,
    NetworkError,
    Pipeline,
    Retries,
    Send,
    Sleep,
    TypeSafe,
)
from minos_core.testing import FakeClock
from tests.support.driving import call, finish, pipeline
from tests.support.tickets import BODY, KEY, TEXT, Team, Ticket, as_bytes, reply

BUSY = reply({}, 503)


def sleeps(*replies, random=0.0, deadline=None, **settings):
    pipe = pipeline(retries=Retries(**settings), random=lambda: random)
    effects = call(pipe, *replies, deadline=deadline)[1]
    return [effect.seconds for effect in effects if isinstance(effect, Sleep)]


def test_a_call_with_a_retry_driven_by_hand():
    flow = Pipeline(TypeSafe(api_key=KEY)).evaluate(Ticket, TEXT)
    first = next(flow)
    assert (type(first), first.method, first.timeout) == (Send, "POST", 60)
    assert flow.send(HttpResponse(429, {"Retry-After": "2"}, b"")) == Sleep(2)
    second = flow.send(None)
    assert (second.body, second.headers["X-TypeSafe-Retry-Count"]) == (first.body, "1")
    assert finish(flow, HttpResponse(200, {}, as_bytes(BODY))).team.value is Team.BILLING


def test_the_backoff_doubles_up_to_the_cap():
    assert sleeps(*[BUSY] * 3) == [0.5, 1]
    assert sleeps(*[BUSY] * 5, max_retries=4, max_delay=1.5) == [0.5, 1, 1.5, 1.5]
    assert sleeps(BUSY, max_retries=0) == []


def test_jitter_adds_up_to_half_under_the_cap():
    assert sleeps(*[BUSY] * 3, random=1.0, max_delay=1.2) == [0.75, 1.2]
    assert sleeps(*[BUSY] * 3, random=1.0, jitter=False) == [0.5, 1]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        *(({"retry-after": junk}, 0.75) for junk in ("", "nan", "inf", "-5", "soon")),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "2.5"}, 2.5),
        ({"retry-after": "9999"}, 30),
        ({"retry-after": formatdate(FakeClock().wall() + 12, usegmt=True)}, 12),
        ({"retry-after": "9", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "soon"}, 9),
    ],
)
def test_the_servers_wait_replaces_the_backoff(headers, seconds):
    assert sleeps(reply({}, 429, headers), reply(), random=1.0) == [seconds]


@pytest.mark.parametrize(
    ("failure", "retries"),
    [
        *((reply({}, status), 1) for status in (408, 429, 500, 503, 529)),
        *((reply({}, status), 0) for status in (200, 307, 400, 401, 402, 404)),
        (NetworkError(), 1),
        (DecisionTimeoutError(), 1),
    ],
)
def test_what_is_retried(failure, retries):
    assert len(sleeps(failure, reply())) == retries


def test_a_custom_should_retry_never_retries_a_disposed_error():
    assert sleeps(reply({}, 400), reply(), should_retry=lambda error: True) == [0.5]
    assert sleeps(DisposedError(), should_retry=lambda error: True) == []


def test_a_deadline_shortens_each_attempt_and_skips_a_backoff_that_cannot_fit():
    error, effects = call(pipeline(random=lambda: 0), BUSY, BUSY, deadline=1.25)
    assert error.kind == "Overloaded"
    assert [effect.timeout for effect in effects if isinstance(effect, Send)] == [1.25, 0.75]
    assert len(effects) == 3
    assert call(pipeline(), deadline=0)[0].kind == "Timeout"


def test_a_state_that_changes_between_attempts_is_sent_as_it_was():
    state = {"messages": ["one"]}
    flow = pipeline().evaluate(Ticket, state)
    first = next(flow)
    state["messages"].append("two")
    flow.send(BUSY)
    assert flow.send(None).body == first.body


@pytest.mark.parametrize(
    "settings",
    [{"max_retries": -1}, {"max_retries": 11}, {"initial_backoff": 0}, {"max_delay": 0.1}],
)
def test_a_wrong_setting_names_itself(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Retries(**settings)
