"""Stages and providers of the user's own, on every driver."""

import threading
from types import MappingProxyType

import anyio
import pytest

from minos_core import (
    Cache,
    DecisionError,
    DecisionResponse,
    Escalate,
    Fallback,
    Invoke,
    Metadata,
    Model,
    Pipeline,
    Provider,
    QuestionSet,
    Retries,
    Send,
    ServerError,
    TypeSafe,
    Usage,
    gather,
    noul,
    standard_stages,
)
from minos_core.authoring import finished
from minos_core.testing import FakeClock, FakeProvider
from tests.support.clients import DRIVERS
from tests.support.server import echo, http, wait_for
from tests.support.tickets import FAKE_ANSWERS, KEY, TEXT, Team, Ticket, body_with

pytestmark = pytest.mark.stacks(DRIVERS)


class Answering(Provider):
    def __init__(self, answer):
        self.answer, self.calls = answer, 0

    def evaluate(self, request, runtime):
        self.calls += 1
        yield from ()
        return self.answer(request)


@pytest.mark.parametrize("place", [0, 3, 4], ids=["outermost", "in the cache", "in the retries"])
def test_a_state_that_a_stage_changes_in_place_is_what_is_sent(make, server, place):
    def redact(request, inner):
        request.state["card"]["number"] = "x"
        return inner(request)

    stages = standard_stages(cache=Cache())
    stages.insert(place, redact)
    server.script(http({}, 500))
    mine = {"card": {"number": "4111"}}
    client = make(server.provider(), stages=stages, clock=FakeClock())
    client.evaluate(Ticket, mine)
    client.evaluate(Ticket, MappingProxyType({"card": {"number": "4222"}, "view": 1}))
    assert [r.json["state"]["card"] for r in server.requests] == [{"number": "x"}] * 3
    assert mine == {"card": {"number": "4111"}}


def test_one_stage_can_see_every_provider_and_is_closed_once(make, server):
    class Audit:
        def __init__(self):
            self.seen, self.closed = [], 0

        def __call__(self, request, inner):
            self.seen.append(inner.metadata.provider)
            return inner(request)

        def close(self):
            self.closed += 1

    shared, routed = Audit(), Audit()
    third = Pipeline(FakeProvider(**FAKE_ANSWERS), stages=[routed])
    spare = Pipeline(FakeProvider(**FAKE_ANSWERS), stages=[Escalate(third, 1), shared])
    server.default = http({}, 500)
    client = make(server.provider(), stages=[Fallback(spare), shared])
    client.evaluate(Ticket, TEXT)
    client.close()
    assert (shared.seen, shared.closed, routed.closed) == (["typesafe", "fake"], 1, 1)


class Mine(DecisionError):
    pass


class Named(DecisionError):
    kind = "Named"

    def __init__(self, reason):
        self.reason = reason


@pytest.mark.parametrize(("error", "kind"), [(Mine, "Other"), (Named, "Named")])
@pytest.mark.parametrize("is_raised", [False, True])
def test_an_error_class_of_ones_own(make, events, otel, error, kind, is_raised):
    def refuse(request, inner):
        if is_raised:
            raise error("no")
        return finished(error("no"))

    spare = Pipeline(FakeProvider(), stages=[refuse])
    stages = [*standard_stages(routing=[Fallback(spare)], cache=Cache()), refuse]
    outcome = make(FakeProvider(), stages=stages).try_evaluate(Ticket, TEXT)
    assert (type(outcome), outcome.kind, str(outcome)) == (error, kind, "no")
    assert events(1002)[0].error_kind == otel.spans()[0].attributes["error.type"] == kind
    assert events(1006) == []


@pytest.fixture
def stuck():
    release = threading.Event()
    yield lambda: release.wait(60)
    release.set()


@pytest.mark.parametrize("is_async", [False, True])
def test_an_invoke_ends_at_the_deadline(make, stuck, events, is_async):
    async def sleeps():
        await anyio.sleep(60)

    def slow(request, inner):
        yield Invoke(sleeps if is_async else stuck)

    client = make(FakeProvider(), stages=[*standard_stages(), slow])
    assert client.try_evaluate(Ticket, TEXT, deadline=0.1).kind == "Timeout"
    assert ([event.error_kind for event in events(1002)], events(1006)) == (["Timeout"], [])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_background_invoke_has_its_timeout_and_a_broken_on_done_is_logged(
    make, stuck, events, is_async
):
    told = []

    async def sleeps():
        await anyio.sleep(60)

    def on_done(error):
        told.append(type(error))
        raise ZeroDivisionError

    def background(request, inner):
        yield Invoke(sleeps if is_async else stuck, timeout=0.05, on_done=on_done)
        return (yield from inner(request))

    client = make(FakeProvider(**FAKE_ANSWERS), stages=[background])
    for count in (1, 2):
        client.evaluate(Ticket, TEXT)
        wait_for(lambda count=count: len(events(1006)) == count)
    assert told == [TimeoutError] * 2


