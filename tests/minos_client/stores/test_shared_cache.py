import signal
import time

import pytest
import redis as redis_py
import redis.asyncio as async_redis

from minos_client import RedisStore
from minos_core import Cache
from tests.support.clients import DRIVERS
from tests.support.programs import python
from tests.support.server import wait_for
from tests.support.tickets import KEY, TEXT, Ticket

ASK = """
import sys
from minos_client import Client
from tests.support.tickets import KEY, Ticket
settings = {"api_key": KEY, "base_url": sys.argv[1], "cache": {"store": sys.argv[2]}}
settings["cache"]["store_timeout"] = 30
print(Client.from_config(settings).evaluate(Ticket, {"tags": {"a", "b", "c"}}).response.is_cached)
"""


@pytest.mark.parametrize("kind", ["redis", "sqlite"])
def test_a_second_process_gets_a_hit(server, tmp_path, request, kind):
    store = request.getfixturevalue("redis").url if kind == "redis" else tmp_path / "cache.db"
    runs = [python("-c", ASK, server.url, store, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert ([run.stdout.strip() for run in runs], len(server.requests)) == (["False", "True"], 1)


@pytest.mark.stacks(DRIVERS[:2])
@pytest.mark.parametrize("library", [redis_py, async_redis], ids=["blocking", "async"])
def test_the_apps_own_redis_client(make, server, redis, library):
    store = RedisStore(library.Redis.from_url(redis.url, decode_responses=True))
    client = make(server.provider(), cache=Cache(60, max_entries=0, prefix="app:", store=store))
    client.evaluate(Ticket, TEXT)
    with redis_py.Redis.from_url(redis.url) as viewer:
        wait_for(viewer.keys)
        [key] = viewer.keys("app:*")
        assert 30 < viewer.ttl(key) <= 60
        assert not any(text.encode() in key + viewer.get(key) for text in (TEXT, KEY))
    assert client.evaluate(Ticket, TEXT).response.is_cached


@pytest.mark.stacks(DRIVERS)
@pytest.mark.parametrize("outage", ["frozen", "restarted"])
def test_calls_outlive_an_outage_and_caching_resumes(make, server, redis, events, outage):
    reads = []

    class Counted(RedisStore):
        def get(self, key):
            reads.append(key)
            return super().get(key)

    client = make(server.provider(), cache=Cache(max_entries=0, store=Counted(redis.url)))

    def is_caching(state):
        client.evaluate(Ticket, state)
        time.sleep(0.05)
        return client.evaluate(Ticket, state).response.is_cached

    wait_for(lambda: is_caching("before"))
    redis.process.send_signal(signal.SIGSTOP) if outage == "frozen" else redis.stop()
    reads.clear()
    assert all(client.evaluate(Ticket, str(number)).is_urgent for number in range(100))
    assert 1 <= len(reads) <= 4  # each one is a wait of half a second at most
    assert len(events(1007)) == 1
    redis.process.send_signal(signal.SIGCONT) if outage == "frozen" else redis.start()
    wait_for(lambda: is_caching("after"))
    assert len(events(1008)) <= 1
