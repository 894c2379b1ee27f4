import signal
from contextlib import ExitStack

import anyio
import pytest
import redis as redis_py
import redis.asyncio as async_redis
from redis import Redis

from minos_client import Client, RedisStore, RedisTokenBucket
from minos_core import Cache, standard_stages
from tests.support.clients import DRIVERS
from tests.support.programs import Program, free_port, need, python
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
        wait_for(lambda: not client.require(Cache)._store._pending)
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


@pytest.mark.stacks(DRIVERS)
def test_no_call_waits_for_a_slow_store_past_its_timeout(make, server):
    class Slow:
        async def get(self, key):
            await anyio.sleep(0.9)

        def set(self, key, value, ttl):
            pass

    client = make(server.provider(), cache=Cache(store=Slow(), store_timeout=1))
    calls = [client.start(Ticket, str(number), deadline=7) for number in range(300)]
    assert all(isinstance(call.result(), Ticket) for call in calls)


def test_a_url_may_name_a_node_of_a_cluster(tmp_path, server, events, monkeypatch):
    monkeypatch.setattr("minos_core._limiters.shared._RESERVE_TIMEOUT", 10)  # for a busy machine
    with ExitStack() as running:
        nodes = []
        for name, slots in (("a", (0, 0)), ("b", (1, 16383))):
            port, bus = free_port(), free_port()
            options = {"port": port, "bind": "127.0.0.1", "dir": tmp_path, "cluster-port": bus}
            options |= {"cluster-enabled": "yes", "cluster-config-file": name, "save": ""}
            flags = [part for flag, value in options.items() for part in (f"--{flag}", value)]
            running.enter_context(Program([need("redis-server"), *flags], port))
            nodes.append(running.enter_context(Redis("127.0.0.1", port)))
            nodes[-1].execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
        wait_for(lambda: all(node.cluster("info")["cluster_state"] == "ok" for node in nodes))
        url = f"redis://127.0.0.1:{nodes[0].get_connection_kwargs()['port']}"
        cache = {"store": url, "store_timeout": 10}
        settings = {"cache": cache, "limiter": {"kind": "token-bucket", "rate": 0.1, "redis": url}}
        for is_cached in (False, True):
            with Client.from_config(settings, provider=server.provider()) as client:
                assert client.evaluate(Ticket, "a").response.is_cached is is_cached
        assert (nodes[1].dbsize(), events(1007), events(1100)) == (2, [], [])


@pytest.mark.stacks(DRIVERS[:2])
@pytest.mark.parametrize("part", ["cache", "limiter"])
def test_a_frozen_store_takes_time_from_only_one_call_with_a_deadline(
    make, server, redis, events, part
):
    left = []

    def time_left(request, inner):
        left.append(request.deadline - inner.clock.now())
        return inner(request)

    cache = Cache(store=RedisStore(redis.url), store_pause=0.01)
    options = {"cache": cache, "limiter": RedisTokenBucket(redis.url, 1000)}
    client = make(server.provider(), stages=[*standard_stages(**{part: options[part]}), time_left])
    redis.process.send_signal(signal.SIGSTOP)
    for number in range(30):
        client.try_evaluate(Ticket, str(number), deadline=0.9)
    redis.process.send_signal(signal.SIGCONT)
    assert left[0] < 0.5
    assert min(left[1:]) > 0.5
    assert len(events(1007 if part == "cache" else 1100)) == 1
