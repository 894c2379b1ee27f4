"""Whatever a server does around a reply, an answer reaches its own call or none."""

import gzip
import random
import zlib

import pytest

from minos_core import DecisionError, Limits, OpenAI, Retries
from minos_core.testing import FakeClock
from tests.support.server import chunked, echo, http, then_close
from tests.support.tickets import BODY, TEXT, Ticket, as_bytes

HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n"
INTERIM = [HINTS, b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 102 Processing\r\n\r\n", HINTS * 3]
STRANGER = http({**BODY, "id": "nobody's"})


def in_chunks(request):
    return chunked(echo(request).partition(b"\r\n\r\n")[2])


def split(reply, at):
    def step(request):
        data = reply(request)
        request.sock.sendall(data[:at])
        return data[at:]

    return step


def cut(reply, at, reset=False):
    return lambda request: then_close(reply(request)[:at], reset=reset)(request)


def around(before, reply, behind=b""):
    return lambda request: before + reply(request) + behind


def behaviours(seed):
    """Each with whether its own call must succeed. The seed moves the points that are tried."""
    draw = random.Random(seed)
    for reply in (echo, in_chunks):
        for interim in INTERIM:
            yield around(interim, reply), True
            yield split(around(interim, reply), len(interim)), True
            yield cut(around(interim, reply), len(interim) + draw.randrange(20)), False
        for more in (STRANGER, STRANGER[:30], b"junk", HINTS, b"\r\n"):
            yield around(b"", reply, more), None
        for at in [*range(draw.randrange(7), 400, 7), *range(-6, 0)]:
            yield split(reply, at), True
            yield cut(reply, at), None if at > -5 and at < 0 else False
        yield cut(reply, draw.randrange(400), reset=True), False


@pytest.mark.slow
def test_no_answer_ever_reaches_another_call(make, server, stack):
    server.default = echo
    client = make(server.provider(), retries=None, limits=Limits(max_connections=1), timeout=20)
    for number, (step, succeeds) in enumerate(behaviours(str(stack))):
        server.script(step)
        own = client.try_evaluate(Ticket, f"own {number}")
        if isinstance(own, DecisionError):
            assert (succeeds, own.kind) in ((False, "Network"), (None, "Network")), number
        else:
            assert (own.response.id, succeeds is not False) == (f"own {number}", True), number
        later = client.try_evaluate(Ticket, f"next {number}")
        # A server's close may cross the next request, which then fails cleanly.
        assert succeeds is None or not isinstance(later, DecisionError), number
        assert isinstance(later, DecisionError) or later.response.id == f"next {number}", number


def test_a_switch_of_protocols_is_no_answer(make, server):
    server.script(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n" + STRANGER)
    server.default = echo
    client = make(server.provider(), retries=None, timeout=5)
    assert isinstance(client.try_evaluate(Ticket, "a"), DecisionError)
    assert client.evaluate(Ticket, "b").response.id == "b"


def test_raw_deflate_and_gzip_in_several_members(make, server):
    body, client = as_bytes(BODY), make(server.provider(), retries=None)
    for encoding, data in [
        ("deflate", zlib.compress(body, wbits=-15)),
        ("deflate", zlib.compress(body)),
        ("gzip", gzip.compress(body[:99]) + gzip.compress(b"") + gzip.compress(body[99:])),
    ]:
        headers = {"Content-Encoding": encoding}
        server.script(http(data, headers=headers), chunked(data, 1, headers))
        assert [client.evaluate(Ticket, TEXT).team.confidence for _ in "ab"] == [0.79, 0.79]


@pytest.mark.parametrize(
    ("reply", "sleeps"),
    [
        (
            http(
                {"error": {"type": "insufficient_quota", "code": "credit_balance_exhausted"}}, 429
            ),
            [],
        ),
        (http({}, 500, {"x-should-retry": "false"}), []),
        (http({}, 409, {"x-should-retry": "true"}), [0.5]),
        (http({}, 429, {"X-RateLimit-Reset": "1800000007000"}), [7]),
        (
            http(
                {"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}},
                402,
                {"Retry-After": "3"},
            ),
            [3],
        ),
    ],
    ids=["no credit", "told not to", "told to", "a reset", "too much in flight"],
)
def test_the_servers_advice_on_retrying_is_followed(make, server, reply, sleeps):
    server.script(reply)
    clock = FakeClock()
    client = make(server.provider(), clock=clock, retries=Retries(jitter=False))
    assert isinstance(client.try_evaluate(Ticket, TEXT), Ticket) == bool(sleeps)
    assert (clock.sleeps, len(server.requests)) == (sleeps, 1 + len(sleeps))


def test_no_credit_stops_a_batch_and_a_guardrail_does_not(make, server):
    server.default = http({"error": {"code": 403, "metadata": {"patterns": ["card"]}}}, 403)
    client = make(server.provider())
    assert [error.code for error in client.many(Ticket, list("abcdef"))] == ["moderated"] * 6
    server.default = http({"error": {"type": "insufficient_quota", "code": "other"}}, 429)
    with pytest.raises(DecisionError, match="429"):
        client.many(Ticket, list("abcdef"), 1)
    assert len(server.requests) == 7


def test_openais_account_headers_are_sent_and_do_not_change_the_key(make, server):
    env = {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": " proj-2\n"}
    make(server.provider(OpenAI, env=env)).try_evaluate(Ticket, TEXT)
    sent = server.requests[0].headers
    assert (sent["openai-organization"], sent["openai-project"]) == ("org-1", "proj-2")
    assert server.provider(OpenAI, env=env).identity == server.provider(OpenAI).identity
