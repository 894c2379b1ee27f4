"""What the release stored opens whole."""

import pytest

CACHED = """
import sys
from minos_client import Client
from minos_core import Escalate, Image, SystemOne, standard_stages
from triage import Ticket

cache = Client.from_config({"cache": {"store": sys.argv[1]}}).stages[2]
second = SystemOne(base_url=sys.argv[2])
for stages in (standard_stages(cache=cache), [cache, Escalate(second, 0.85)]):
    with Client(stages=stages) as client:
        for state in ("Zażółć", {"b": [1.5], "a": None}):
            ticket = client.evaluate(Ticket, state)
            print(ticket, ticket.response.sources, ticket.response.usage)
with Client(cache=cache) as client:
    print(client.evaluate(Ticket, "", images=[Image(b"\\x89PNG")], model="other"))
"""
REPLAYED = """
import sys
from minos_client import Client, testing
from triage import Ticket
print(Client(transport=getattr(testing, sys.argv[1])("tape.json")).evaluate(Ticket, "Help!"))
"""
LIMITED = """
import sys
from minos_client import Client, RedisTokenBucket
from triage import Ticket
client = Client(limiter=RedisTokenBucket(sys.argv[1], rate=0.01, burst=1))
print(type(client.try_evaluate(Ticket, "Help!", deadline=20)).__name__)
"""


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_cache(old, new, hosted, request, kind):
    store = "cache.db" if kind == "sqlite" else request.getfixturevalue("redis").url
    answers, paid = old("-c", CACHED, store, hosted.url), len(hosted.requests)
    assert paid > 0
    assert (new("-c", CACHED, store, hosted.url), len(hosted.requests)) == (answers, paid)


def test_a_runs_progress(old, new, hosted, released, tmp_path):
    examples, output = released / "examples", tmp_path / "out.csv"
    command = "-m", "minos_cli", "run", examples / "ticket.toml", examples / "tickets.csv"
    old(*command, "-o", output, "--column", "text")
    written, paid = output.read_bytes(), len(hosted.requests)
    output.unlink()
    assert "8 reused" in new(*command, "-o", output, "--column", "text")
    assert (output.read_bytes(), len(hosted.requests)) == (written, paid)


def test_a_recording(old, new, hosted):
    recorded = old("-c", REPLAYED, "RecordingTransport")
    assert (new("-c", REPLAYED, "ReplayTransport"), len(hosted.requests)) == (recorded, 1)


def test_a_redis_bucket(old, new, hosted, redis):
    assert old("-c", LIMITED, redis.url) == "Ticket\n"
    assert new("-c", LIMITED, redis.url) == "RateLimitedError\n"


def test_a_pickled_result(old, new, hosted):
    opening = "import pickle, minos_client, triage; "
    ask = "ticket = minos_client.Client().evaluate(triage.Ticket, 'Help!'); print(ticket); "
    shown = old("-c", opening + ask + "open('result', 'wb').write(pickle.dumps(ticket))")
    assert new("-c", opening + "print(pickle.load(open('result', 'rb')))") == shown
