import csv
import json

import pytest

from minos_client import Client
from minos_core import Cache, QuestionSet, choice, noul
from minos_local import Local
from tests.support.programs import SMALL_MODEL, public_data, python

TOPIC = QuestionSet({"topic": choice("What is it about?", ["cooking", "travel", "banking"])})
TRIP = "Book me a flight to Rome."
# The command, with the small model as its default so that no test downloads the large one.
COMMAND = f"""
import sys, minos_local._provider as provider, minos_cli
provider.DEFAULT_MODEL = {SMALL_MODEL!r}
if sys.argv.pop(1) == "no encoder":
    sys.modules["onnxruntime"] = None
minos_cli.main()
"""


@pytest.mark.slow
def test_150_options_take_three_hypotheses_and_are_mostly_right(small_model, encoder):
    with public_data("data/clinc150-train.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    questions = QuestionSet({"q": choice("About?", sorted({row["intent"] for row in rows}))})
    client = Client(Local(small_model, blend=True))
    answers = [(client.evaluate(questions, row["text"]), row["intent"]) for row in rows[:25]]
    assert sum(answer["q"].value == right for answer, right in answers) >= 14
    assert max(answer.usage.input_tokens for answer, _ in answers) < 3 * 50


def test_it_keeps_its_answers_apart_and_changes_only_choices(small_model, encoder):
    questions, cache = QuestionSet({**TOPIC, "trip": noul("Is it about a trip?")}), Cache()
    plain, blended = (
        Client(Local(small_model, blend=blend), cache=cache).evaluate(questions, "Pay for my trip")
        for blend in (False, True)
    )
    assert (blended.is_cached, blended["trip"]) == (False, plain["trip"])
    assert blended["topic"].probabilities != plain["topic"].probabilities


@pytest.mark.parametrize("text", [f"{TRIP} " * 50, "จองตั๋วเครื่องบิน"], ids=["long", "Thai"])
def test_it_answers_texts_that_only_entailment_can_read_whole(small_model, encoder, text):
    client = Client.from_config({"provider": "local", "model": small_model, "blend": True})
    assert client.provider.identity == Local(small_model, blend=True).identity
    assert sum(client.evaluate(TOPIC, text)["topic"].probabilities.values()) == pytest.approx(
        1, 0.01
    )


@pytest.mark.slow
def test_the_command_blends_unless_it_cannot_or_is_told_not_to(small_model, encoder, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(TOPIC.to_wire()))
    (tmp_path / "in.txt").write_text("I want to pay for my trip")

    def run(machine, *more):
        arguments = "run", "q.json", "in.txt", "-o", "out.csv", "--column", "text", *more
        done = python("-c", COMMAND, machine, *arguments, cwd=tmp_path)
        return done.stdout + done.stderr, (tmp_path / "out.csv").read_text()

    said, plain = run("no encoder")
    assert said.count("without the blend, and less accurately") == 1
    (tmp_path / "plain.toml").write_text("blend = false")
    said, resumed = run("with encoder", "--config", "plain.toml")
    assert ("1 reused" in said, resumed) == (True, plain)
    said, blended = run("with encoder")
    assert ("without the blend" in said, blended == plain) == (False, False)
    assert "1 reused" in run("with encoder")[0]
