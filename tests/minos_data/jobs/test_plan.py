"""A dry run builds the requests that the run would send."""

import pytest

from minos_client import Client
from minos_core import (
    Budget,
    Cache,
    Chat,
    Escalate,
    Fallback,
    Image,
    Pipeline,
    Price,
    QuestionSet,
    SystemOne,
    UnsupportedError,
    box,
    standard_stages,
)
from minos_core.internal import DryRun
from minos_core.testing import FakeProvider
from minos_data import plan
from tests.support.chat import chat
from tests.support.tickets import PNG, TEXT, Ticket

ROWS = [{"text": f"{TEXT} {number}"} for number in range(6)]
WIDE = QuestionSet.from_wire(
    {"pick": {"type": "choice", "criteria": [f"option {n}" for n in range(316)]}}, warn=False
)


def planned(provider, questions=Ticket, rows=ROWS, **stages):
    client = Client(provider, stages=standard_stages(**stages))
    return plan(client, questions, rows, column="text")


def test_a_chat_model_takes_a_request_for_each_question(server):
    provider = Chat(base_url=server.url, model="smol")
    found = planned(provider, budget=Budget(1, price=Price(2)))
    assert server.requests == []
    server.default = chat
    list(Client(provider).evaluate_many(Ticket, [row["text"] for row in ROWS]))
    assert (found.to_ask, found.requests) == (6, len(server.requests))
    assert found.cost == pytest.approx(found.tokens * 2e-6)


def test_it_fails_as_the_run_would(server):
    with pytest.raises(UnsupportedError, match="316 options"):
        planned(server.provider(), WIDE)


def test_it_does_not_fail_if_a_fallback_would_answer(server):
    found = planned(server.provider(), WIDE, routing=[Fallback(server.provider(SystemOne))])
    assert (found.requests, found.cost) == (6, None)


@pytest.mark.parametrize(
    ("headers", "too_long"), [({}, 1), ({"TypeSafe-Danger-Zone-Long-Context": "true"}, 0)]
)
def test_it_counts_the_rows_that_are_too_long(server, headers, too_long):
    rows = [*ROWS, {"text": "word " * 30_000}]
    found = planned(server.provider(headers=headers), rows=rows)
    assert (found.too_long, found.to_ask) == (too_long, 7 - too_long)


def test_each_route_has_its_own_price_and_no_cache_is_written(server):
    cache, stronger = Cache(), Pipeline(server.provider(), stages=[Budget(1, price=Price(10))])
    stages = {"routing": [Escalate(stronger, 0.9)], "budget": Budget(1, price=Price(1))}
    found = planned(server.provider(), rows=ROWS * 2, cache=cache, **stages)
    assert (found.rows, found.to_ask, found.requests) == (12, 6, 12)
    assert found.cost == pytest.approx(found.tokens / 2 * 11e-6)
    client = Client(server.provider(), cache=cache)
    assert not client.evaluate(Ticket, ROWS[0]["text"]).response.is_cached


def test_a_provider_of_ones_own_is_not_called():
    fake = FakeProvider()
    assert (planned(fake).requests, fake.requests) == (6, [])


def test_images_and_boxes_are_counted(server):
    dry_run = DryRun([])
    client = Client(server.provider(), stages=dry_run.stages)
    asked = QuestionSet({"where": box("The total")})
    assert client.try_evaluate(asked, "", images=[Image(PNG)]).code == "dry_run"
    assert 1000 < dry_run.tokens < 1400
