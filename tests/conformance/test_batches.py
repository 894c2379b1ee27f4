"""`evaluate_many` on every client."""

import threading
import time
from itertools import count

import anyio
import pytest
from opentelemetry import trace

from minos_core import DecisionError, Limits, Retries
from tests.support.clients import DRIVERS
from tests.support.server import echo, hang, http, wait_for
from tests.support.tickets import Ticket


def test_outcomes_keep_the_input_order_and_a_bad_row_stops_nothing(make, server):
    def uneven(request):
        number = int(request.json["state"])
        time.sleep(number % 3 * 0.01)
        return http({}, 422) if number == 7 else echo(request)

    server.default = uneven
    states = [None if number == 3 else str(number) for number in range(60)]
    outcomes = make(server.provider()).many(Ticket, iter(states), concurrency=8)
    found = [o.kind if isinstance(o, DecisionError) else o.response.id for o in outcomes]
    assert found == ["Validation" if n in (3, 7) else str(n) for n in range(60)]


def test_exactly_the_concurrency_is_in_flight(make, server):
    together, in_flight, crowds = threading.Barrier(4, timeout=20), set(), []

    def in_fours(request):
        in_flight.add(request.connection)
        together.wait()
        crowds.append(len(in_flight))
        together.wait()
        in_flight.remove(request.connection)
        return http()

    server.default = in_fours
    assert all(t.is_urgent for t in make(server.provider()).many(Ticket, list("x" * 20), 4))
    assert max(crowds) == 4


def test_a_slow_row_does_not_make_it_read_ahead_without_end(make, server):
    numbers = count()

    def the_first_is_last(request):
        wait_for(lambda: request.json["state"] != "0" or len(server.requests) >= 16)
        return echo(request)

    server.default = the_first_is_last
    assert len(make(server.provider()).many(Ticket, map(str, numbers), 4, take=1)) == 1
    assert next(numbers) <= 20


@pytest.mark.parametrize(
    "failure",
    [
        http({}, 401),
        http({}, 402),
        http({"error": {"code": "insufficient_quota"}}, 429),
        http({"detail": {"error_type": "api_usage_error", "message": "Unknown model: x"}}, 400),
    ],
    ids=["wrong key", "no credit", "no quota", "unknown model"],
)
def test_an_error_for_every_row_stops_the_run(make, server, failure):
    server.default = failure
    with pytest.raises(DecisionError):
        make(server.provider()).many(Ticket, map(str, count()), 4)
    assert len(server.requests) <= 4


def test_leaving_early_cancels_what_is_in_flight(make, server, stack, otel):
    def only_the_first(request):
        if request.json["state"] != "0":
            hang(request)
        wait_for(lambda: len(server.requests) == 4)
        return http()

    server.default = only_the_first
    client = make(server.provider())
    assert len(client.many(Ticket, list("0123"), 4, take=1)) == 1
    wait_for(lambda: len(otel.spans()) == 4)
    assert sum("error.type" in span.attributes for span in otel.spans()) == 3
    assert make.run(trace.get_current_span) is trace.INVALID_SPAN
    if stack.loop or stack.target == "minos_client:Client":  # a blocked library keeps its socket
        wait_for(lambda: len(server.open) == 1)
    assert len(server.requests) == 4


def test_rows_are_children_of_the_callers_span(make, server, stack, otel):
    client = make(server.provider()).client

    def blocking():
        with otel.tracer.start_as_current_span("job") as job:
            return job, [trace.get_current_span() for _ in client.evaluate_many(Ticket, ["a", "b"])]

    async def on_a_loop():
        with otel.tracer.start_as_current_span("job") as job:
            batch = client.evaluate_many(Ticket, ["a", "b"])
            return job, [trace.get_current_span() async for _ in batch]

    job, current = make.run(on_a_loop if stack.loop else blocking)
    assert current == [job, job]
    assert [span.parent for span in otel.spans()] == [job.context] * 2


def test_the_inputs_own_error_comes_after_its_rows(make, server):
    def states():
        yield from "ab"
        raise OSError("the cursor broke")

    with pytest.raises(OSError, match="the cursor broke"):
        make(server.provider()).many(Ticket, states())
    assert len(server.requests) == 2


@pytest.mark.async_only
def test_an_async_iterable(make, server):
    async def states():
        for state in "abc":
            yield state

    server.default = echo
    assert [t.response.id for t in make(server.provider()).many(Ticket, states())] == list("abc")


def test_one_string_is_not_a_batch(make, server):
    with pytest.raises(TypeError, match="not one str"):
        make(server.provider()).many(Ticket, "one ticket")


@pytest.mark.async_only
def test_an_answer_does_not_wait_for_the_input_and_leaving_stops_the_reading(make, server):
    stopped = threading.Event()

    async def states():
        try:
            yield "a"
            await anyio.sleep_forever()
        finally:
            stopped.set()

    server.default = echo
    assert make(server.provider()).many(Ticket, states(), take=1)[0].response.id == "a"
    wait_for(stopped.is_set)


@pytest.mark.async_only
def test_an_async_input_is_read_lazily_and_its_error_comes_last(make, server):
    async def states():
        for number in range(40):
            assert number <= len(server.requests) + 2
            yield str(number)
        raise ZeroDivisionError

    server.default = echo
    with pytest.raises(ZeroDivisionError):
        make(server.provider()).many(Ticket, states(), concurrency=2)
    assert len(server.requests) == 40


def test_an_input_may_reuse_one_object(make, server):
    def states(row):
        for number in range(5):
            row[0] = number
            yield row

    server.default = echo
    tickets = make(server.provider()).many(Ticket, states([None]))
    assert [ticket.response.id for ticket in tickets] == [f"[{n}]" for n in range(5)]


def test_a_moderated_row_stops_nothing(make, server):
    server.script(http({"error": {"code": 403, "metadata": {"reasons": ["violence"]}}}, 403))
    flagged, other = make(server.provider()).many(Ticket, ["a", "b"], concurrency=1)
    assert (flagged.code, type(other)) == ("moderated", Ticket)


def test_rows_do_not_use_up_their_timeouts_waiting_for_a_connection(make, server):
    waiting = []

    def counts(request, inner):
        waiting.append(len(waiting) - len(server.requests))
        return inner(request)

    client = make(server.provider(), limits=Limits(max_connections=2), stages=[counts])
    assert len(client.many(Ticket, list("abcdefghij"), concurrency=10)) == 10
    assert max(waiting) <= 2


@pytest.mark.stacks(DRIVERS)
def test_throttling_and_an_outage_lose_no_row(make, server, events):
    failures = [http({}, 502)] * 6 + [http({}, 429, {"Retry-After": "0.7"})] + [http({}, 429)] * 2
    server.script(echo, *failures)
    server.default = echo
    client = make(server.provider(), retries=Retries(1, initial_backoff=0.2))
    states = [str(number) for number in range(12)]
    assert [ticket.response.id for ticket in client.many(Ticket, states, 3)] == states
    assert len(server.requests) == 21
    assert events(1103)


def test_read_ahead_can_be_set(make, server):
    numbers = count()
    assert len(make(server.provider()).many(Ticket, map(str, numbers), take=1, read_ahead=5)) == 1
    assert next(numbers) <= 5


@pytest.mark.parametrize(
    "wrong", [{"concurrency": 0}, {"patience": 0}, {"read_ahead": 1.5}], ids=str
)
def test_a_wrong_setting_is_named(make, server, wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        make(server.provider()).many(Ticket, ["a"], **wrong)
