"""Wrong settings and wrong use get an error that names the cause."""

import pytest

import minos_core as core
from minos_core import (
    DecisionResponse,
    HttpConnection,
    Image,
    QuestionSet,
    box,
    choice,
    noul,
    score,
)
from minos_core.testing import FakeProvider
from tests.support.driving import call, drive, pipeline, request_of
from tests.support.tickets import ANSWERS, FAKE_ANSWERS, TEXT, Ticket, reply

URL = "http://own"


def start_twice():
    connection = HttpConnection()
    connection.start(request_of())
    connection.start(request_of())


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda: core.Pipeline(core.TypeSafe), r"write TypeSafe\(\)"),
        (lambda: core.SystemOne(), "needs a base_url"),
        (lambda: core.SystemOne(base_url="http://["), "must be an http"),
        (lambda: core.SystemOne(base_url=URL, headers={"a b": "c"}), "a header's name"),
        (lambda: core.SystemOne(base_url=URL, extra_body={"a": b""}), "is bytes"),
        (lambda: core.Capabilities(kinds={"essay"}), "a collection out of"),
        (lambda: core.Capabilities(images="yes"), "True or False"),
        (lambda: core.Cache(prefix=1), "prefix must be"),
        (lambda: core.Retries(should_retry=True), "must be a function"),
        (lambda: core.Fallback(FakeProvider(), should_fall_back=True), "must be a function"),
        (lambda: QuestionSet([noul("?")]), "takes a mapping"),
        (lambda: QuestionSet.from_wire([]), "not list"),
        (lambda: QuestionSet.of("text"), "the questions come first"),
        (lambda: QuestionSet({1: noul("?")}), "must be a string"),
        (lambda: QuestionSet({"q": score("?", "low")}), "MIN102"),
        (lambda: QuestionSet({"q": score("?", {1.5: "a", 2.5: "b"})}), "MIN102"),
        (lambda: DecisionResponse(QuestionSet({"q": box("?")}), {"q": 1}), "expected a Box"),
        (
            lambda: DecisionResponse(QuestionSet({"q": choice("?", ["a"])}), {"q": {"a": 0}}),
            "any probability",
        ),
        (lambda: DecisionResponse(Ticket, FAKE_ANSWERS)[noul("Another?")], "Another"),
        (lambda: call(pipeline(), context=[1]), "context must be a mapping"),
        (lambda: call(pipeline(), images=["a.png"]), "must hold Image"),
        (lambda: call(pipeline(), None), "answer a Send with"),
        (lambda: core.Task().result(), "has not ended"),
        (lambda: HttpConnection().receive(b""), "no request is waiting"),
        (start_twice, "cannot carry another"),
    ],
)
def test_it_raises(wrong, words):
    with pytest.raises(
        (ValueError, TypeError, LookupError, RuntimeError, core.DecisionError), match=words
    ):
        wrong()


def test_a_base_class_without_questions_cannot_be_asked():
    class Base(core.Questions):
        pass

    assert call(pipeline(), questions=Base)[0].kind == "InvalidQuestions"


def test_a_fake_rejects_what_a_provider_would():
    assert call(pipeline(FakeProvider(**FAKE_ANSWERS)), state=b"")[0].kind == "Validation"


def test_raw_calls_are_checked_both_ways():
    body, pipe = {"state": TEXT, "questions": {"q": {"type": "noul"}}}, pipeline(retries=None)
    assert "is bytes" in drive(pipe.evaluate_raw(body | {"state": b""}))[0].message
    assert "must be a string" in drive(pipe.evaluate_raw(body | {"model": 1}))[0].message
    assert drive(pipe.evaluate_raw(body, deadline=0))[0].code == "not_sent"
    deep = b'{"answers": {}, "x": %b}' % (b"[" * 99 + b"]" * 99)
    assert drive(pipe.evaluate_raw(body), reply(deep))[0].kind == "InvalidResponse"


def test_a_slow_image_ends_at_the_deadline():
    flow = pipeline().evaluate(Ticket, TEXT, images=[Image("slow.png")], deadline=2)
    assert next(flow).timeout == 2
    with pytest.raises(StopIteration) as ended:
        flow.throw(TimeoutError())
    assert ended.value.value.kind == "Timeout"


@pytest.mark.parametrize("name", ["team", "mood"])
def test_an_answer_without_its_value(name):
    answers = ANSWERS | {name: {"type": ANSWERS[name]["type"], "confidence": 1}}
    assert "has no" in call(pipeline(), reply({"answers": answers}))[0].message
