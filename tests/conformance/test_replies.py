"""Replies that are odd, wrong or hostile."""

import gzip
import tracemalloc
import zlib

import pytest

from minos_core import Limits
from minos_core.testing import FakeClock
from tests.support.server import Server, chunked, http, then_close
from tests.support.tickets import ANSWERS, BODY, TEXT, Team, Ticket, as_bytes, body_with

HTML = {"Content-Type": "text/html"}
GZIP = {"Content-Encoding": "gzip"}
SOUND = as_bytes(BODY)
ACCEPTED = {
    "total 0.96": http(body_with("team", probabilities={"billing": 0.86, "sales": 0.1})),
    "total 1.18": http(body_with("team", probabilities={"billing": 0.86, "sales": 0.32})),
    "pick under the top": http(body_with("team", probabilities={"billing": 0.49, "sales": 0.5})),
    "unknown fields": http({**body_with("team", extra=[1]), "meta": {"a": None}}),
    "unasked answers": http({"answers": {**ANSWERS, "other": {"type": "noul", "noul": 9}}}),
    "no usage or model": http({"answers": ANSWERS}),
    "BOM": http(b"\xef\xbb\xbf" + SOUND),
    "chunked": chunked(SOUND),
    "gzip": http(gzip.compress(SOUND), headers=GZIP),
    "chunked gzip": chunked(gzip.compress(SOUND), 7, GZIP),
    "deflate": http(zlib.compress(SOUND), headers={"Content-Encoding": "deflate"}),
    "100 Continue first": b"HTTP/1.1 100 Continue\r\n\r\n" + http(),
    "ends at the close": then_close(http(headers={"Content-Length": None, "Connection": "close"})),
}
# The reply, then the kind, the number of attempts and a part of the message.
REJECTED = {
    "missing": (http({"answers": {"team": ANSWERS["team"]}}), "InvalidResponse", 1, "'mood'"),
    "wrong kind": (http(body_with("team", type="noul")), "InvalidResponse", 1, "'team'"),
    "never offered": (http(body_with("team", choice="legal")), "InvalidResponse", 1, "'team'"),
    "probability 7": (http(body_with("is_urgent", noul=7)), "InvalidResponse", 1, "'is_urgent'"),
    "score 99": (http(body_with("mood", score=99)), "InvalidResponse", 1, "'mood'"),
    "refusal": (http(body_with("mood", type="refusal")), "Refused", 1, "'mood'"),
    "one unavailable": (http(body_with("mood", error="unavailable")), "Overloaded", 3, "'mood'"),
    "504 inside a 200": (http({"error": {"code": 504}}), "Server", 3, "HTTP 504"),
    "HTML": (http(b"<html>Sign in</html>", headers=HTML), "InvalidResponse", 1, "text/html"),
    "empty": (http(b""), "InvalidResponse", 1, "application/json"),
    "cut JSON": (http(SOUND[:-30]), "InvalidResponse", 1, "application/json"),
    "nested": (http(b"[" * 100_000 + b"]" * 100_000), "InvalidResponse", 1, "application/json"),
    "nested inside": (http(b'{"x":' + b"[" * 100_000), "InvalidResponse", 1, "application/json"),
    "bad gzip": (http(SOUND, headers=GZIP), "InvalidResponse", 1, "compression"),
    "long 502": (http(b"<html>" + b"x" * 95_000, 502, HTML), "Server", 3, "HTML"),
    "firewall": (http(b"<html>Denied</html>", 403, HTML), "Http", 1, "blocked before the API"),
    "too many tokens": (
        http({"detail": {"error_type": "max_tokens_exceeded"}}, 400),
        "Validation",
        1,
        "too large",
    ),
    "413": (http(b"", 413), "Validation", 1, "too large"),
    "no quota": (http({"error": {"code": "insufficient_quota"}}, 429), "RateLimited", 1, "429"),
    "402": (http({"detail": "Out of credit"}, 402), "Http", 1, "Out of credit"),
    "408": (http(b"", 408), "Http", 3, "408"),
}


def test_harmless_oddities_are_accepted(make, server, subtests):
    client = make(server.provider(), retries=None)
    for name, step in ACCEPTED.items():
        with subtests.test(name):
            server.script(step)
            assert client.evaluate(Ticket, TEXT).team.value is Team.BILLING


def test_each_fault_has_its_kind_attempts_and_message(make, server, subtests):
    client = make(server.provider(), clock=FakeClock())
    for name, (step, kind, attempts, words) in REJECTED.items():
        with subtests.test(name):
            server.default, server.requests = step, []
            error = client.try_evaluate(Ticket, TEXT)
            assert (error.kind, len(server.requests)) == (kind, attempts)
            assert words in str(error)
            assert len(error.message) <= 400


def test_a_redirect_is_not_followed(make, server):
    with Server() as elsewhere:
        server.script(http(b"", 307, {"Location": f"{elsewhere.url}/moved"}))
        error = make(server.provider()).try_evaluate(Ticket, TEXT)
        assert (error.kind, error.status, elsewhere.connections) == ("Http", 307, 0)
        assert f"{elsewhere.url}/moved" in error.message


@pytest.fixture(scope="module")
def bomb():
    return gzip.compress(bytes(100_000_000), 1)


def endless(status=200, **headers):
    def step(request):
        request.sock.sendall(http(b"", status, {"Content-Length": 10**10, **headers}))
        while True:
            request.sock.sendall(b" " * 65536)

    return step


@pytest.mark.parametrize("form", ["plain", "compressed", "redirect", "compressed redirect"])
def test_a_body_past_the_limit_is_rejected_in_bounded_memory(make, server, bomb, form):
    client = make(server.provider(), limits=Limits(max_response_bytes=1_000_000), timeout=20)
    client.evaluate(Ticket, TEXT)
    status, headers = (307, {"Location": "/moved"}) if "redirect" in form else (200, {})
    is_compressed = "compressed" in form
    server.script(
        http(bomb, status, GZIP | headers) if is_compressed else endless(status, **headers)
    )
    tracemalloc.start()
    try:
        error = client.try_evaluate(Ticket, TEXT)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (error.kind, len(server.requests)) == ("InvalidResponse", 2)
    assert "max_response_bytes" in error.message
    assert peak < 8_000_000
    assert client.evaluate(Ticket, TEXT).is_urgent


def test_retry_after_is_read_from_the_wire(make, server):
    clock = FakeClock()
    client = make(server.provider(), clock=clock, random=lambda: 0)
    for header in ({"Retry-After": ""}, {"Retry-After": "1.5"}, {"retry-after-ms": "250"}):
        server.script(http({}, 429, header))
        client.evaluate(Ticket, TEXT)
    assert clock.sleeps == [0.5, 1.5, 0.25]
