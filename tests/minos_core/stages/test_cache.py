from enum import Enum

import pytest

from benchmarks.servers import Verdict
from minos_core import (
    Cache,
    DecisionTimeoutError,
    Fallback,
    Image,
    OpenRouter,
    QuestionSet,
    Send,
    TokenBucket,
    TypeSafe,
    Usage,
    Wait,
    box,
    choice,
)
from minos_core._stages.cache.store import MAX_PENDING_WRITES
from tests.support.driving import call, finish, pipeline
from tests.support.simulation import World
from tests.support.tickets import ANSWERS, KEY, PNG, TEXT, Team, Ticket, reply


class Shelf(dict):
    def set(self, key, value, ttl):
        self[key] = value


def is_hit(pipe, **options):
    return call(pipe, reply(), **options)[0].response.is_cached


def test_a_memory_hit_yields_no_effect_and_takes_no_permit():
    pipe = pipeline(cache=Cache(), limiter=TokenBucket(rate=1, burst=1))
    first, _ = call(pipe, reply())
    second, effects = call(pipe)
    assert (second, effects) == (first, [])
    assert first.response.is_cached is False
    assert second.response.is_cached is True
    assert (second.response.model, second.response.usage) == ("jev-1.14.0", Usage(283, 23))


def test_only_successes_are_kept_whichever_attempt_brought_them():
    pipe = pipeline(cache=Cache())
    assert call(pipe, reply({"answers": {}}))[0].kind == "InvalidResponse"
    assert not call(pipe, reply({}, 503), reply())[0].response.is_cached
    assert is_hit(pipe)


def test_entries_expire_and_the_least_recently_used_goes_first():
    pipe = pipeline(cache=Cache(ttl=10, max_entries=2))
    assert [is_hit(pipe, state=state) for state in "abacab"] == [0, 0, 1, 0, 1, 0]
    pipe.clock.advance(10)
    assert not is_hit(pipe, state="b")


def key_of(provider=None, prefix="minos:", options=("a", "b"), state='{"a":1}', **more):
    shelf = Shelf()
    questions = QuestionSet({"q": choice("?", options)})
    answer = {"answers": {"q": {"type": "choice", "choice": "a", "confidence": 1}}}
    pipe = pipeline(provider, cache=Cache(prefix=prefix, store=shelf))
    call(pipe, reply(answer), questions=questions, state=state, **more)
    [key] = shelf
    return key


def test_whatever_can_change_an_answer_changes_the_key():
    keys = [
        key_of(),
        key_of(model="other"),
        key_of(prefix="other:"),
        key_of(state={"a": 1}),
        key_of(options=("b", "a")),
        key_of(options={"a": "described", "b": None}),
        key_of(images=[Image(PNG)]),
        key_of(images=[Image(PNG + b"1")]),
        key_of(OpenRouter(api_key=KEY, base_url="https://api.typesafe.ai")),
        *(
            key_of(TypeSafe(api_key=KEY, **setting))
            for setting in (
                {"model": "another"},
                {"base_url": "https://other.test"},
                {"path": "/v2"},
                {"extra_body": {"user": "a"}},
                {"headers": {"X-Tenant": "a"}},
            )
        ),
    ]
    assert len(set(keys)) == len(keys)


def test_credentials_and_deadlines_do_not_change_the_key():
    other = TypeSafe(api_key="another-key", headers={"X-Api-Key": "gateway"})
    assert key_of(other) == key_of(model="jev-latest", deadline=5) == key_of()


@pytest.mark.parametrize(
    "credentials",
    [lambda key: {"api_key": key}, lambda key: {"headers": {"Authorization": f"Bearer {key}"}}],
    ids=["key", "header"],
)
def test_routes_with_credentials_of_their_own_share_entries_only_if_those_are_equal(credentials):
    spare = pipeline(TypeSafe(api_key=KEY, base_url="http://spare", env={}), stages=[Cache()])

    def is_hit_on_the_route(key):
        pipe = pipeline(stages=[Fallback(spare.with_options(**credentials(key)))])
        _, effects = call(pipe, reply({}, 502), reply())
        return not any(isinstance(each, Send) and "spare" in each.url for each in effects)

    assert [is_hit_on_the_route(key) for key in "aba"] == [False, False, True]


