"""mypy and pyright both check this file. It is never run."""

from enum import Enum
from typing import Any, assert_never, assert_type

import minos_aiohttp
import minos_httpx
import minos_requests
from minos_client import (
    AsyncClient,
    AsyncDecisionClient,
    Client,
    DecisionClient,
    RedisStore,
    RedisTokenBucket,
    SqliteStore,
)
from minos_core import (
    Box,
    Cache,
    Choice,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Effect,
    Escalate,
    Fallback,
    Flow,
    Inner,
    Invoke,
    Noul,
    OpenAI,
    Outcome,
    Pipeline,
    Questions,
    QuestionSet,
    Retries,
    Score,
    Send,
    Sleep,
    Spawn,
    Tags,
    Wait,
    box,
    choice,
    noul,
    score,
    standard_stages,
    tags,
)


class Team(Enum):
    BILLING = "Payments"
    TECHNICAL = "Bugs"


class Ticket(Questions):
    is_urgent = noul("Urgent?")
    team = choice("Which team?", Team)
    described = choice("Which team?", {Team.BILLING: "Money"})
    plan = choice("Which plan?", ["free", "pro"])
    mood = score("How?", Team)
    effort = score("How much?", ["Minutes", "Hours"])
    receipt = box("Where?")


def typed_sets(client: Client) -> None:
    ticket = client.evaluate(Ticket, "text", deadline=2)
    assert_type(ticket.is_urgent, Noul)
    assert_type(ticket.team, Choice[Team])
    assert_type(ticket.described, Choice[Team])
    assert_type(ticket.plan, Choice[str])
    assert_type(ticket.mood, Score[Team])
    assert_type(ticket.effort, Score[int])
    assert_type(ticket.receipt, Box)
    assert_type(ticket.team.if_sure(0.9), Team | None)
    assert_type(ticket.team.probabilities[Team.BILLING], float)
    assert_type(ticket.response, DecisionResponse)
    assert_type(client.try_evaluate(Ticket, "text"), Ticket | DecisionError)
    assert_type(next(client.evaluate_many(Ticket, ["text"])), Ticket | DecisionError)
    assert_type(client.find(Retries), Retries | None)
    assert_type(Pipeline().evaluate(Ticket, "text"), Flow[Ticket | DecisionError])


async def built_sets(client: AsyncClient) -> None:
    team = choice("Which team?", Team)
    response = await client.evaluate(QuestionSet({"team": team, "ok": noul("OK?")}), {"a": 1})
    assert_type(response["team"], Any)
    assert_type(response[team], Choice[Team])
    async for outcome in client.evaluate_many(Ticket, ["text"]):
        assert_type(outcome, Ticket | DecisionError)


def audit(request: DecisionRequest, inner: Inner) -> Flow[Outcome]:
    outcome = yield from inner(request)
    yield Invoke(print, (request.attempt,))
    return outcome


def every_client_fits_a_protocol() -> tuple[list[DecisionClient], list[AsyncDecisionClient]]:
    stages = [audit, *standard_stages(routing=[Fallback(OpenAI()), Escalate(OpenAI(), 0.8)])]
    return [
        Client(stages=stages),
        minos_httpx.Client(cache=Cache(store=RedisStore("redis://"))),
        minos_requests.Client(cache=Cache(store=SqliteStore("cache.db"))),
    ], [
        AsyncClient(limiter=RedisTokenBucket("redis://", rate=5)),
        minos_httpx.AsyncClient(),
        minos_aiohttp.AsyncClient(),
    ]


def the_effects_are_closed(effect: Effect) -> None:
    if not isinstance(effect, Send | Sleep | Wait | Invoke | Spawn):
        assert_never(effect)


async def the_protocols_rank(client: DecisionClient, async_client: AsyncDecisionClient) -> None:
    assert_type(client.rank("query", ["a", "b"])[0].item, str)
    assert_type((await async_client.rank("query", ["a", "b"]))[0].item, str)


class Topic(Enum):
    LEGAL = "Threatens legal action"


class Tagged(Questions):
    topics = tags("Which apply?", Topic)


def tags_are_typed(client: Client) -> None:
    tagged = Tagged.from_dict(client.evaluate(Tagged, "text").to_dict())
    assert_type(tagged.topics, Tags[Topic])
    assert_type(tagged.topics.value, tuple[Topic, ...])
    assert_type(Topic.LEGAL in tagged.topics, bool)
