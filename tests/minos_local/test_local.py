import threading
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from minos_client import Client
from minos_core import Image, QuestionSet, box, choice
from minos_local import Local
from minos_local._engine import Engine
from tests.support.clients import DRIVERS
from tests.support.tickets import PNG, Team, Ticket

TOPIC = QuestionSet({"topic": choice("What is it about?", ["cooking", "travel", "banking"])})
TRIP = "Book me a flight to Rome."


@pytest.fixture
def client(small_model):
    return Client(Local(small_model))


def test_logits_equal_those_of_transformers(small_model):
    """The figures are what transformers gave for the same pairs, in float32."""
    model = Local(small_model)._engine.load()
    hypothesis = ["This text is about travel."]
    texts = [TRIP, "My soup is too salty. " * 60]  # the second reaches the coarse distance buckets
    logits = model._network.logits([model.tokenize(text, hypothesis)[0] for text in texts])
    np.testing.assert_allclose(logits, [[1.9028, -1.7434], [-3.6732, 3.0002]], atol=1e-3)


def test_it_answers_every_text_kind(client, small_model):
    ticket = client.evaluate(Ticket, {"text": "Please refund my invoice."})
    assert ticket.team.value is Team.BILLING
    assert sum(ticket.mood.probabilities.values()) == pytest.approx(1, abs=1e-3)
    assert (ticket.response.model, client.metadata.provider) == (small_model, "local")
    assert ticket.response.usage.input_tokens > 0
    assert [model.name for model in client.list_models()] == [small_model]
    raw = client.evaluate_raw({"state": TRIP, "questions": TOPIC.to_wire()})
    assert raw["answers"]["topic"]["choice"] == "travel"


@pytest.mark.stacks(DRIVERS[1:])
def test_it_runs_off_the_event_loop(make, small_model, monkeypatch):
    threads, decide = [], Engine.decide

    def watched(engine, *arguments):
        threads.append(threading.current_thread())
        return decide(engine, *arguments)

    monkeypatch.setattr(Engine, "decide", watched)
    assert make(Local(small_model)).evaluate(TOPIC, TRIP)["topic"].value == "travel"
    assert len(threads) == 1
    assert threads[0] is not make.run(threading.current_thread)


@pytest.mark.parametrize("words", [600, 1_000_000])
def test_a_long_text_is_refused_not_cut(client, words):
    error = client.try_evaluate(TOPIC, "word " * words)
    assert (error.kind, error.code) == ("Validation", "max_tokens_exceeded")
    assert "512" in error.message


def test_images_and_boxes_are_unsupported():
    client = Client(Local("never/loaded"))
    assert client.try_evaluate(TOPIC, TRIP, images=[Image(PNG)]).kind == "Unsupported"
    assert client.try_evaluate(QuestionSet({"q": box("Where?")}), TRIP).failures[0].rule == "MIN201"


def test_a_folder_can_be_the_model(small_model):
    folder = Path(hf_hub_download(small_model, "config.json", local_files_only=True)).parent
    assert Client(Local(folder)).evaluate(TOPIC, TRIP)["topic"].value == "travel"


def test_a_model_that_cannot_load_says_what_to_do(tmp_path):
    error = Client(Local(tmp_path)).try_evaluate(TOPIC, TRIP)
    assert (error.kind, error.code) == ("Unsupported", "model_unavailable")
    assert "name a folder that holds config.json" in error.message
