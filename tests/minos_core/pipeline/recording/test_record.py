import threading
import uuid

import msgspec
import pytest

from minos_core import (
    Budget,
    Cache,
    ConcurrencyLimit,
    Escalate,
    Fallback,
    Image,
    OpenRouter,
    Price,
    Record,
    Shadow,
    SystemOne,
    TypeSafe,
    standard_stages,
)
from minos_core.testing import FakeClock, FakeProvider
from tests.support.clients import DRIVERS
from tests.support.driving import call, pipeline
from tests.support.programs import python
from tests.support.server import Server, echo, hang, http, once_set, wait_for
from tests.support.tickets import BODY, FAKE_ANSWERS, KEY, PNG, TEXT, Ticket, reply

pytestmark = pytest.mark.stacks(DRIVERS)


class Kept(list):
    write = list.extend


def test_answers_hits_and_failures_are_each_recorded():
    pipe = pipeline(stages=standard_stages(record=Record(kept := Kept()), cache=Cache()))
    call(pipe, reply(), context={"id": 7, "subject": "ann"}, images=[Image(PNG)])
    call(pipe, images=[Image(PNG)])
    pipe.clock.advance(0.001)
    call(pipe, reply({}, 401))
    call(pipe, state=b"bytes")
    paid, hit, failed, unsendable = kept
    assert (paid.id, paid.subject, paid.state, len(paid.images[0])) == ("7", "ann", TEXT, 64)
    assert paid.answers["team"]["probabilities"]["billing"] == 0.86
    assert (paid.answers["team"]["source"]["provider"], paid.model) == ("typesafe", "jev-1.14.0")
    assert paid.cost == pytest.approx(283 * 0.042e-6)
    assert hit.cost == 0
    assert hit.is_cached
    assert (failed.error, unsendable.state, uuid.UUID(hit.id).version) == ("Unauthorized", None, 7)
    assert hit.id < failed.id
    assert TEXT not in repr(kept)
    assert KEY not in str(list(map(msgspec.to_builtins, kept)))


def test_the_cost_is_that_of_every_attempt_at_its_own_price():
    routing = [Escalate(OpenRouter(api_key="key"), 0.75)]
    pipe = pipeline(stages=standard_stages(record=Record(kept := Kept()), routing=routing))
    call(pipe, reply(), reply({**BODY, "usage": {"input_tokens": 7, "cost": 0.5}}))
    assert kept[0].cost == pytest.approx(283 * 0.042e-6 + 0.5)


def test_the_cost_is_unknown_if_one_attempts_is():
    routing = [Escalate(SystemOne(base_url="http://own"), 0.75)]
    pipe = pipeline(stages=standard_stages(record=Record(kept := Kept()), routing=routing))
    call(pipe, reply(), reply())
    assert kept[0].cost is None


def test_redaction_works_on_a_copy_and_its_failure_records_nothing(events, otel):
    def redact(state):
        state["card"] = state["card"][-2:]
        return state

    record, state = Record(kept := Kept(), redact), {"card": "4111"}
    for given in (state, {"secret": 1}, {"secret": 2}):
        assert call(pipeline(stages=[record]), reply(), state=given)[0].is_urgent
    assert [each.state for each in kept] == [{"card": "11"}]
    assert state == {"card": "4111"}
    assert record.dropped == 2
    [event] = events(1107)
    assert event.error_type == "KeyError"
    assert event.exc_info is None
    assert otel.points("minos.records.dropped")[0].value == 2


def test_a_stuck_sink_delays_no_call_and_closing_flushes(make):
    release, kept = threading.Event(), Kept()
    stuck = type("Stuck", (), {"write": lambda self, batch: (release.wait(60), kept.extend(batch))})
    record = Record(stuck(), queue_limit=10)
    client = make(FakeProvider(**FAKE_ANSWERS), stages=[record])
    assert all(client.evaluate(Ticket, str(number)) for number in range(50))
    release.set()
    client.close()
    assert len(kept) + record.dropped == 50
    assert 10 <= len(kept) <= 20


