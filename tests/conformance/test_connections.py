"""Slow servers, broken connections, crowds, cancellation and closing."""

import os
import socket
import threading
import time
from concurrent.futures import CancelledError

import anyio
import pytest

from minos_core import DisposedError, Limits, Retries, TypeSafe
from minos_core.testing import FakeClock
from tests.support.programs import free_port, python
from tests.support.server import (
    chunked,
    echo,
    hang,
    http,
    once_set,
    then_close,
    trickle,
    wait_for,
)
from tests.support.tickets import BODY, KEY, TEXT, Ticket, as_bytes

ONE = Limits(max_connections=1)


def time_out(client, **options):
    started = time.monotonic()
    assert client.try_evaluate(Ticket, TEXT, **options).kind == "Timeout"
    assert 0.25 <= time.monotonic() - started < 5


def test_silence_ends_at_the_timeout(make, server):
    server.script(hang)
    time_out(make(server.provider(), timeout=0.3, retries=None))


def test_a_deadline_shortens_the_timeout_and_stops_retries(make, server):
    server.default = hang
    time_out(make(server.provider()), deadline=0.3)
    assert len(server.requests) <= 1


def test_a_trickled_body_ends_at_the_timeout(make, server):
    server.script(trickle(http(), http().index(b"{")))
    time_out(make(server.provider(), timeout=0.3, retries=None))


def test_trickled_headers_end_at_the_timeout(make, server, stack):
    # A blocking library cannot be stopped until the headers are in, so there they are short.
    is_stoppable = stack.loop or stack.target == "minos_client:Client"
    padded = http(headers={"X-Padding": "x" * 400})
    server.script(trickle(padded, 1 if is_stoppable else padded.index(b"\r\n\r\n") - 10))
    time_out(make(server.provider(), timeout=0.3, retries=None))


