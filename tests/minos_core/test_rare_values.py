"""Values that are allowed but seldom met."""

import copy
import gzip
import ipaddress
import logging
import sys
from collections import deque
from datetime import timedelta
from decimal import Decimal
from pathlib import PurePosixPath

import pandas as pd
import pytest
from opentelemetry import metrics, trace

import minos_core as core
from minos_core import (
    Box,
    Criterion,
    DecisionResponse,
    QuestionSet,
    ReplyReader,
    box,
    choice,
    noul,
)
from minos_core._flow.request import Context
from minos_core._support import fork
from minos_core.authoring import as_text
from minos_core.internal import now_and_after_fork
from minos_core.testing import FakeProvider
from tests.support.driving import call, json_sent, pipeline, read, request_of
from tests.support.tickets import BODY, FAKE_ANSWERS, KEY, PNG, Team, Ticket, body_with, reply

WHERE = QuestionSet({"q": box("Where?")})


class Count(int):
    pass


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (Count(3), 3),
        (deque(range(2)), [0, 1]),
        (PurePosixPath("a/b"), "a/b"),
        (timedelta(seconds=90), "PT90S"),
        (ipaddress.ip_address("10.0.0.1"), "10.0.0.1"),
    ],
)
def test_a_state_is_sent_as_its_plain_value(value, sent):
    assert json_sent(state=[value])["state"] == [sent]


@pytest.mark.parametrize(
    ("value", "words"),
    [({(1, 2): 3}, "a key"), (Decimal("NaN"), "cannot hold"), (pd.NaT, "missing time")],
)
def test_a_state_with_no_plain_value(value, words):
    assert words in call(pipeline(), state=[value])[0].message


def test_one_option_or_level_is_certain():
    wire = {"c": {"type": "choice", "criteria": ["a"]}, "s": {"type": "score", "criteria": ["a"]}}
    response = DecisionResponse(QuestionSet.from_wire(wire, warn=False), {"c": "a", "s": 0})
    assert [answer.confidence for answer in response.values()] == [1, 1]


def test_odd_probabilities():
    unknown_option = body_with("team", probabilities={"billing": 0.8, "sales": 0.1, "legal": 0.1})
    assert "'legal', which was never offered" in read(unknown_option).message
    none = read(body_with("team", probabilities={"billing": 0})).team.probabilities
    assert (len(none), none.get(Team.BILLING)) == (0, None)


def test_boxes(otel):
    assert "has no 'box'" in read({"answers": {"q": {"type": "box"}}}, WHERE).message
    assert call(pipeline(FakeProvider(q=Box(0, 1, 0, 1))), questions=WHERE)[0]["q"].bottom == 1
    assert "minos.answer.certainty" not in otel.metrics()
    lenient = core.OpenAI(api_key=KEY, env={}, capabilities={"kinds": {"box"}})
    assert json_sent(lenient, WHERE)["questions"] == [
        {"type": "box", "name": "q", "instructions": "Where?"}
    ]
    assert read({"answers": [{"type": "box"}]}, WHERE, lenient).kind == "InvalidResponse"


def test_reprs_equality_and_hashes():
    questions = QuestionSet({"q": noul("Ok?")})
    response = DecisionResponse(questions, {"q": 1.0})
    assert repr(questions) == "QuestionSet({'q': noul('Ok?')})"
    assert repr(response) == "DecisionResponse({'q': Noul(probability=1.0)}, model=None)"
    assert repr(core.Image(PNG)) == "Image(png, 24 bytes)"
    assert repr(core.Invoke(print, ("secret",))) == "Invoke(print)"
    assert repr(core.Retries()).startswith("Retries(max_retries=2, ")
    assert 1 not in (questions, response, Ticket(DecisionResponse(Ticket, FAKE_ANSWERS)))
    assert len({questions, QuestionSet({"q": noul("Ok?")})}) == 1
    assert len({Context({"a": []}), Context({"a": []})}) == 1
    assert len(Context({"a": 1})) == 1
    described = choice("?", {"a": Criterion("Cats", not_for=["dogs"])}).criteria["a"]
    assert as_text(described) == "Cats\nNot for: dogs"


def test_without_pydantic_there_is_no_serializer(monkeypatch):
    monkeypatch.delitem(sys.modules, "pydantic_core", raising=False)
    assert not hasattr(DecisionResponse(Ticket, FAKE_ANSWERS), "__pydantic_serializer__")


@pytest.mark.parametrize(
    ("encoding", "data", "words"),
    [
        ("br", b"", "unknown encoding"),
        ("gzip", gzip.compress(b"a")[:-3], "cut short"),
        ("gzip", gzip.compress(b"a") + b"junk", "damaged"),
    ],
    ids=["unknown", "cut", "followed"],
)
def test_a_body_that_cannot_be_unpacked(encoding, data, words):
    reader = ReplyReader(request_of())
    with reader.span(), pytest.raises(core.DecisionError, match=words):
        reader.start(200, {"content-encoding": encoding})
        reader.feed(data)
        reader.finish()


def test_a_fork_resets_what_is_alive(monkeypatch):
    class Part:
        resets = 0

        def reset(self):
            self.resets += 1

    monkeypatch.setattr(fork, "_resets", {0: (lambda: None, None)})
    now_and_after_fork((part := Part()).reset)
    fork._reset_all()
    assert part.resets == 2


@pytest.mark.parametrize(
    ("module", "name"), [(trace, "_TRACER_PROVIDER"), (metrics._internal, "_METER_PROVIDER")]
)
def test_only_one_kind_of_signal_is_installed(otel, monkeypatch, module, name):
    monkeypatch.setattr(module, name, None)
    call(pipeline(), reply())
    assert (bool(otel.spans()), bool(otel.metrics())) == (module is not trace, module is trace)


def test_two_telemetry_stages_count_an_attempt_once(otel):
    stages = [core.Telemetry(), core.Telemetry(), core.CircuitBreaker()]
    call(pipeline(FakeProvider(**FAKE_ANSWERS), stages=stages))
    assert [point.value for point in otel.points("minos.attempts")] == [1]
    assert {"gen_ai.provider.name": "fake"} in [
        p.attributes for p in otel.points("minos.circuit.state")
    ]


def test_at_the_level_error_nothing_is_logged(caplog):
    caplog.set_level(logging.ERROR, "minos")
    call(pipeline(), reply({}, 500), reply(BODY))
    assert caplog.records == []


def test_a_state_that_changed_meanwhile_reaches_a_stage_as_it_was():
    state, seen = {"n": 1}, []

    def watch(request, inner):
        seen.append(copy.copy(request.state))
        return inner(request)

    flow = pipeline(stages=[core.Retries(), watch]).evaluate(Ticket, state)
    next(flow)
    state["n"] = 2
    flow.send(reply({}, 500))
    flow.send(None)
    assert seen == [{"n": 1}] * 2
