"""Records of calls that are cancelled, and of batches whose store is behind."""

import pytest

from benchmarks.servers import Verdict
from minos_core import DisposedError, Record, standard_stages
from tests.support.simulation import World
from tests.support.tickets import Ticket


class Kept(list):
    is_down = False

    def write(self, decisions):
        if self.is_down:
            raise OSError("the store is down")
        self.extend(decisions)


def cancel_calls(record, count=1):
    world = World(lambda *sent: Verdict(200, 5))
    pipe = world.pipeline(stages=standard_stages(record=record))
    tasks = [world.start(pipe.evaluate(Ticket, "text")) for _ in range(count)]
    world.run(until=1)
    for task in tasks:
        task.cancel()
    world.run()
    record.flush()


@pytest.mark.parametrize(("keep_state", "state"), [(True, "text"), (False, None)])
def test_a_call_that_is_cancelled_after_sending_has_a_record(keep_state, state):
    cancel_calls(Record(kept := Kept(), keep_state=keep_state))
    assert [(each.error, each.state, each.cost > 0) for each in kept] == [
        ("Cancelled", state, True)
    ]


def test_such_a_record_is_counted_if_it_is_dropped():
    cancel_calls(full := Record(Kept(), queue_limit=1), 3)
    cancel_calls(failing := Record(Kept(), redact=lambda state: 1 / 0))
    assert (full.dropped, failing.dropped) == (2, 1)


@pytest.mark.parametrize(("seconds", "written"), [(20, 50), (1000, 5)])
def test_a_batch_waits_for_the_store_but_not_for_ever(seconds, written):
    world, kept = World(lambda *sent: Verdict(200, 0.1)), Kept()
    kept.is_down = True
    world.later(seconds, lambda: setattr(kept, "is_down", False))
    record = Record(kept, queue_limit=5)
    batch = world.batch(50, stages=standard_stages(record=record))
    world.run()
    record.close()
    assert (len(batch.outcomes), len(kept), record.dropped) == (50, written, 50 - written)


def test_closing_ends_the_wait():
    world, kept = World(lambda *sent: Verdict(200, 0.1)), Kept()
    kept.is_down = True
    world.later(3, lambda: setattr(world, "interruption", DisposedError()))
    batch = world.batch(9, stages=standard_stages(record=Record(kept, queue_limit=5)))
    world.run()
    assert batch.ended_at < 10