def test_a_server_that_never_reads_ends_at_the_timeout(make):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        provider = TypeSafe(api_key=KEY, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        client = make(provider, timeout=0.3, retries=None)
        assert client.try_evaluate(Ticket, "x" * 20_000_000).kind == "Timeout"


def test_a_broken_reply_is_a_network_error_and_is_retried(make, server, subtests):
    client = make(server.provider(), clock=FakeClock())
    for name, step in {
        "closed at once": then_close(b""),
        "closed in the headers": then_close(http()[:30]),
        "closed in the body": then_close(http()[:-20]),
        "closed after whole JSON": then_close(http(headers={"Content-Length": 9999})),
        "closed before the last chunk": then_close(chunked(as_bytes(BODY))[:-5]),
        "reset in the body": then_close(http()[:-20], reset=True),
        "not HTTP": then_close(f"SSH-2.0 {KEY}\r\n\r\n".encode()),
    }.items():
        with subtests.test(name):
            server.default, server.requests = step, []
            error = client.try_evaluate(Ticket, TEXT)
            assert (error.kind, len(server.requests)) == ("Network", 3)
            assert KEY not in repr([error, error.__cause__, error.__context__])


def test_nobody_listening_is_a_network_error(make):
    provider = TypeSafe(api_key=KEY, base_url=f"http://127.0.0.1:{free_port()}")
    error = make(provider, retries=None).try_evaluate(Ticket, TEXT)
    assert (error.kind, error.status) == ("Network", None)


def test_an_idle_connection_that_was_closed_costs_no_retry(make, server):
    client = make(server.provider(), retries=None)
    for _ in range(3):
        assert client.evaluate(Ticket, TEXT).is_urgent
        server.hang_up()
        if make.stack.loop:
            make.run(anyio.wait_all_tasks_blocked)
    assert len(server.requests) == 3


def test_a_late_reply_never_reaches_the_next_call(make, server):
    release = threading.Event()
    server.default = echo
    server.script(once_set(release, echo))
    client = make(server.provider(), retries=None, limits=ONE)
    assert client.try_evaluate(Ticket, "first", deadline=0.3).kind == "Timeout"
    release.set()
    assert client.evaluate(Ticket, "second").response.id == "second"


@pytest.mark.slow
def test_a_thousand_calls_at_once(make, server):
    in_flight, crowds, crowded = set(), [], threading.Event()

    def slow(request):
        in_flight.add(request.connection)
        crowds.append(len(in_flight))
        crowded.set() if len(in_flight) == 20 else crowded.wait(20)
        in_flight.remove(request.connection)
        return echo(request)

    server.default = slow
    client = make(server.provider(), retries=None, limits=Limits(max_connections=20))
    calls = [client.start(Ticket, f"call {n}") for n in range(1000)]
    assert [call.result().response.id for call in calls] == [f"call {n}" for n in range(1000)]
    assert max(crowds) == 20


def test_waiting_for_a_connection_is_first_come_first_served(make, server):
    release = threading.Event()
    server.script(once_set(release, http()))
    client = make(server.provider(), limits=ONE)
    calls = [client.start(Ticket, "0")]
    wait_for(lambda: server.requests)
    [limit] = client.client._driver._connection_limits.values()
    for number in range(1, 20):
        calls.append(client.start(Ticket, str(number)))
        wait_for(lambda: len(limit._queue) == len(calls) - 1)
    release.set()
    assert all(call.result().is_urgent for call in calls)
    assert [request.json["state"] for request in server.requests] == [str(n) for n in range(20)]


def cancel(call):
    assert call.cancel()
    with pytest.raises(CancelledError):
        call.result()


@pytest.mark.async_only
def test_cancelling_while_queued_or_reading_leaks_nothing(make, server):
    release = threading.Event()
    server.default = echo
    server.script(once_set(release, echo))
    client = make(server.provider(), retries=None, limits=ONE, timeout=20)
    reading = client.start(Ticket, "reading")
    wait_for(lambda: server.requests)
    queued = client.start(Ticket, "queued")
    [limit] = client.client._driver._connection_limits.values()
    wait_for(lambda: limit._queue)
    cancel(queued)
    wait_for(lambda: not limit._queue)
    cancel(reading)
    wait_for(lambda: not limit._holders)
    release.set()
    assert client.evaluate(Ticket, "next").response.id == "next"
    assert [request.json["state"] for request in server.requests] == ["reading", "next"]


@pytest.mark.async_only
def test_cancelling_at_any_moment_leaks_nothing(make, tls_server):
    """The sweep lands in the lookup, the connect, the handshake, the write and the read."""
    tls_server.default = echo
    client = make(tls_server.provider(), retries=None, limits=ONE, timeout=20)

    async def sweep():
        cancelled = 0
        for step in range(30):
            with anyio.move_on_after(step * 0.0005) as scope:
                await client.client.evaluate(Ticket, "x" * 1_000_000)
            cancelled += scope.cancelled_caught
            if step % 3 == 0:
                assert (await client.client.evaluate(Ticket, str(step))).response.id == str(step)
        return cancelled

    assert make.run(sweep) > 0


def test_closing_during_a_backoff_ends_the_call(make, server, events):
    server.default = http({}, 503)
    client = make(server.provider(), retries=Retries(initial_backoff=30))
    call = client.start(Ticket, TEXT)
    wait_for(lambda: events(1003))
    client.close()
    assert isinstance(call.result(10), DisposedError)
    assert len(server.requests) == 1


def test_closing_closes_the_connections(make, server, stack):
    client = make(server.provider())
    client.evaluate(Ticket, TEXT)
    assert server.open
    client.close()
    if stack.parser:  # lent, so it is the lender's to close
        client.client._driver._transport.close()
    wait_for(lambda: not server.open)


@pytest.mark.async_only
def test_one_client_serves_several_event_loops_in_turn(make, server, stack):
    client = stack.build(server.provider(), retries=None)
    for _ in range(3):
        assert anyio.run(client.evaluate, Ticket, TEXT, **stack.backend).is_urgent
    anyio.run(client.aclose, **stack.backend)


FORKING = """
import os, sys, anyio
from minos_core import TypeSafe
from tests.support.clients import Stack
from tests.support.tickets import Ticket

stack = {stack!r}
client = stack.build(TypeSafe(api_key="key", base_url=sys.argv[1]), retries=None, timeout=20)

def ask(*states):
    async def on_a_loop():
        return [await client.evaluate(Ticket, state) for state in states]
    if stack.loop:
        tickets = anyio.run(on_a_loop, **stack.backend)
    else:
        tickets = [client.evaluate(Ticket, state) for state in states]
    return [ticket.response.id for ticket in tickets] == list(states)

assert ask("warm")
for child in range(4):
    if os.fork() == 0:
        os._exit(0 if ask(*(f"{{child}} {{n}}" for n in range(25))) else 1)
assert [os.wait()[1] for _ in range(4)] == [0] * 4
assert ask("parent")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_each_forked_child_makes_its_own_connections(server, stack):
    server.default = echo
    python("-c", FORKING.format(stack=stack), server.url)
    owners = {}
    for request in server.requests:
        owner = request.json["state"].split()[0].replace("warm", "parent")
        assert owners.setdefault(request.connection, owner) == owner
    assert len(server.requests) == 102


def test_a_request_that_was_read_is_not_sent_again_in_silence(make, server):
    server.script(http(), then_close(b"", reset=True))
    client = make(server.provider(), retries=None)
    client.evaluate(Ticket, TEXT)
    assert (client.try_evaluate(Ticket, TEXT).kind, len(server.requests)) == ("Network", 2)
