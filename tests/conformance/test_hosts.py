"""Each host of Jev, on every client."""

import json

import msgspec
import pytest

from minos_client import Client
from minos_core import (
    Budget,
    Cloudflare,
    OpenRouter,
    QuestionSet,
    SystemOne,
    TypeSafe,
    Vercel,
    noul,
    standard_stages,
)
from tests.support.clients import DRIVERS
from tests.support.driving import request_of
from tests.support.hosts import cloudflare
from tests.support.server import http
from tests.support.tickets import BODY, KEY, TEXT, Team, Ticket, body_with

RAW = {"state": TEXT, "questions": {"q": {"type": "noul", "instructions": "?"}}}
TOO_LARGE = json.dumps({"detail": {"error_type": "max_tokens_exceeded"}})


def test_their_addresses_and_variables():
    env = {"AI_GATEWAY_API_KEY": "v", "CLOUDFLARE_API_TOKEN": "c", "CLOUDFLARE_ACCOUNT_ID": "a1"}
    sends = [request_of(kind(env=env)) for kind in (Vercel, Cloudflare)]
    assert [(s.url, s.headers["Authorization"], json.loads(s.body)["model"]) for s in sends] == [
        ("https://ai-gateway.vercel.sh/typesafe/v1/systemone", "Bearer v", "typesafe-ai/jev"),
        ("https://api.cloudflare.com/client/v4/accounts/a1/ai/run", "Bearer c", "typesafe/jev"),
    ]
    for account, problem in ((None, "set CLOUDFLARE_ACCOUNT_ID"), ("../other", "only letters")):
        with pytest.raises(ValueError, match=problem):
            Cloudflare(account_id=account, api_key="c", env={})


@pytest.mark.parametrize(
    "body",
    [BODY, {"result": BODY}, {"result": {"state": "Completed", "result": BODY}, "success": True}],
    ids=["bare", "one result", "two"],
)
def test_cloudflare(make, server, body):
    server.default = http(body)
    client = make(server.provider(Cloudflare, account_id="a1"))
    assert client.evaluate(Ticket, TEXT).team.value is Team.BILLING
    assert client.evaluate_raw(RAW) == BODY
    asked = {"state": TEXT, "questions": QuestionSet.of(Ticket).to_wire()}
    sent = [request.json for request in server.requests]
    assert sent == [{"model": "typesafe/jev", "input": each} for each in (asked, RAW)]


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        (Vercel, http({**BODY, "provider_metadata": {"gateway": {"cost": "0.25"}}})),
        (SystemOne, http(headers={"x-litellm-response-cost": "0.25"})),
    ],
    ids=["Vercel", "LiteLLM"],
)
def test_a_cost_outside_the_usage_is_counted(make, server, kind, step):
    server.default, budget = step, Budget(10)
    client = make(server.provider(kind), stages=standard_stages(budget=budget))
    assert client.evaluate(Ticket, TEXT).response.usage.cost == 0.25
    client.evaluate_raw(RAW)
    server.default = step.replace(b'"billing", "conf', b'"nothing", "conf')
    assert client.try_evaluate(Ticket, TEXT).kind == "InvalidResponse"
    assert budget.spent == 0.75
    assert budget.is_estimated is False


@pytest.mark.stacks(DRIVERS)
@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (TypeSafe, json.loads(TOO_LARGE)),
        (OpenRouter, {"error": {"message": f"HTTP 400: {TOO_LARGE}", "code": 400}}),
        (Vercel, {"message": TOO_LARGE, "error_type": "invalid_request"}),
        (Vercel, {"message": "", "error_type": "max_tokens_exceeded"}),
        (Cloudflare, {"errors": [{"message": f"AiError: {TOO_LARGE}", "code": 7003}]}),
    ],
)
def test_too_large_has_one_code_on_every_host(make, server, kind, body):
    server.default = http(body, 400)
    options = {"account_id": "a1"} if kind is Cloudflare else {}
    error = make(server.provider(kind, **options)).try_evaluate(Ticket, TEXT)
    assert (error.kind, error.code) == ("Validation", "max_tokens_exceeded")


@pytest.mark.parametrize(("status", "kind"), [(401, "Unauthorized"), (200, "InvalidResponse")])
def test_cloudflares_errors_give_their_reason(server, status, kind):
    errors = [{"message": "Authentication error", "code": 10000}]
    server.default = http({"result": None, "errors": errors, "success": False}, status)
    with Client(server.provider(Cloudflare, account_id="a1")) as client:
        error = client.try_evaluate(Ticket, TEXT)
    assert error.kind == kind
    assert "Authentication error" in error.message


def test_cloudflare_from_settings_with_packs(server):
    server.default = cloudflare
    settings = {"provider": "cloudflare", "account_id": "a1", "api_key": KEY}
    with Client.from_config(settings | {"base_url": server.url}) as client:
        rows = list(client.evaluate_many(QuestionSet({"q": noul("?")}), ["a", "b", "c"], pack=3))
    assert ([row["q"].value for row in rows], len(server.requests)) == ([True] * 3, 1)


@pytest.mark.parametrize(
    ("probabilities", "is_accepted"),
    [
        ({"billing": 0.01, "technical": 0.96, "sales": 0.03}, False),
        ({"technical": 0.96}, False),
        ({"billing": 0.49, "technical": 0.5, "sales": 0.01}, True),
        ({"technical": 0.1}, True),
    ],
)
def test_a_pick_must_agree_with_its_probabilities(server, probabilities, is_accepted):
    server.default = http(body_with("team", probabilities=probabilities))
    with Client(server.provider()) as client:
        outcome = client.try_evaluate(Ticket, TEXT)
    assert getattr(outcome, "kind", None) == (None if is_accepted else "InvalidResponse")


def test_a_stage_may_still_overrule_a_pick(server):
    with Client(server.provider()) as client:
        response = client.evaluate(Ticket, TEXT).response
    overruled = msgspec.structs.replace(response["team"], value=Team.SALES)
    assert response.replace(answers={"team": overruled})["team"].value is Team.SALES


def test_cloudflares_404_points_at_the_account(make, server):
    server.default = http({"errors": [{"message": "No route"}]}, 404)
    error = make(server.provider(Cloudflare, account_id="a1")).try_evaluate(Ticket, TEXT)
    assert error.message.endswith("check the account's id")
