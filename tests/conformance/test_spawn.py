"""`Spawn`, `gather` and `client.run` on every client."""

import contextvars
import socket
import threading
import time
from concurrent.futures import CancelledError
from functools import partial

import pytest

from minos_client._drivers.background import MAX_DETACHED
from minos_core import (
    ConcurrencyLimit,
    DisposedError,
    Invoke,
    Limits,
    Pipeline,
    Retries,
    Signal,
    Sleep,
    Spawn,
    Task,
    TypeSafe,
    Wait,
    gather,
    standard_stages,
)
from tests.support.clients import DRIVERS
from tests.support.server import echo, hang, http, once_set, trickle, wait_for
from tests.support.tickets import KEY, TEXT, Ticket

on_drivers = pytest.mark.stacks(DRIVERS)


def until(condition):
    give_up_at = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up_at
        yield Wait(Signal(), 0.005)


def forever():
    yield Wait(Signal())


def giving(value):
    yield Sleep(0)
    return value


def test_gather_asks_at_once_and_keeps_the_order(make, server):
    together = threading.Barrier(5, timeout=20)

    def step(request):
        together.wait()
        return http({}, 422) if request.json["state"] == "2" else echo(request)

    server.default = step
    pipeline = Pipeline(server.provider())
    found = make(server.provider()).run(gather(pipeline.evaluate(Ticket, s) for s in "01234"))
    assert [getattr(each, "kind", None) or each.response.id for each in found] == [
        *"01",
        "Validation",
        *"34",
    ]


PHASES = ["unstarted", "limiter", "queued", "sending", "waiting", "reading", "backoff", "invoking"]


@pytest.mark.parametrize("how", ["returns", "raises", "cancels"])
@pytest.mark.parametrize("phase", PHASES)
def test_a_child_that_is_left_in_any_phase_gives_everything_back(make, server, stack, phase, how):
    limiter, release, tasks = ConcurrencyLimit(2), threading.Event(), []
    client = make(server.provider(), limits=Limits(max_connections=1), timeout=20, retries=None)
    server.default = echo
    server.script(
        {
            "reading": trickle(http(), http().index(b"{")),
            "backoff": http({}, 503),
        }.get(phase, hang if phase in ("waiting", "queued") else echo)
    )
    deaf = make.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"http://127.0.0.1:{deaf.getsockname()[1]}" if phase == "sending" else server.url
    pipeline = Pipeline(
        TypeSafe(api_key=KEY, base_url=url), limiter=limiter, retries=Retries(initial_backoff=30)
    )

    def invoking():
        yield Invoke(release.wait, (30,))

    def parent():
        if phase == "limiter":
            assert limiter.try_acquire() and limiter.try_acquire()
        for _ in range(2 if phase == "queued" else 1):
            asking = pipeline.evaluate(Ticket, "x" * (8_000_000 if phase == "sending" else 1))
            tasks.append((yield Spawn(invoking() if phase == "invoking" else asking)))
            if phase in ("queued", "waiting", "reading", "backoff"):
                yield from until(lambda: server.requests)
        if phase != "unstarted":
            yield Sleep(0.05)
        if how == "raises":
            raise KeyError("the parent's")
        if how == "cancels":
            tasks[-1].cancel()
            yield Wait(tasks[-1].done)
        return "over"

    if how == "raises":
        with pytest.raises(KeyError, match="the parent's"):
            client.run(parent())
    else:
        assert client.run(parent()) == "over"
    release.set()
    assert all(task.done.is_set for task in tasks)
    if phase != "unstarted":  # a thread may be quick enough to finish
        assert {type(task.result()) for task in tasks} == {DisposedError}
    if phase == "limiter":
        limiter.release(), limiter.release()
    assert [limiter.try_acquire() for _ in range(3)] == [True, True, False]
    assert client.evaluate(Ticket, "next").response.id == "next"


