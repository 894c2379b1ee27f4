import json

import pytest

from minos_client import Client
from minos_client.testing import RecordingTransport, ReplayTransport
from minos_core import QuestionSet, TypeSafe, noul
from minos_core.testing import FakeClock
from tests.support.clients import DRIVERS
from tests.support.server import http
from tests.support.tickets import KEY, TEXT, Ticket

# Users' test suites hold files like this. A later format must go on reading it.
FORMAT_1 = """{"version": 1, "exchanges": [{
  "request": {"method": "POST", "path": "/v1/systemone", "json": {
    "model": "jev-latest", "state": "Hi", "questions": {"q": {"type": "noul", "instructions": "?"}}
  }},
  "response": {"status": 200, "headers": {"x-request-id": "r-1"}, "json": {
    "answers": {"q": {"type": "noul", "noul": 0.25}}
  }}
}]}"""


@pytest.mark.stacks(DRIVERS)
def test_a_recording_replays_without_the_server_or_the_key(make, server, tmp_path):
    path = tmp_path / "new folder" / "triage.json"
    server.script(http(f"no capacity for {KEY}".encode(), 503, {"Set-Cookie": "session=1"}))
    recorder = make(server.provider(), transport=RecordingTransport(path), clock=FakeClock())
    recorded = recorder.evaluate(Ticket, TEXT)
    text = path.read_text()
    assert KEY not in text
    assert "session" not in text
    assert TEXT in text
    assert json.loads(text)["version"] == 1

    clock = FakeClock()
    player = make(server.provider(api_key="other"), transport=ReplayTransport(path), clock=clock)
    assert player.evaluate(Ticket, TEXT) == recorded
    assert (len(clock.sleeps), len(server.requests)) == (1, 2)
    with pytest.raises(LookupError, match="record it again"):
        player.try_evaluate(Ticket, "never seen")


def test_recording_again_replaces_only_the_same_request(server, tmp_path):
    path = tmp_path / "triage.json"
    for states in ("ab", "b"):
        client = Client(server.provider(), transport=RecordingTransport(path))
        for state in states:
            client.evaluate(Ticket, state)
    exchanges = json.loads(path.read_text())["exchanges"]
    assert [each["request"]["json"]["state"] for each in exchanges] == ["a", "b"]


def test_format_1_is_read_and_a_newer_one_is_rejected(tmp_path):
    path = tmp_path / "triage.json"
    path.write_text(FORMAT_1)
    client = Client(TypeSafe(api_key=KEY), transport=ReplayTransport(path))
    response = client.evaluate(QuestionSet({"q": noul("?")}), "Hi")
    assert (response["q"].probability, response.request_id) == (0.25, "r-1")
    path.write_text(FORMAT_1.replace('"version": 1', '"version": 2'))
    for transport in (ReplayTransport, RecordingTransport):
        with pytest.raises(ValueError, match="format 1"):
            transport(path)