def test_an_entry_is_bound_to_the_callers_own_enum():
    twin = Enum("Twin", {team.name: team.value for team in Team})
    pipe, body = pipeline(cache=Cache()), {"answers": {"team": ANSWERS["team"]}}
    call(pipe, reply(body), questions=QuestionSet({"team": choice("?", Team)}))
    response, _ = call(pipe, questions=QuestionSet({"team": choice("?", twin)}))
    assert (response["team"].value, list(response["team"].probabilities)) == (twin.BILLING, [*twin])


# Users' stores hold these exact bytes. A later format must go on reading them.
KEY_1 = "minos:19cd8e1c5fac6880e4d4e053c0ea317ca003080be0c04a62f69c1f9badbf8813"
ENTRY_1 = (
    b"[1,1800000300.0,[[0.95],[0,0.79,[0.86,0.1,0.04]],[0,0.7,[0.8,0.2,0.0],0.2]],"
    b'["typesafe","jev-1.14.0",{"input_tokens":283,"output_tokens":23,"cost":null},'
    b"null,null,null,[],true]]"
)


def test_format_1_is_written_and_read():
    shelf = Shelf()
    first, _ = call(pipeline(cache=Cache(store=shelf)), reply())
    assert shelf == {KEY_1: ENTRY_1}
    again, _ = call(pipeline(cache=Cache(store=Shelf({KEY_1: ENTRY_1}))))
    assert again.response.to_dict() == first.response.to_dict() | {"is_cached": True}


def test_a_box_survives_the_store():
    shelf, questions = Shelf(), QuestionSet({"q": box("Where?")})
    sides = {"top": 0.1, "bottom": 0.2, "left": 0.3, "right": 0.4}
    body = reply({"answers": {"q": {"type": "box", "box": sides}}})
    first, _ = call(pipeline(cache=Cache(store=shelf)), body, questions=questions)
    assert call(pipeline(cache=Cache(store=shelf)), questions=questions)[0] == first


@pytest.mark.parametrize(
    "stored",
    [
        b"",
        b"\x80\x04garbage",
        "text",
        ENTRY_1[:-9],
        b"[2" + ENTRY_1[2:],
        ENTRY_1.replace(b"[0,0.79", b"[9,0.79"),
        ENTRY_1.replace(b"[0.95],", b""),
        ENTRY_1.replace(b"0.95", b"7"),
        ENTRY_1.replace(b"1800000300", b"1700000000"),
    ],
)
def test_a_damaged_newer_or_expired_entry_is_a_miss(stored):
    assert not is_hit(pipeline(cache=Cache(store=Shelf({KEY_1: stored}))))


@pytest.mark.parametrize(("local_ttl", "life"), [(None, 5), (60, 5), (2, 2)])
def test_a_copy_lives_no_longer_than_its_entry(local_ttl, life):
    shelf = Shelf({KEY_1: ENTRY_1})
    pipe = pipeline(cache=Cache(local_ttl=local_ttl, store=shelf))
    pipe.clock.advance(295)
    assert is_hit(pipe)
    shelf.clear()
    pipe.clock.advance(life - 0.01)
    assert is_hit(pipe)
    pipe.clock.advance(0.02)
    assert not is_hit(pipe)


def ten_identical_calls(**first_options):
    pipe = pipeline(cache=Cache(), retries=None)
    leader = pipe.evaluate(Ticket, TEXT, **first_options)
    assert isinstance(next(leader), Send)
    followers = [pipe.evaluate(Ticket, TEXT) for _ in range(9)]
    waits = list(map(next, followers))
    assert all(isinstance(wait, Wait) and not wait.signal.is_set for wait in waits)
    return pipe, leader, followers, waits[0].signal