@on_drivers
def test_the_newest_child_is_cancelled_first(make, server):
    cancelled = []

    def parent():
        for number in range(3):
            task = yield Spawn(forever())
            task.cancelled.subscribe(partial(cancelled.append, number))

    make(server.provider()).run(parent())
    assert cancelled == [2, 1, 0]


def test_gather_cancels_the_newest_first():
    flow, cancelled = gather([forever(), forever()]), []
    next(flow)
    for number in range(2):
        task = Task()
        task.cancelled.subscribe(partial(cancelled.append, number))
        flow.send(task)
    flow.close()
    assert cancelled == [1, 0]


@pytest.mark.async_only
def test_cancelling_the_caller_ends_its_children_and_theirs(make, server):
    limiter, tasks = ConcurrencyLimit(4), []

    def in_two(request, inner):
        tasks.append((yield Spawn(forever())))
        return (yield from gather([inner(request), inner(request)]))[0]

    server.default = hang
    client = make(server.provider(), stages=[in_two, in_two, *standard_stages(limiter=limiter)])
    call = client.start(Ticket, TEXT)
    wait_for(lambda: len(server.requests) == 4)
    call.cancel()
    with pytest.raises(CancelledError):
        call.result()
    wait_for(lambda: all(task.done.is_set for task in tasks) and not server.open)
    wait_for(lambda: not limiter._holders)
    assert len(tasks) == 3


@on_drivers
def test_an_exception_in_one_flow_cancels_the_others(make, server):
    ended = []

    def waiting():
        try:
            yield from forever()
        finally:
            ended.append(True)

    def failing():
        yield Sleep(0.05)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        make(server.provider()).run(gather([waiting(), failing()]))
    assert ended == [True]


@on_drivers
def test_a_child_inherits_the_variables_the_span_and_the_deadline(make, server, otel):
    variable = contextvars.ContextVar("variable")

    def reading():
        yield Sleep(0)
        otel.tracer.start_span("child").end()
        return variable.get()

    def spawning(request, inner):
        variable.set("the parent's")
        seen, slept = yield from gather([reading(), (lambda: (yield Sleep(60)))()])
        assert (seen, slept.kind) == ("the parent's", "Timeout")
        return slept

    client = make(server.provider(), stages=standard_stages(routing=[spawning]))
    assert client.try_evaluate(Ticket, TEXT, deadline=0.3).kind == "Timeout"
    assert otel.spans("app")[0].parent == otel.spans()[0].context


def detaching(*flows):
    tasks = []
    for flow in flows:
        tasks.append((yield Spawn(flow, detached=True)))
    return tasks


def test_a_detached_flow_outlives_the_call_and_closing_waits_for_it(make, server):
    release = threading.Event()
    server.script(once_set(release, http({}, 503, {"Retry-After": "0.01"})))
    client = make(server.provider())
    [task] = client.run(detaching(Pipeline(server.provider()).evaluate(Ticket, TEXT)))
    assert not task.done.is_set
    threading.Timer(0.1, release.set).start()
    client.close()
    assert task.result().is_urgent


@on_drivers
def test_detached_flows_are_bounded_and_closing_cancels_them(make, server):
    client = make(server.provider())
    *kept, rejected = client.run(detaching(*(forever() for _ in range(MAX_DETACHED + 1))))
    assert rejected.result().kind == "Overloaded"
    client.close()
    assert {task.result().kind for task in kept} == {"Disposed"}
    assert client.run(giving(1)).kind == "Disposed"


@on_drivers
def test_a_detached_flows_exception_is_logged(make, server, events):
    client = make(server.provider())
    client.run(detaching((lambda: (yield 1 / 0))()))
    client.close()
    assert events(1006)[0].exc_info[0] is ZeroDivisionError


@on_drivers
def test_closing_ends_a_gather(make, server):
    client, started = make(server.provider()), threading.Event()

    def waiting():
        started.set()
        return (yield Wait(Signal()))

    call = make.start(client.client.run, gather([waiting(), waiting()]))
    started.wait(20)
    client.close()
    assert [each.kind for each in call.result(20)] == ["Disposed"] * 2
