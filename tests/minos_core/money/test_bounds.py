"""What is reserved and estimated, and generated runs against a server that keeps the true bill."""

import json
import math
import os
import random
import re

import pytest

from benchmarks.servers import Verdict
from minos_client import SqliteLedger
from minos_core import (
    Budget,
    Chat,
    Cloudflare,
    DecisionTimeoutError,
    OpenRouter,
    Price,
    QuestionSet,
    SystemOne,
    TypeSafe,
    Vercel,
    choice,
    noul,
)
from tests.support.driving import call, drive, pipeline
from tests.support.packs import reply_to
from tests.support.simulation import World
from tests.support.tickets import BODY, TEXT, Ticket, reply

ONE = QuestionSet({"q": noul("Is it urgent?")})
WIDE = QuestionSet({"q": choice("Which?", [f"option {n}" for n in range(150)])})
RATE = 0.042e-6
PROSE = "Please send me the last invoice again. "


def tokens_in(sent):
    """A digit is a token, and other text has four bytes in each."""
    text = json.dumps([sent["state"], sent["questions"]])
    digits = len(re.findall(r"\d", text))
    return 260 + digits + (len(text) - digits) // 4


class Billing(World):
    def __init__(self, reports_cost, draw=None):
        super().__init__(
            lambda *sent: Verdict(200, draw.uniform(0.1, 0.5) if draw else 0.2), self._body
        )
        self.reports_cost, self.costs = reports_cost, []

    def _body(self, sent, url):
        tokens = tokens_in(sent)
        self.costs.append(cost := tokens * RATE * (3 if sent.get("model") == "dear" else 1))
        usage = {"input_tokens": tokens, **({"cost": cost} if self.reports_cost else {})}
        return json.dumps(
            {**reply_to({**sent, "state": "1"}), "model": sent.get("model"), "usage": usage}
        ).encode()


@pytest.mark.parametrize("provider", [TypeSafe, OpenRouter])
def test_an_abandoned_long_text_costs_about_what_it_would_have(provider):
    world, budget = Billing(provider is OpenRouter), Budget(100)
    pipe = world.pipeline(provider=provider(api_key="key"), stages=[budget])
    for questions, text, deadline in ((WIDE, "hi", None), (ONE, PROSE * 2500, 0.1)):
        world.start(pipe.evaluate(questions, text, deadline=deadline))
        world.run()
    assert sum(world.costs) / 2 < budget.spent < sum(world.costs) * 2


def test_many_model_names_go_one_at_a_time_until_each_has_a_cost():
    world = Billing(reports_cost=True)
    pipe = world.pipeline(provider=OpenRouter(api_key="key"), stages=[Budget(3 * 270 * RATE)])
    for number in range(20):
        world.start(pipe.evaluate(ONE, "hi", model=f"m{number}"))
    world.run()
    assert (len(world.sent), world.most_in_flight) == (3, 1)


def test_a_new_spelling_buys_no_second_uncounted_answer():
    pipe = pipeline(SystemOne(base_url="http://own"), stages=[Budget(9)])
    assert call(pipe, reply(), model="a")[0].is_urgent
    assert call(pipe, model="A")[0].code == "no_price"


def test_the_rates_of_made_up_models_take_bounded_memory():
    pipe = pipeline(stages=[budget := Budget(math.inf)])
    for number in range(1100):
        call(pipe, reply(), model=f"m{number}")
    assert 0 < len(budget._account.rates) <= 1000


@pytest.mark.parametrize(("model", "spent"), [(None, 0.042), ("other/model", 0)])
def test_cloudflares_price_is_for_jev(model, spent):
    provider = Cloudflare(account_id="a", api_key="key", model=model)
    call(
        pipeline(provider, stages=[budget := Budget(9)]),
        reply({**BODY, "usage": {"input_tokens": 10**6}}),
    )
    assert budget.spent == spent


@pytest.mark.parametrize(
    ("gateway", "spent"),
    [
        ({"cost": "0.01", "marketCost": "0.02"}, 0.01),
        ({"cost": "0", "marketCost": "0.02"}, 0.02),
        ({"cost": "0.001", "marketCost": "0.02", "routing": [{"credentialType": "byok"}]}, 0.021),
    ],
)
def test_vercels_upstream_cost_counts_with_an_own_key(gateway, spent):
    pipe = pipeline(Vercel(api_key="key"), stages=[budget := Budget(9)])
    call(pipe, reply({**BODY, "provider_metadata": {"gateway": gateway}}))
    assert budget.spent == pytest.approx(spent)


def chat_reply(**usage):
    return reply({"choices": [{"message": {"content": '{"A": 1, "B": 0}'}}], "usage": usage})


def chat(budget, **settings):
    return pipeline(Chat(base_url="http://own/v1", mode="verbalized", **settings), stages=[budget])


