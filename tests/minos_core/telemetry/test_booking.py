"""Tokens, cost and attempts belong to the provider that used them."""

import pytest

from minos_core import (
    Budget,
    Escalate,
    Fallback,
    Image,
    OpenRouter,
    Price,
    QuestionSet,
    TokenBucket,
    noul,
    standard_stages,
)
from minos_core.testing import FakeProvider
from tests.support.driving import call, pipeline
from tests.support.tickets import BODY, PNG, reply

STRONG = OpenRouter(api_key="key", model="large", env={})
PROVIDER = "gen_ai.provider.name"


def by(otel, metric, *names):
    return {tuple(map(p.attributes.get, names)): p.value for p in otel.points(metric)}


def test_an_escalation_is_recorded_under_the_stronger_model(otel):
    stages = standard_stages(routing=[Escalate(STRONG, 0.75)], budget=Budget(9, price=Price(1)))
    call(pipeline(stages=stages), reply(), reply({**BODY, "usage": {"input_tokens": 7, "cost": 2}}))
    tokens = by(
        otel, "gen_ai.client.inference.usage.input_tokens", PROVIDER, "gen_ai.request.model"
    )
    assert tokens == {("typesafe", "jev-latest"): 283, ("openrouter", "large"): 7}
    cost = by(otel, "minos.usage.cost", PROVIDER, "minos.cost.estimated")
    assert cost == {("typesafe", True): pytest.approx(283e-6), ("openrouter", False): 2}


def test_a_failure_that_fallback_hides_still_shows(otel):
    pipe = pipeline(stages=standard_stages(routing=[Fallback(STRONG)]))
    call(pipe, *[reply({}, 502)] * 3, reply())
    call(pipe, *[reply({}, 502)] * 2, reply())
    attempts = by(otel, "minos.attempts", PROVIDER, "error.type")
    assert attempts == {("typesafe", "Server"): 5, ("openrouter", None): 2}
    assert by(otel, "minos.retries", PROVIDER) == {("typesafe",): 4}
    assert sum(by(otel, "minos.fallbacks", "error.type").values()) == 2
    assert by(otel, "minos.circuit.state", "server.address")["api.typesafe.ai",] == 2


def test_limiter_waits_and_an_images_modality(otel):
    pipe = pipeline(limiter=TokenBucket(0.5, 1))
    call(pipe, reply())
    call(pipe, reply(), images=[Image(PNG)])
    [wait] = otel.points("minos.limiter.wait")
    assert (wait.count, wait.sum) == (2, 2)
    tokens = by(otel, "gen_ai.client.inference.usage.input_tokens", "gen_ai.token.modality")
    assert tokens == {("text",): 283, ("unknown",): 283}


def test_certainty_is_by_name_for_a_bounded_number_of_names(otel):
    for name in ["x" * 65, *(f"q{number}" for number in range(150))]:
        call(pipeline(FakeProvider(**{name: 0.1})), questions=QuestionSet({name: noul("?")}))
    points = {p.attributes["minos.question.name"]: p for p in otel.points("minos.answer.certainty")}
    assert (len(points), points["_OTHER"].count, points["q0"].sum) == (101, 51, 0.9)


def test_a_users_own_cap_is_not_taken_for_a_budget(otel):
    def cap(request, inner):
        return inner(request)

    cap.max_cost = 5
    call(pipeline(stages=[*standard_stages(), cap]), reply())
    assert by(otel, "minos.usage.cost", PROVIDER) == {("typesafe",): pytest.approx(283 * 0.042e-6)}
