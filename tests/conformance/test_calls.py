"""A sound call, and what is rejected before sending."""

import pickle
from datetime import date

import pytest

from minos_core import (
    DisposedError,
    Image,
    Model,
    QuestionSet,
    SystemOne,
    UnauthorizedError,
    UnsupportedError,
    Usage,
    ValidationError,
    box,
    choice,
    score,
)
from minos_core.testing import FakeClock
from tests.support.server import echo, http
from tests.support.tickets import BODY, KEY, PNG, TEXT, Mood, Team, Ticket


def test_a_typed_call(make, server):
    server.script(http(headers={"X-TypeSafe-Request-Id": "req-1"}))
    ticket = make(server.provider(headers={"X-Team": "support"})).evaluate(Ticket, TEXT)
    assert ticket.is_urgent.probability == 0.95
    assert (ticket.team.value, ticket.mood.value) == (Team.BILLING, Mood.ANNOYED)
    assert (ticket.response.request_id, ticket.response.usage) == ("req-1", Usage(283, 23))
    [request] = server.requests
    assert (request.method, request.path) == ("POST", "/v1/systemone")
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert request.headers["content-type"] == "application/json"
    assert request.headers["x-team"] == "support"
    questions = QuestionSet.of(Ticket).to_wire()
    assert request.json == {"model": "jev-latest", "state": TEXT, "questions": questions}


def test_calls_reuse_one_connection_and_keep_no_cookie(make, server):
    server.default = http(headers={"Set-Cookie": "visit=1"})
    client = make(server.provider())
    for _ in range(5):
        client.evaluate(Ticket, TEXT)
    assert server.connections == 1
    assert "cookie" not in server.requests[-1].headers


def test_a_large_state_and_a_large_reply(make, server):
    server.default = echo
    state = "é€😀" * 400_000
    assert make(server.provider()).evaluate(Ticket, state).response.id == state


def test_a_retry_sends_the_same_bytes_with_its_count(make, server):
    server.script(http({}, 503), http({}, 429, {"Retry-After": "7"}))
    clock = FakeClock()
    assert make(server.provider(), clock=clock, random=lambda: 0).evaluate(Ticket, TEXT).is_urgent
    assert clock.sleeps == [0.5, 7]
    assert [r.headers.get("x-typesafe-retry-count") for r in server.requests] == [None, "1", "2"]
    assert len({request.body for request in server.requests}) == 1


def test_evaluate_raises_what_try_evaluate_returns(make, server):
    server.default = http({"detail": {"message": f"bad key {KEY}"}}, 401)
    client = make(server.provider())
    with pytest.raises(UnauthorizedError) as caught:
        client.evaluate(Ticket, TEXT)
    returned = client.try_evaluate(Ticket, TEXT)
    assert (type(returned), returned.status) == (UnauthorizedError, 401)
    assert returned.message == caught.value.message == "bad key [redacted]"
    assert KEY.encode() not in pickle.dumps(returned)


@pytest.mark.parametrize("prefix", ["/gateway/a", "/gateway/a/"])
def test_a_path_prefix_survives_on_every_route(make, server, prefix):
    server.script(http(), http(), http({"models": [{"name": "m", "release_date": "2026-09-10"}]}))
    client = make(server.provider(base_url=server.url + prefix))
    client.evaluate(Ticket, TEXT)
    assert client.evaluate_raw({"state": TEXT, "questions": {"q": {"type": "new"}}}) == BODY
    assert client.list_models() == [Model("m", None, date(2026, 9, 10))]
    assert [(request.method, request.path) for request in server.requests] == [
        ("POST", "/gateway/a/v1/systemone"),
        ("POST", "/gateway/a/v1/systemone"),
        ("GET", "/gateway/a/v1/models"),
    ]


def test_a_key_is_trimmed_and_never_shown(make, server):
    client = make(server.provider(api_key=f"{KEY}\n"))
    client.evaluate(Ticket, TEXT)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in repr(client.client)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(client.client)


def test_a_state_that_json_cannot_hold_is_not_sent(make, server):
    client = make(server.provider())
    for state in (None, b"bytes", {"total": float("nan")}, "half \ud83d"):
        error = client.try_evaluate(Ticket, state)
        assert (type(error), error.status) == (ValidationError, None)
    assert server.connections == 0


def test_what_the_provider_lacks_is_not_sent(make, server):
    with pytest.warns(UserWarning, match="MIN005"):
        questions = QuestionSet(
            {
                "many": choice("Which?", [f"o{n}" for n in range(256)]),
                "fine": score("How much?", [f"level {n}" for n in range(11)]),
                "where": box("Where?"),
            }
        )
    provider = server.provider(SystemOne, capabilities={"max_options": 255, "max_levels": 10})
    error = make(provider).try_evaluate(questions, TEXT, images=[Image(PNG)])
    assert isinstance(error, UnsupportedError)
    assert [(failure.rule, failure.question) for failure in error.failures] == [
        ("MIN203", "many"),
        ("MIN203", "fine"),
        ("MIN201", "where"),
        ("MIN206", None),
    ]
    assert server.connections == 0


def test_an_image_is_read_from_its_path(make, server, tmp_path):
    (tmp_path / "receipt.png").write_bytes(PNG)
    client = make(server.provider())
    client.evaluate(Ticket, TEXT, images=[Image(tmp_path / "receipt.png")])
    client.evaluate(Ticket, TEXT, images=[Image(PNG)])
    assert server.requests[0].body == server.requests[1].body
    error = client.try_evaluate(Ticket, TEXT, images=[Image(tmp_path / "absent.png")])
    assert isinstance(error, ValidationError)
    assert "absent.png" in error.message


def test_a_closed_client_sends_nothing(make, server):
    client = make(server.provider())
    client.close()
    client.close()
    assert isinstance(client.try_evaluate(Ticket, TEXT), DisposedError)
    with pytest.raises(DisposedError):
        client.list_models()
    assert server.connections == 0
