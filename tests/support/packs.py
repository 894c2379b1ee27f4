"""Reads a request as a provider would, whether or not it is a pack."""

import json
import re

from benchmarks.servers import Verdict
from minos_core import SystemOne
from tests.support.server import http
from tests.support.simulation import World


def is_pack(state):
    return isinstance(state, dict) and "item_1" in state


def rows_in(state):
    if not is_pack(state):
        return [state]
    return [row for name, row in state.items() if name.startswith("item_")]


def row_for(question, state):
    """The row that a question is about. In a pack it must name exactly one."""
    if not is_pack(state):
        return state
    (name,) = re.findall(r"item_\d+", json.dumps(question))
    return state[name]


def number_in(row):
    return int(re.search(r"\d+", json.dumps(row) + " 0")[0])


def answer_for(question, row):
    """An answer of any kind that follows from the first number in `row`."""
    number, kind = number_in(row), question["type"]
    if kind == "noul":
        return {"type": kind, "noul": 0.9 if number % 2 else 0.1}
    criteria = question["criteria"]
    keys = list(criteria) if kind == "choice" else list(map(str, range(len(criteria))))
    pick = keys[number % len(keys)]
    spread = {key: float(key == pick) for key in keys}
    value = {"choice": pick} if kind == "choice" else {"score": float(pick)}
    return {"type": kind, **value, "confidence": 1.0, "probabilities": spread}


def reply_to(sent, answer=answer_for):
    """`answer` may give None, to leave a question unanswered."""
    questions, state = sent["questions"], sent["state"]
    answers = {name: answer(each, row_for(each, state)) for name, each in questions.items()}
    usage = {"input_tokens": 260 + 7 * len(questions), "output_tokens": 5, "cost": 0.01}
    return {"model": "m", "answers": {k: v for k, v in answers.items() if v}, "usage": usage}


def answer_packs(request):
    """A step for the scripted server."""
    return http(reply_to(request.json))


class PackingWorld(World):
    """`status_for(rows)` is a request's status, and `answer(question, row, depth)` an answer."""

    def __init__(self, status_for=lambda rows: 200, answer=None):
        answer = answer or (lambda question, row, depth: answer_for(question, row))

        def body_for(sent, url):
            self.bodies.append(sent)
            depth = len(rows_in(sent["state"]))
            return json.dumps(reply_to(sent, lambda q, row: answer(q, row, depth))).encode()

        super().__init__(
            lambda state, now, url: Verdict(status_for(rows_in(state)), 0.05), body_for
        )
        self.bodies = []

    @property
    def depths(self):
        return [len(rows_in(state)) for _, state, _ in self.sent]

    def ask(self, states, questions, capabilities=None, **settings):
        """Runs a batch to its end."""
        provider = SystemOne(base_url="http://first", capabilities=capabilities)
        batch = self.batch(states, questions=questions, **{"provider": provider, **settings})
        self.run()
        return batch