def test_a_failing_sink_is_tried_again_and_what_is_left_is_counted(events):
    class Flaky(Kept):
        is_down = True

        def write(self, batch):
            if self.is_down:
                raise OSError(TEXT)
            self.extend(batch)

    record = Record(sink := Flaky())
    pipe = pipeline(stages=[record])
    for is_down in (True, True, True, False, True):
        sink.is_down = is_down
        call(pipe, reply())
        pipe.clock.advance(0.7 if len(record._outbox._queue) == 1 else 1)
    record.close()
    assert (len(sink), record.dropped, len(events(1108))) == (4, 1, 1)
    assert TEXT not in repr([vars(event) for event in events()])


def test_a_shadow_adds_its_answers_and_takes_nothing_from_the_call(make, server):
    release, kept = threading.Event(), Kept()
    with Server() as candidate:
        candidate.default = once_set(release, echo)
        shadow = Shadow(candidate.provider(), max_per_day=100)
        stages = standard_stages(
            record=Record(kept, shadow=shadow), cache=Cache(), limiter=ConcurrencyLimit(1)
        )
        client = make(server.provider(), stages=stages)
        server.script(http({}, 422))
        for state in "xaabcdef":
            client.try_evaluate(Ticket, state)
        wait_for(lambda: len(candidate.requests) == 4)
        release.set()
        client.close()
    shadowed = sorted((each.state, each.shadow.model) for each in kept if each.shadow)
    assert (shadowed, shadow.skipped) == ([(state, "echo-1") for state in "abcd"], 2)


def test_a_shadows_sample_cap_and_timeout(make, server):
    server.default = hang
    clock, kept, draws = FakeClock(), Kept(), iter([0.9, 0.1, 0.1, 0.1])
    shadow = Shadow(pipeline(server.provider(), retries=None), 0.5, max_per_day=1, timeout=0.1)
    stages = [Record(kept, shadow=shadow)]
    client = make(FakeProvider(**FAKE_ANSWERS), stages=stages, clock=clock, random=draws.__next__)
    for state in "abc":
        client.evaluate(Ticket, state)
    wait_for(lambda: any(each.shadow for each in kept))
    clock.advance(86_400)
    client.evaluate(Ticket, "d")
    client.close()
    assert [(each.state, each.shadow.error) for each in kept if each.shadow] == [
        ("b", "Timeout"),
        ("d", "Timeout"),
    ]


@pytest.mark.parametrize(
    "wrong", [lambda: Record("a.db"), lambda: Record(Kept(), shadow=FakeProvider())]
)
def test_wrong_settings(wrong):
    with pytest.raises(ValueError, match="must"):
        wrong()


def test_a_fallback_is_priced_by_the_model_that_was_asked_for():
    routing = [Fallback(TypeSafe(api_key=KEY, model="large", env={}))]
    budget = Budget(9, price={"large": Price(1000)})
    record = Record(kept := Kept())
    stages = standard_stages(record=record, routing=routing, budget=budget, retries=None)
    call(pipeline(stages=stages), reply({}, 502), reply())
    assert kept[0].cost == pytest.approx(budget.spent) == 0.283


def test_a_shadow_leaves_the_end_of_the_budget_to_real_calls(make, server):
    server.default = http({**BODY, "usage": {"cost": 0.95}})
    record = Record(kept := Kept(), shadow=Shadow(server.provider(), max_per_day=9))
    client = make(server.provider(), stages=standard_stages(record=record, budget=Budget(1)))
    client.evaluate(Ticket, TEXT)
    client.close()
    assert (kept[-1].shadow.error, len(server.requests)) == ("RateLimited", 1)


def test_a_tenant_that_fills_the_queue_costs_no_other_a_record():
    class Down(Kept):
        def write(self, batch):
            raise OSError

    record = Record(sink := Down(), queue_limit=3)
    pipe = pipeline(stages=[record])
    for tenant in ["acme"] * 5 + ["globex"]:
        call(pipe.with_options(tenant=tenant), reply())
    sink.write = sink.extend
    record.close()
    assert [each.tenant for each in sink] == ["acme"] * 3 + ["globex"]


def test_a_forked_child_makes_ids_of_its_own():
    program = (
        "import os; from minos_core._pipeline.recording.decision import new_id\n"
        "if os.fork(): os.wait()\n"
        "print(new_id(1))"
    )
    assert len(set(python("-c", program).stdout.split())) == 2
