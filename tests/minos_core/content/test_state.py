import dataclasses
import datetime
import json
from enum import StrEnum

import msgspec
import numpy as np
import pydantic
import pytest

from minos_core import Image, Limits, ValidationError
from tests.support.driving import call, json_sent, pipeline, request_of
from tests.support.programs import python
from tests.support.tickets import Team, Ticket


class Shouted(str):
    def __str__(self):
        return "LOUD"


@dataclasses.dataclass
class Order:
    total: float


class Renamed(msgspec.Struct, rename="camel"):
    order_total: float


class Customer(pydantic.BaseModel):
    since: datetime.date
    score: float = 1.0


@pytest.mark.parametrize(
    ("state", "plain"),
    [
        (Shouted("quiet"), "quiet"),
        ([np.int64(3), np.float32(0.5), np.bool_(True), np.str_("a")], [3, 0.5, True, "a"]),
        (np.array([[1, 2]]), [[1, 2]]),
        ([np.datetime64("2026-01-02T03:04:05", "ns")], ["2026-01-02T03:04:05"]),
        ([Team.SALES, StrEnum("Plan", ["pro"]).pro], ["Prices and plans", "pro"]),
        ({"day": datetime.date(2026, 1, 2), 5: ()}, {"day": "2026-01-02", "5": []}),
        ({"b", "c", "a"}, ["a", "b", "c"]),
        (Order(1.5), {"total": 1.5}),
        (Renamed(1.5), {"orderTotal": 1.5}),
        (Customer(since=datetime.date(2026, 1, 2)), {"since": "2026-01-02", "score": 1.0}),
        (msgspec.Raw(b'{"a":1}'), {"a": 1}),
    ],
)
def test_rich_values_are_sent_as_their_plain_ones(state, plain):
    assert request_of(state=state).body == request_of(state=plain).body
    assert json_sent(state=state)["state"] == plain


def test_sets_give_the_same_bytes_in_every_process():
    program = """
from tests.support.driving import request_of
print(request_of(state={"tags": {"a", "b", "c", 1, None, frozenset("xyz")}}).body)
"""
    bodies = {python("-c", program, env={"PYTHONHASHSEED": seed}).stdout for seed in "123"}
    assert len(bodies) == 1


def cycle():
    state = {"self": []}
    state["self"].append(state)
    return state


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"items": [1, float("nan")]}, "state['items'][1] is nan"),
        (Order(float("inf")), "state['total'] is inf"),
        (Renamed(float("nan")), "state['order_total'] is nan"),
        ([np.float32("nan")], "state[0] is nan"),
        (Customer(since=datetime.date.min, score=float("nan")), "state['score'] is nan"),
        ("half \ud83d", "surrogate pair at character 5"),
        ({"file": b"raw"}, "state['file'] is bytes"),
        (b"raw", "state is bytes"),
        (None, "not None"),
        (5, "not int"),
        (cycle(), "a cycle"),
        ({1: "a", "1": "b"}, "two keys"),
        ([object()], "state[0] is of type object"),
        (msgspec.Raw(b'{"a":'), "does not hold JSON"),
    ],
)
def test_what_json_cannot_hold_is_named(state, words):
    error, effects = call(pipeline(), state=state)
    assert (type(error), error.status, effects) == (ValidationError, None, [])
    assert words in error.message


def test_nesting_is_a_setting():
    pipe = pipeline(limits=Limits(max_depth=2))
    assert call(pipe, state=[[[1]]])[0].kind == "Validation"
    assert json.loads(next(pipe.evaluate(Ticket, [[1]])).body)["state"] == [[1]]


def test_bytes_that_are_not_an_image_are_rejected():
    with pytest.raises(ValueError, match="not a PNG"):
        Image(b"%PDF-1.7")
