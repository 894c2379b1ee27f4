import pytest

from minos_client import Client
from minos_core import Cache, choice, score
from minos_data import measure
from minos_data._evaluation.labels import Labels
from tests.support.server import echo, http
from tests.support.tickets import Ticket

EFFORT = score("How much?", ["Minutes", "Hours"])


@pytest.mark.parametrize(
    ("question", "spellings", "meaning"),
    [
        (Ticket.is_urgent, ["Yes", "TRUE", "1", " y ", 1, True, "1.0"], True),
        (Ticket.is_urgent, ["no", "False", "0", 0, False], False),
        (Ticket.team, ["billing", "BILLING", " Billing "], "billing"),
        (Ticket.mood, ["1", 1, "neutral", "Neutral"], "neutral"),
        (Ticket.mood, ["annoyed or angry"], "annoyed"),
        (EFFORT, ["1", "hours", 1.0], 1),
        (choice("?", ["card_arrival", "x"]), ["Card arrival"], "card_arrival"),
        (Ticket.team, ["", "  ", None], None),
    ],
)
def test_labels_as_people_write_them(question, spellings, meaning):
    assert [Labels(question).read(text) for text in spellings] == [meaning] * len(spellings)


def test_a_label_with_two_meanings_is_refused():
    labels = Labels(choice("?", ["US", "us"]))
    assert labels.read("us") == "us"
    with pytest.raises(ValueError, match="could mean"):
        labels.read("Us")


def test_failures_lower_coverage_and_hits_cost_nothing(server, tmp_path):
    server.default = lambda request: http({}, 422) if b"bad" in request.body else echo(request)
    path = tmp_path / "labelled.csv"
    path.write_text("text,Team\na,billing\na,Billing\nb,sales\nbad,billing\nc,\n")
    report = measure(
        Client(server.provider(), cache=Cache()),
        Ticket,
        path,
        labels={"team": "team"},
        all_columns=True,
    )
    team = report.questions["team"]
    assert (team.answered, team.failed, team.unlabelled) == (3, 1, 1)
    assert (team.accuracy, team.coverage) == (pytest.approx(2 / 3), 0.75)
    assert (report.cached, report.errors, report.cost_per_1000) == (1, {"Validation": 1}, 1)
    assert all(list(request.json["state"]) == ["text"] for request in server.requests)


def test_an_unknown_label_names_its_line_before_any_request(server, tmp_path):
    path = tmp_path / "labelled.csv"
    path.write_text("text,team\na,billing\nb,legal\n")
    with pytest.raises(ValueError, match=r"line 3: .*unknown label 'legal'; expected billing"):
        measure(Client(server.provider()), Ticket, path, labels={"team": "team"}, column="text")
    assert server.requests == []
