"""The queue of decisions, against a sink that fails in set ways."""

from types import SimpleNamespace

import pytest

from minos_core._pipeline.recording.outbox import Outbox
from minos_core.testing import FakeClock


class Sink:
    def __init__(self, failures, seconds_to_fail=0.0):
        self.clock, self.written = FakeClock(), []
        self._failures, self._seconds_to_fail = failures, seconds_to_fail

    def write(self, decisions):
        if self._failures:
            self._failures -= 1
            self.clock.advance(self._seconds_to_fail)
            raise OSError("down")
        self.written += [decision.id for decision in decisions]


def outbox_with(sink, count):
    outbox = Outbox(sink, 100, lambda error: pytest.fail("a decision was dropped"))
    for number in range(count):
        outbox.put(SimpleNamespace(id=number, tenant=None))
    return outbox


def test_a_decision_that_fails_only_once_is_kept():
    sink = Sink(failures=1)
    outbox_with(sink, 1).write(sink.clock)
    assert sink.written == [0]


def test_a_slow_failure_is_an_outage_so_no_smaller_batch_is_tried():
    sink = Sink(failures=1, seconds_to_fail=5)
    outbox = outbox_with(sink, 4)
    with pytest.raises(OSError, match="down"):
        outbox.write(sink.clock)
    assert sink.written == []
    outbox.write(sink.clock)
    assert sink.written == [0, 1, 2, 3]
