import sys
import threading

import httpx
import pytest
import typesafe_sdk as sdk

from minos_cli._commands.serve import _Server
from minos_client import Client
from minos_core import SystemOne
from minos_local import Local
from tests.support.programs import Program, free_port
from tests.support.server import wait_for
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
        ("/v1/systemone", {"content": zstd.compress(b" " * 2_000_000), "headers": ZSTD}, 413),
        ("/v1/systemone", {"content": b"{}", "headers": {"Content-Encoding": "br"}}, 415),
        ("/other", {}, 404),
    ],
)
def test_a_bad_request_gets_a_json_error(url, path, options, status):
    reply = httpx.post(url + path, timeout=120, **options)
    assert (reply.status_code, bool(reply.json()["detail"]["message"])) == (status, True)


def test_the_model_is_spared_a_request_whose_caller_has_left(small_model, capsys):
    with _Server(0, Local(small_model)) as server, server.turn:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        provider = SystemOne(base_url=f"http://127.0.0.1:{server.server_port}")
        hurried = Client(provider, timeout=1, retries=None)
        assert hurried.try_evaluate(Ticket, TEXT).kind == "Timeout"
        server.shutdown()
    said = []
    wait_for(lambda: said.append(capsys.readouterr().err) or "POST" in "".join(said))
    assert " 408 " in "".join(said)
