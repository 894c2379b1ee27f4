import logging

import pytest

from minos_core import Budget, DisposedError, Logging, OpenAI, standard_stages
from tests.support.driving import call, drive, pipeline
from tests.support.programs import python
from tests.support.tickets import KEY, TEXT, Ticket, reply

STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "event_id", "event_name"}


def summary(record):
    fields = {name: value for name, value in vars(record).items() if name not in STANDARD}
    assert all(f"{name}={value}" in record.getMessage() for name, value in fields.items())
    return record.event_id, record.event_name, record.levelname, fields


def test_a_retry_and_then_success(events):
    call(pipeline(), reply({}, 429, {"retry-after": "2"}), reply())
    retry = {"attempt": 1, "error_kind": "RateLimited", "status_code": 429, "retry_after": 2}
    success = {
        "operation": "evaluate-set",
        "model": "jev-latest",
        "provider": "typesafe",
        "question_count": 3,
        "duration_ms": 2000,
        "cached": False,
    }
    assert list(map(summary, events())) == [
        (1003, "AttemptRetrying", "WARNING", retry),
        (1001, "EvaluationSucceeded", "DEBUG", success),
    ]


def test_a_failure_is_logged_once_after_its_retries(events):
    failure = reply({"message": "their words"}, 500, {"x-request-id": "r-1"})
    call(pipeline(random=lambda: 0), failure, failure, failure)
    assert [record.attempt for record in events(1003)] == [1, 2]
    fields = {
        "operation": "evaluate-set",
        "model": "jev-latest",
        "error_kind": "Server",
        "status_code": 500,
        "request_id": "r-1",
        "duration_ms": 1500,
        "error_message": "The provider failed (HTTP 500).",
    }
    assert list(map(summary, events(1002))) == [(1002, "EvaluationFailed", "WARNING", fields)]


def test_raw_calls_and_listings_are_logged_even_with_no_stages(events):
    pipe = pipeline(stages=[])
    drive(pipe.evaluate_raw({"state": TEXT, "questions": {"q": {}}}), reply())
    drive(pipe.list_models(), reply({"models": [{"name": "a"}]}))
    drive(pipeline(OpenAI(api_key=KEY)).list_models())
    raw, listed, failed = map(summary, events())
    assert (raw[3]["operation"], raw[3]["question_count"]) == ("evaluate", 1)
    fields = {"provider": "typesafe", "model_count": 1, "duration_ms": 0}
    assert listed == (1004, "ModelsListed", "DEBUG", fields)
    assert failed[:3] == (1005, "ModelsListFailed", "WARNING")
    assert (failed[3]["provider"], failed[3]["error_kind"]) == ("openai", "Unsupported")


def test_an_exception_is_logged_and_goes_on_unchanged(events):
    flow, bug = pipeline().evaluate(Ticket, TEXT), KeyError("bug")
    next(flow)
    with pytest.raises(KeyError) as caught:
        flow.throw(bug)
    [record] = events()
    assert summary(record) == (1006, "UnexpectedException", "ERROR", {"operation": "evaluate-set"})
    assert caught.value is record.exc_info[1] is bug


def test_interruptions_argument_checks_and_closing_log_nothing(events):
    flow = pipeline().evaluate(Ticket, TEXT)
    next(flow)
    with pytest.raises(KeyboardInterrupt):
        flow.throw(KeyboardInterrupt())
    with pytest.raises(ValueError, match="deadline"):
        call(pipeline(), deadline="soon")
    call(pipeline(), DisposedError())
    assert events() == []


def test_the_level_is_followed_from_the_next_call(caplog):
    pipe, inner_flow = pipeline(), object()
    with caplog.at_level(logging.CRITICAL, "minos"):
        assert Logging()(None, lambda request: inner_flow) is inner_flow
        call(pipe, reply({}, 400))
    with caplog.at_level(logging.DEBUG, "minos"):
        call(pipe, reply())
    assert [record.event_id for record in caplog.records] == [1001]


def test_silent_until_the_app_configures_logging():
    program = "from tests.support.driving import *; call(pipeline(), reply({}, 400))"
    assert python("-c", program).stderr == ""


def test_a_spent_budget_is_not_logged_as_a_rate_limit(events):
    pipe = pipeline(stages=standard_stages(budget=Budget(1e-9)))
    call(pipe, reply())
    assert call(pipe)[0].code == "budget_exceeded"
    assert [each.error_message for each in events(1002)] == ["A spending budget stopped the call."]
