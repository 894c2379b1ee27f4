"""The standby task, which resumes parked rows while their owner is busy. It is driven by hand."""

import pytest

from minos_core import DisposedError, Signal, Task, Wait
from minos_core._batch.packing.stepper import Stepper
from minos_core.testing import FakeClock


@pytest.fixture
def waiting_for_the_owner():
    """A stepper with one row that is ready to go on, its standby, and the rows that have ended."""
    started, ended, signal = [], [], Signal()

    def row():
        yield Wait(signal)
        return "answer"

    def start(flow):
        started.append(flow)
        return Task()

    stepper = Stepper(FakeClock(), start, lambda *end: ended.append(end), lambda: None)
    stepper.run(row, (), "row")
    signal.set()
    (standby,) = started
    assert next(standby).timeout > 0
    return stepper, standby, ended


@pytest.mark.parametrize("has_owner_resumed", [False, True])
def test_a_row_is_resumed_once_by_the_owner_or_else_the_standby(
    waiting_for_the_owner, has_owner_resumed
):
    stepper, standby, ended = waiting_for_the_owner
    if has_owner_resumed:
        stepper.resume()
    assert (list(standby), ended) == ([], [("row", "answer", None)])


def test_the_standby_ends_when_the_client_closes(waiting_for_the_owner):
    _, standby, ended = waiting_for_the_owner
    with pytest.raises(StopIteration):
        standby.send(DisposedError())
    assert ended == []