@pytest.mark.parametrize("ending", ["cancelled", "deadline"])
def test_another_call_takes_over_from_the_first(ending):
    _, leader, (heir, *rest), signal = ten_identical_calls(deadline=1)
    if ending == "cancelled":
        leader.close()
    else:
        assert finish(leader, DecisionTimeoutError()).kind == "Timeout"
    assert signal.is_set
    assert isinstance(heir.send(None), Send)
    assert all(isinstance(flow.send(None), Wait) for flow in rest)
    assert not finish(heir, reply()).response.is_cached
    assert [finish(flow).response.is_cached for flow in rest] == [True] * 8


def test_a_failure_reaches_each_waiter_as_its_own_copy_and_is_forgotten():
    pipe, leader, followers, _ = ten_identical_calls()
    errors = [finish(leader, reply({}, 500)), *map(finish, followers)]
    assert {(error.kind, error.status) for error in errors} == {("Server", 500)}
    assert len(set(map(id, errors))) == 10
    assert not is_hit(pipe)


def test_a_waiter_keeps_its_own_deadline():
    pipe, _leader, *_ = ten_identical_calls()
    hurried = pipe.evaluate(Ticket, TEXT, deadline=2)
    assert next(hurried).timeout == 2
    assert finish(hurried).kind == "Timeout"


def test_a_failing_store_is_paused_and_logged_once(events):
    class Broken:
        calls = 0

        def get(self, *arguments):
            self.calls += 1
            raise ConnectionError

        set = get

    store = Broken()
    pipe = pipeline(cache=Cache(store=store))
    assert not any(is_hit(pipe, state=str(number)) for number in range(50))
    assert store.calls == 2
    pipe.clock.advance(2)
    is_hit(pipe)
    assert store.calls == 4
    for [record] in (events(1007), events(1008)):
        assert (record.provider, record.exc_info[0]) == ("typesafe", ConnectionError)


def test_pending_writes_are_bounded():
    pipe, waited = pipeline(cache=Cache(store=Shelf())), []
    for number in range(MAX_PENDING_WRITES + 2):
        flow = pipe.evaluate(Ticket, str(number))
        next(flow)
        flow.send(None)
        waited.append(flow.send(reply()).on_done is None)
        finish(flow)
    assert waited == [False] * MAX_PENDING_WRITES + [True] * 2


@pytest.mark.parametrize(
    "settings",
    [{"ttl": 0}, {"ttl": 366 * 86400}, {"local_ttl": 366 * 86400}, {"store": "redis://"}],
)
def test_a_wrong_setting_names_itself(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Cache(**settings)


def test_a_waiter_takes_over_the_retry_that_the_leaders_deadline_left_out():
    pipe = pipeline(cache=Cache())
    leader, waiter = pipe.evaluate(Ticket, TEXT, deadline=0.4), pipe.evaluate(Ticket, TEXT)
    next(leader), next(waiter)
    assert finish(leader, reply({}, 503)).kind == "Overloaded"
    assert isinstance(waiter.send(None), Send)


def test_a_waiter_is_not_given_answers_bound_to_another_set():
    pipe, twin = pipeline(cache=Cache()), QuestionSet.from_wire(QuestionSet.of(Ticket).to_wire())
    leader, waiter = pipe.evaluate(Ticket, TEXT), pipe.evaluate(twin, TEXT)
    next(leader), next(waiter)
    refusal = reply({"answers": {**ANSWERS, "mood": {"type": "refusal"}}})
    assert finish(leader, refusal).answers["team"].value is Team.BILLING
    waiter.send(None)
    assert finish(waiter, refusal).answers["team"].value == "billing"


def test_calls_that_cannot_outlast_a_retry_after_fail_together():
    world = World(
        lambda state, now, url: Verdict(429 if now < 1 else 200, 0.1, {"retry-after": "9"})
    )
    pipe = world.pipeline(cache=Cache())
    calls = [world.start(pipe.evaluate(Ticket, "a", deadline=d)) for d in [5] * 200 + [30]]
    world.run(until=0.15)
    assert [call.result().retry_after for call in calls[:200]] == [9] * 200
    world.run()
    assert calls[200].result().is_urgent.value is True
    assert len(world.sent) == 3
