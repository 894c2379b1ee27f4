import http.client
import socket
import sys

import httpx
import pytest
import typesafe_sdk as sdk

from minos_client import Client
from minos_core import QuestionSet, SystemOne, choice
from minos_local import Local
from tests.support.programs import Program, free_port
from tests.support.tickets import TEXT, Ticket

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD = {"Content-Encoding": "zstd"}


@pytest.fixture(scope="module")
def url(small_model):
    port = free_port()
    command = [sys.executable, "-m", "minos_cli", "serve", "--port", port, "--model", small_model]
    with Program(command, port):
        yield f"http://127.0.0.1:{port}"


@pytest.mark.parametrize("repeats", [1, 45], ids=["short", "long enough to compress"])
@pytest.mark.slow
def test_the_official_sdk_can_call_it(url, small_model, repeats):
    questions = {
        "topic": sdk.Choice(instructions="About?", criteria={"cooking": None, "travel": None}),
        "trip": sdk.Noul(instructions="Is this about a trip?"),
        "mood": sdk.Score(instructions="Mood?", criteria=["Sad", "Happy"]),
    }
    with sdk.TypeSafeClient(api_key="unused", base_url=url, timeout=120) as official:
        response = official.system_one("Book me a flight to Rome. " * repeats, questions)
        assert response.answers["topic"].choice == "travel"
        assert [model.name for model in official.models.list().models] == [small_model]


def test_it_answers_as_the_model_does_in_process(url, small_model):
    served = Client(SystemOne(base_url=url)).evaluate(Ticket, TEXT)
    assert served == Client(Local(small_model)).evaluate(Ticket, TEXT)


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/v1/systemone", {"content": b"{"}, 422),
        ("/v1/systemone", {"json": {"state": "x", "questions": {}}}, 422),
        ("/v1/systemone", {"json": {"state": "x", "questions": {"q": {"type": "box"}}}}, 400),
        ("/v1/systemone", {"headers": {"Host": "elsewhere.test"}}, 400),
        ("/v1/systemone", {"content": b"not zstd", "headers": ZSTD}, 400),
        ("/v1/systemone", {"content": zstd.compress(b" " * 40_000_000), "headers": ZSTD}, 413),
        ("/v1/systemone", {"content": b"{}", "headers": {"Content-Encoding": "br"}}, 415),
        ("/other", {}, 404),
    ],
)
def test_a_bad_request_gets_a_json_error(url, path, options, status):
    reply = httpx.post(url + path, timeout=120, **options)
    assert (reply.status_code, bool(reply.json()["detail"])) == (status, True)


@pytest.mark.parametrize(
    ("head", "status", "words"),
    [
        (b"Host: [\r\nContent-Length: 0", 400, "Host"),
        (b"Host: localhost\r\nContent-Length: " + b"9" * 5000, 400, "not valid HTTP"),
        (b"Host: localhost\r\nContent-Length: 99999999", 413, "bytes at most"),
        (b"Host: localhost\r\nContent-Type: multipart/form-data; boundary=x", 400, "multipart"),
    ],
    ids=["host", "endless length", "large", "multipart"],
)
def test_a_malformed_request_gets_a_clear_reply_with_an_id(url, head, status, words):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as sock:
        sock.sendall(b"POST /v1/systemone HTTP/1.1\r\n%b\r\n\r\n" % head)
        reply = http.client.HTTPResponse(sock)
        reply.begin()
        assert (reply.status, len(reply.headers["x-typesafe-request-id"])) == (status, 32)
        assert words in reply.read().decode()


@pytest.mark.slow
def test_an_abandoned_request_does_not_hold_the_model(url):
    client = Client(SystemOne(base_url=url), retries=None)
    minutes_of_work = QuestionSet(
        {f"q{q}": choice("About?", [f"topic {n}" for n in range(250)]) for q in range(8)}
    )
    assert client.try_evaluate(minutes_of_work, "word " * 450, deadline=4).kind == "Timeout"
    assert client.evaluate(Ticket, TEXT, deadline=40).response.request_id
