"""A notebook's interrupt, and gevent's patching."""

import sys
from contextvars import copy_context
from inspect import CO_GENERATOR
from itertools import count

import pytest

from minos_client import Client
from minos_core import (
    Adaptive,
    Budget,
    Cache,
    CircuitBreaker,
    ConcurrencyLimit,
    Limits,
    TokenBucket,
    standard_stages,
)
from tests.support.programs import ROOT, python
from tests.support.server import echo
from tests.support.tickets import Ticket

GEVENT = """
import sys
import minos_client
from gevent import monkey
monkey.patch_all()
import gevent
from minos_core import Cache, TypeSafe
from tests.support.tickets import Ticket
provider = TypeSafe(api_key="key", base_url=sys.argv[1])
cache = Cache(store=minos_client.SqliteStore(sys.argv[2]))
with minos_client.Client(provider, cache=cache) as client:
    calls = gevent.joinall([gevent.spawn(client.evaluate, Ticket, str(n)) for n in range(20)])
    print(sorted(int(call.get().response.id) for call in calls) == list(range(20)))
    print("".join(ticket.response.id for ticket in client.evaluate_many(Ticket, list("abc"))))
"""


def interrupted(call, at):
    """Interrupt at the `at`th place where a signal can be handled. None if the call ended first."""
    places = count()

    def profile(frame, event, argument):
        is_ours = frame.f_code.co_filename.startswith(str(ROOT / "minos_"))
        # A generator that is resumed handles no signal before its own handlers are in force.
        is_place = event == "c_return" or (
            event == "call" and not frame.f_code.co_flags & CO_GENERATOR
        )
        is_place &= getattr(argument, "__name__", "") != "__enter__"  # nor does `with`
        if is_place and is_ours and next(places) == at:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        copy_context().run(call)  # an interrupt may leave a span current
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_traced", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "limiter",
    [lambda: ConcurrencyLimit(1), lambda: Adaptive(max_concurrency=1), lambda: TokenBucket(300, 1)],
)
def test_a_later_call_never_hangs_on_what_an_interrupted_one_held(
    server, request, limiter, is_traced
):
    server.default = echo
    if is_traced:
        request.getfixturevalue("otel")
    cache = Cache(store=type("Empty", (), {"get": lambda *a: None, "set": lambda *a: None})())
    stages = standard_stages(
        cache=cache, limiter=limiter(), breaker=CircuitBreaker(), budget=Budget(99), retries=None
    )
    client, kept = Client(server.provider(), stages=stages, limits=Limits(max_connections=1)), []
    client.evaluate(Ticket, "warm")
    for at in count():
        # A notebook keeps the traceback, and with it every frame.
        kept.append(interrupted(lambda at=at: client.evaluate(Ticket, str(at)), at))
        if kept[-1] is None:
            break
        assert client.evaluate(Ticket, str(at), deadline=10).response.id == str(at)
    assert at > 100


def test_gevent_may_patch_after_the_import(server, tmp_path):
    server.default = echo
    url = f"http://localhost:{server.port}"
    assert python("-c", GEVENT, url, tmp_path / "c.db", timeout=60).stdout == "True\nabc\n"
