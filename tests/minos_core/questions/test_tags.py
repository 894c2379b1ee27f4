import json
import pickle
from enum import Enum

import pydantic
import pytest
from fastapi.encoders import jsonable_encoder

from minos_client import Client
from minos_core import (
    Cache,
    DecisionResponse,
    Escalate,
    InvalidQuestionsError,
    InvalidResponseError,
    Questions,
    QuestionSet,
    Record,
    Tags,
    noul,
    tags,
)
from minos_core.testing import FakeProvider
from tests.support.driving import json_sent, read
from tests.support.packs import PackingWorld
from tests.support.tickets import FAKE_ANSWERS, Ticket


class Topic(Enum):
    REFUND = "Asks for money back"
    LEGAL = "Threatens legal action"
    PRAISE = "Says thanks"


class Tagged(Questions):
    is_urgent = noul("Urgent?")
    topics = tags("Which apply?", Topic)


CHANCES = {Topic.REFUND: 0.9, Topic.LEGAL: 0.6, Topic.PRAISE: 0.2}


def ask(topics=CHANCES, **options):
    with Client(FakeProvider(is_urgent=0.9, topics=topics), **options) as client:
        return client.evaluate(Tagged, "text")


def test_the_answer_is_a_collection_of_tags():
    topics = ask(cache=Cache()).topics
    assert (topics.value, list(topics), len(topics)) == (
        (Topic.REFUND, Topic.LEGAL),
        [*topics.value],
        2,
    )
    assert (Topic.LEGAL in topics, Topic.PRAISE in topics) == (True, False)
    assert (topics.probabilities, topics.certainty) == (CHANCES, 0.6)
    assert (topics.if_sure(0.6), topics.if_sure(0.7)) == (topics.value, None)
    assert (ask(["legal"]).topics.value, bool(ask([]).topics)) == ((Topic.LEGAL,), False)
    with pytest.raises(KeyError):
        assert "leagl" in topics


def test_each_tag_is_sent_as_a_noul_that_holds_its_description():
    sent = json_sent(questions=Tagged)["questions"]
    assert list(sent) == ["is_urgent", "topics__refund", "topics__legal", "topics__praise"]
    wording = "Which apply?\nDoes this one apply? legal: Threatens legal action"
    assert sent["topics__legal"] == {"type": "noul", "instructions": wording}
    structured = json_sent(questions=QuestionSet({"t": tags({"about": "pets"}, ["cat"])}))
    assert structured["questions"]["t__cat"]["instructions"]["does_this_apply"] == {"cat": None}


def test_it_travels():
    ticket = ask()
    plain = json.loads(json.dumps(ticket.to_dict()))
    assert plain["answers"]["topics"]["value"] == ["refund", "legal"]
    assert jsonable_encoder(ticket.topics) == plain["answers"]["topics"]
    adapter, one = pydantic.TypeAdapter(Tagged), pydantic.TypeAdapter(Tags[Topic])
    assert one.validate_json(one.dump_json(ticket.topics)) == ticket.topics
    copies = (
        Tagged.from_dict(plain),
        pickle.loads(pickle.dumps(ticket)),
        adapter.validate_json(adapter.dump_json(ticket)),
    )
    assert copies == (ticket,) * 3
    assert QuestionSet.from_wire(QuestionSet.of(Tagged).to_wire())["topics"].kind == "tags"


def test_from_dict_keeps_all_and_refuses_what_does_not_fit():
    data = Client(FakeProvider(**FAKE_ANSWERS)).evaluate(Ticket, "text").to_dict()
    assert Ticket.from_dict(data).to_dict() == data
    assert Ticket.from_dict({"answers": data["answers"]}).response.model is None
    for wrong in (ask().to_dict(), {}, None, {**data, "usage": 7}):
        with pytest.raises(ValueError, match=r"Ticket|Expected"):
            Ticket.from_dict(wrong)


@pytest.mark.parametrize("keys", [["None"], ["a;b"], ["a,b"], ["a|b"], ["[a]"], ["a b", "A_b"], []])
def test_a_key_that_would_make_a_cell_ambiguous_is_refused(keys):
    with pytest.raises(InvalidQuestionsError):
        QuestionSet({"t": tags("?", keys)})


def test_a_tag_may_not_take_the_name_of_another_question():
    with pytest.raises(InvalidQuestionsError, match="t__a"):
        QuestionSet({"t": tags("?", ["a"]), "t__a": noul("?")})


@pytest.mark.parametrize("given", ["legal", 0.9, ["other"], {"legal": 2}])
def test_a_wrong_shorthand_is_refused(given):
    with pytest.raises(InvalidResponseError):
        DecisionResponse(Tagged, {"is_urgent": 0.9, "topics": given})


def test_an_error_has_only_whole_answers():
    yes, refusal = {"type": "noul", "noul": 0.9}, {"type": "refusal"}
    answers = dict.fromkeys(json_sent(questions=Tagged)["questions"], yes)
    assert list(read({"answers": answers | {"is_urgent": refusal}}, Tagged).answers) == ["topics"]
    assert list(read({"answers": answers | {"topics__legal": refusal}}, Tagged).answers) == [
        "is_urgent"
    ]


def test_only_the_unsure_tags_are_escalated_and_the_record_has_them_all():
    class Kept(list):
        write = list.extend

    strong = FakeProvider(topics=[])
    ticket = ask(stages=[Record(kept := Kept()), Escalate(strong, {"topics": 0.7})])
    assert list(strong.requests[0].questions) == ["topics__legal"]
    assert ticket.response.sources["topics"].reason == "escalated"
    assert (kept[0].answers["topics"]["value"], kept[0].questions["topics"]["type"]) == (
        ["refund"],
        "tags",
    )


@pytest.mark.parametrize(("count", "sizes"), [(25, [10, 10, 5] * 4), (5, [10, 10])])
def test_more_tags_than_a_request_takes_go_in_several(count, sizes):
    world, questions = PackingWorld(), QuestionSet({"t": tags("?", map(str, range(count)))})
    batch = world.ask(4, questions, {"max_questions": 10, "packs": True}, pack=2)
    assert [len(each["t"]) for each in batch.outcomes] == [0, count, 0, count]
    assert sorted(len(body["questions"]) for body in world.bodies) == sorted(sizes)