@pytest.mark.async_only
def test_a_loop_of_cache_hits_can_be_cancelled(make):
    client = make(FakeProvider(**FAKE_ANSWERS), cache=Cache()).client

    async def spin():
        with anyio.move_on_after(0.02) as scope:
            for _ in range(1_000_000):
                await client.evaluate(Ticket, TEXT)
        return scope.cancelled_caught

    assert make.run(spin)


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: DecisionResponse(request.questions, {**FAKE_ANSWERS, "team": "a-secret"}),
        lambda request: DecisionResponse(QuestionSet({"other": noul("?")}), {"other": 1}),
        lambda request: FAKE_ANSWERS,
    ],
    ids=["never offered", "other questions", "no response"],
)
def test_a_providers_answer_that_does_not_fit_is_an_outcome(make, events, answer):
    assert make(Answering(answer)).try_evaluate(Ticket, TEXT).kind == "InvalidResponse"
    stages = standard_stages(routing=[Fallback(FakeProvider(**FAKE_ANSWERS))])
    assert make(Answering(answer), stages=stages).evaluate(Ticket, TEXT).is_urgent
    assert "a-secret" not in repr([vars(event) for event in events()])


def test_a_provider_may_keep_a_counter_and_rotate_its_token(make, server):
    class Counting(TypeSafe):
        calls = 0

        def evaluate(self, request, runtime):
            self.calls += 1
            return super().evaluate(request, runtime)

    class Rotating(Provider):
        def __init__(self):
            self.headers = {}
            self.view = MappingProxyType(self.headers)

        def evaluate(self, request, runtime):
            self.headers["Authorization"] = request.state
            yield Send("POST", server.url, self.view, b"{}", runtime.timeout)
            return DecisionResponse(request.questions, FAKE_ANSWERS)

    counting, rotating = make(Counting(api_key=KEY, base_url=server.url)), make(Rotating())
    for token in "abc":
        rotating.evaluate(Ticket, token)
        counting.evaluate(Ticket, token)
    assert [r.headers["authorization"] for r in server.requests[::2]] == list("abc")
    assert counting.provider.calls == 3


def test_a_response_subclass_still_gives_the_typed_result(make):
    class Special(DecisionResponse):
        pass

    provider = Answering(lambda request: Special(request.questions, FAKE_ANSWERS))
    assert make(provider).evaluate(Ticket, TEXT).team.value is Team.BILLING


def test_a_refusal_that_was_paid_for_keeps_its_usage(make, server):
    server.default = http(body_with("mood", type="refusal"))
    assert make(server.provider()).try_evaluate(Ticket, TEXT).usage == Usage(283, 23)
    eager = Fallback(server.provider(), should_fall_back=lambda error: True)
    client = make(server.provider(), stages=[eager])
    assert client.try_evaluate(Ticket, TEXT).usage == Usage(566, 46)
    server.script(server.default, http())
    assert client.evaluate(Ticket, TEXT).response.usage == Usage(566, 46)
    server.script(http())
    client = make(server.provider(), stages=[Escalate(server.provider(), 0.75)])
    assert client.evaluate(Ticket, TEXT).response.usage == Usage(566, 46)


def test_split_runs_inside_the_cache_and_outside_the_retries(make, otel):
    class OneAtATime(Answering):
        metadata = Metadata("single")

        def split(self, request, ask):
            names = list(request.questions)
            sets = [QuestionSet({name: request.questions[name]}) for name in names]
            parts = yield from gather(ask(request.replace(questions=each)) for each in sets)
            answers = {name: part[name] for name, part in zip(names, parts, strict=True)}
            return DecisionResponse(request.questions, answers)

        def list_models(self, request, runtime):
            return finished([Model("only")])

    def answer(request):
        if "team" in request.questions and request.attempt == 0:
            return ServerError()
        return DecisionResponse(request.questions, FAKE_ANSWERS)

    client = make(OneAtATime(answer), cache=Cache(), retries=Retries(initial_backoff=0.01))
    hits = [client.evaluate(Ticket, TEXT).response.is_cached for _ in range(2)]
    assert (hits, client.provider.calls, len(otel.spans())) == ([False, True], 4, 2)
    assert client.list_models() == [Model("only")]


def test_a_raw_choice_with_no_criteria_is_not_sent(make, server):
    server.default = echo
    with pytest.raises(DecisionError, match="the choice 'q' needs criteria"):
        make(server.provider()).evaluate_raw({"state": "x", "questions": {"q": {"type": "choice"}}})
    assert server.requests == []
