import pytest

from benchmarks.servers import SERVERS, Verdict
from minos_core import Budget, ConcurrencyLimit, DisposedError, Hedge, Spawn, Task, standard_stages
from tests.support.clients import DRIVERS
from tests.support.driving import finish, pipeline
from tests.support.server import echo, hang, wait_for
from tests.support.simulation import World
from tests.support.tickets import TEXT, Ticket


def times(world, calls, **stages):
    pipe, taken = world.pipeline(stages=standard_stages(retries=None, **stages)), []
    for _ in range(calls):
        started, task = world.time, world.start(pipe.evaluate(Ticket, TEXT))
        task.done.subscribe(lambda started=started: taken.append(world.time - started))
        world.run()
    return sorted(taken)


def scripted(*verdicts):
    left = iter(verdicts)
    return World(lambda state, now, url: next(left))


def test_p99_latency_falls_fivefold_for_5_percent_more_requests():
    plain, world = times(World.of(SERVERS["tail"]()), 2000), World.of(SERVERS["tail"]())
    assert times(world, 2000, hedge=Hedge())[1980] < plain[1980] / 5
    assert 2000 < len(world.sent) <= 2100


def test_the_share_holds_when_every_call_is_slow():
    world = World(lambda *request: Verdict(200, 1))
    times(world, 200, hedge=Hedge(after=0.1))
    assert len(world.sent) == 210


@pytest.mark.parametrize(
    ("first", "second", "seconds", "status"),
    [
        ((200, 9), (200, 1), 2, None),
        ((200, 3), (200, 9), 3, None),
        ((500, 2), (200, 3), 4, None),
        ((200, 5), (500, 1), 5, None),
        ((500, 4), (502, 1), 4, 500),
    ],
)
def test_the_first_success_wins(first, second, seconds, status):
    world = scripted(Verdict(*first), Verdict(*second))
    task = world.start(world.pipeline(stages=[Hedge(after=1)]).evaluate(Ticket, TEXT))
    world.run(until=seconds - 0.01)
    assert not task.done.is_set
    world.run(until=seconds)
    assert getattr(task.result(), "status", None) == status


def test_it_pauses_while_the_provider_throttles():
    world = scripted(Verdict(429, 0.1), *[Verdict(200, 3)] * 4)
    hedge = Hedge(after=1, max_share=1)
    times(world, 3, hedge=hedge)
    assert len(world.sent) == 3
    times(world, 1, hedge=hedge)
    assert len(world.sent) == 5


def test_closing_ends_the_race():
    flow = pipeline(stages=[Hedge(after=1)]).evaluate(Ticket, TEXT)
    assert isinstance(next(flow), Spawn)
    flow.send(task := Task())
    assert finish(flow, DisposedError()).kind == "Disposed"
    assert task.cancelled.is_set is True


@pytest.mark.stacks(DRIVERS)
def test_the_loser_is_cancelled_and_both_are_counted(make, server, otel):
    server.default = echo
    limiter, budget = ConcurrencyLimit(2), Budget(1)
    make(server.provider(), stages=[budget]).evaluate(Ticket, TEXT)
    server.script(hang)
    stages = standard_stages(hedge=Hedge(after=0.3), budget=budget, limiter=limiter)
    assert make(server.provider(), stages=stages).evaluate(Ticket, TEXT).is_urgent
    assert (limiter._holders, budget.spent > 0.0025, budget.is_estimated) == ([], True, True)
    assert [p.attributes["minos.hedge.won"] for p in otel.points("minos.hedges")] == [True]
    wait_for(lambda: len(server.open) == 2)