@pytest.mark.parametrize(
    ("budget", "is_refused"),
    [
        (Budget(1, price=Price(1)), True),
        (Budget(1, price=Price(1, 0)), False),
        (Budget(1, price=Price(0)), False),
        (Budget(math.inf, price=Price(1)), False),
    ],
)
def test_under_a_cap_a_chat_models_price_needs_an_output_part(budget, is_refused):
    replies = [] if is_refused else [chat_reply(prompt_tokens=9)]
    outcome, _ = call(chat(budget), *replies, questions=ONE)
    assert (getattr(outcome, "code", None) == "no_price") is is_refused


def test_an_unanswered_chat_request_costs_about_its_prompt():
    call(chat(budget := Budget(1, price=Price(1, 4))), DecisionTimeoutError(), questions=ONE)
    assert 75e-6 < budget.spent < 300e-6


def test_a_chat_server_that_refuses_any_limit_gets_one_request_at_a_time():
    pipe = chat(Budget(1, price=Price(1, 4)))
    refusals = [
        reply({"error": {"message": f"Unsupported parameter: {name}"}}, 400)
        for name in ("max_tokens", "max_completion_tokens")
    ]
    assert call(pipe, *refusals, chat_reply(prompt_tokens=90), questions=ONE)[0]["q"]
    first, second = pipe.evaluate(ONE, TEXT), pipe.evaluate(ONE, TEXT)
    assert [type(next(flow)).__name__ for flow in (first, second)] == ["Send", "Wait"]


def test_a_decision_models_output_price_is_reserved_too():
    pipe = pipeline(stages=[Budget(0.01, price=Price(0, 100))])
    call(pipe, reply())
    first, second = pipe.evaluate(Ticket, TEXT), pipe.evaluate(Ticket, TEXT)
    assert [type(next(flow)).__name__ for flow in (first, second)] == ["Send", "Wait"]


@pytest.mark.parametrize(
    ("options", "code"),
    [({}, "no_store"), ({"store": "memory"}, None), ({"max_cost": math.inf}, None)],
)
def test_a_budget_with_no_store_does_not_start_again_after_a_fork(monkeypatch, options, code):
    pipe = pipeline(stages=[budget := Budget(**{"max_cost": 1, **options})])
    monkeypatch.setattr(os, "getpid", lambda: 1234567)
    budget._account._reset()  # as the fork's hook does
    assert getattr(call(pipe, *([] if code else [reply()]))[0], "code", None) == code


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_texts_models_cancellations_and_processes(seed):
    draw = random.Random(seed)
    reports_cost, cap = draw.random() < 0.5, draw.choice([0.002, 0.01, 0.03])
    world, ledger = Billing(reports_cost, draw), SqliteLedger("spend.db")
    prices = None if reports_cost else {"dear": Price(3 * 0.042), "custom": Price(0.042)}
    attempts, refused_at, processes = [], [], draw.choice([1, 2, 4])

    def process(calls):
        """A `Budget` stands for a process, since a fork or a restart makes a new holder."""
        stages = [
            lambda request, inner: inner(request.watched_by(attempts.append)),
            Budget(cap, price=prices, store=ledger),
        ]
        pipe = world.pipeline(provider=SystemOne(base_url="http://own"), stages=stages)

        def one_call():
            size = draw.choice([1, 1, 1, 20, 300])
            text = draw.choice([PROSE, "1234567890" * 4]) * size
            model = draw.choice(["dear", "cheap", f"m{draw.randrange(30)}"])
            task = world.start(pipe.evaluate(draw.choice([ONE, ONE, WIDE]), text, model=model))
            task.done.subscribe(lambda: note(task.result()))
            if draw.random() < 0.1:
                world.later(draw.uniform(0, 0.3), task.cancel)

        for _ in range(calls):
            world.later(draw.uniform(0, 8), one_call)
        return pipe

    def note(outcome):
        if getattr(outcome, "code", None) == "budget_exceeded":
            refused_at.append(sum(world.costs))

    for _restart in range(2):
        pipes = [process(120) for _ in range(processes)]
        world.run()
        for pipe in pipes:
            drive(pipe.close())
    bill, dearest = sum(world.costs), max(world.costs)
    unanswered = [each for each in attempts if each.was_sent and each.reply is None]
    estimates = shortfall = 0
    for each in unanswered:
        sent = {"state": each.request.state, "questions": each.request.questions.to_wire()}
        true_cost = tokens_in(sent) * RATE * (3 if each.request.model == "dear" else 1)
        # One of unknown cost is estimated later, at the rate of whichever model replies first.
        estimates += 5 * true_cost if each.cost is None else each.cost
        shortfall += max(0, true_cost - (each.cost or 0))
    assert bill <= cap + processes * dearest + shortfall + 1e-12
    assert ledger.spent("default", "all") <= bill + estimates + 1e-12
    leases = max(1, processes - 1) * 0.02 * cap
    assert all(spent + leases + estimates >= cap * 0.999 for spent in refused_at)
