import gzip
from itertools import pairwise

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_client._transport.fast_parser import HttptoolsParser
from minos_core import DecisionError, HttpConnection, HttpResponse, ReplyReader, Send
from minos_core._http.parser import H11Parser
from minos_core.testing import FakeClock
from tests.support.driving import request_of
from tests.support.server import chunked, http
from tests.support.tickets import BODY, KEY, as_bytes

SEND = request_of()
VALID_BODY = as_bytes(BODY)
REPLIES = [
    http(),
    chunked(VALID_BODY),
    chunked(gzip.compress(VALID_BODY), 20, {"Content-Encoding": "gzip"}),
    b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + http(),
    http(headers={"Content-Length": None}),
    http(b"", 204, {"Content-Length": None}),
    http(b"slow down", 429, {"Retry-After": "3"}),
    http()[:-9],
    b"220 mail.test ESMTP\r\n\r\n",
]
parsers = pytest.mark.parametrize("parser", [H11Parser, HttptoolsParser])


def receive(connection, reads):
    connection.start(SEND)
    for data in [*filter(None, reads), b""]:
        if (outcome := connection.receive(data)) is not None:
            return outcome
    raise AssertionError("the close gave no outcome")


def plain(outcome):
    if isinstance(outcome, DecisionError):
        return outcome.kind
    return outcome.status, dict(outcome.headers), bytes(outcome.body)


def test_a_server_can_read_the_request():
    server = h11.Connection(h11.SERVER)
    server.receive_data(HttpConnection().start(SEND))
    head, body, end = (server.next_event() for _ in range(3))
    assert (head.method, head.target, body.data) == (b"POST", b"/v1/systemone", SEND.body)
    assert dict(head.headers)[b"host"] == b"api.typesafe.ai"
    assert isinstance(end, h11.EndOfMessage)


@parsers
@given(reply=st.sampled_from(REPLIES), cuts=st.lists(st.integers(0, 700), max_size=30))
def test_any_split_gives_the_same_outcome(parser, reply, cuts):
    reads = [reply[start:end] for start, end in pairwise([0, *sorted(cuts), len(reply)])]
    whole = receive(HttpConnection(), [reply])
    assert plain(receive(HttpConnection(parser()), reads)) == plain(whole)


@parsers
@given(
    reply=st.sampled_from([b"", *REPLIES]),
    at=st.integers(0, 120),
    noise=st.binary(max_size=20),
    dropped=st.integers(0, 5),
)
def test_any_bytes_give_an_outcome(parser, reply, at, noise, dropped):
    outcome = receive(HttpConnection(parser()), [reply[:at] + noise, reply[at + dropped :]])
    assert isinstance(outcome, HttpResponse | DecisionError)


@parsers
@pytest.mark.parametrize(
    ("reply", "is_reusable"),
    [
        (http(), True),
        (chunked(VALID_BODY), True),
        (http(headers={"Connection": "close"}), False),
        (http().replace(b"HTTP/1.1", b"HTTP/1.0"), False),
        (http() + http(), False),
        (http() + b"junk", False),
    ],
    ids=range(6),
)
def test_only_a_clean_connection_is_reused(parser, reply, is_reusable):
    connection = HttpConnection(parser())
    assert receive(connection, [reply]).body == VALID_BODY
    assert connection.is_reusable is is_reusable
    if is_reusable:
        assert receive(connection, [http(b"next")]).body == b"next"


@parsers
def test_endless_headers_are_cut_off(parser):
    connection = HttpConnection(parser())
    connection.start(SEND)
    assert connection.receive(b"HTTP/1.1 200 OK\r\n") is None
    outcomes = (connection.receive(b"X-Filler: " + b"x" * 1000 + b"\r\n") for _ in range(100))
    assert next(filter(None, outcomes)).kind == "Network"


def test_the_reader_enforces_the_attempts_timeout():
    clock, connection = FakeClock(), HttpConnection()
    connection.start(SEND, ReplyReader(SEND, clock))
    assert connection.receive(http()[:-20]) is None
    clock.advance(SEND.timeout)
    assert connection.receive(b" ").kind == "Timeout"


def test_a_header_that_http_cannot_carry_is_not_quoted():
    with pytest.raises(ValueError, match="cannot carry") as caught:
        HttpConnection().start(Send("POST", SEND.url, {"X-Key": f"{KEY}\n1"}, b"", 1))
    assert KEY not in str(caught.value)
    assert caught.value.__context__ is None
