import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import pytest

from minos_client import Client
from minos_core import QuestionSet, Record, Shadow, score
from minos_core.testing import FakeProvider
from minos_data import Records, assess, compare
from tests.support.programs import python
from tests.support.tickets import FAKE_ANSWERS, Mood, Team, Ticket

WORKER = """
import sys
from minos_client import Client
from minos_core import Record
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.support.tickets import FAKE_ANSWERS, Ticket
records = Records(sys.argv[1])
client = Client(FakeProvider(**FAKE_ANSWERS), stages=[Record(records)])
for number in range(300):
    client.evaluate(Ticket, "text", context={"id": f"{sys.argv[2]}{number}"})
    if number % 50 == 0:
        records.confirm(f"{sys.argv[2]}{number}", {"team": "sales"})
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "decisions.db")
    return request.getfixturevalue("postgres")


@pytest.fixture
def records(location):
    with Records(location) as opened:
        yield opened


def decide(sink, *calls, questions=Ticket, answers=FAKE_ANSWERS, shadow=None):
    with Client(FakeProvider(**answers), stages=[Record(sink, shadow=shadow)]) as client:
        for id_, subject, state in calls:
            client.evaluate(questions, state, context={"id": id_, "subject": subject})


class Held(list):
    write = list.extend


def test_a_decision_comes_back_as_it_was(records):
    decide(
        held := Held(), ("T-1", "ann", {"text": "a\0b", "n": 2**70}), ("x" * 9000, "\0\ud83d", "b")
    )
    records.write(held)
    assert (records.get("T-1"), records.get("none"), records.get("x" * 9000).state) == (
        held[0],
        None,
        "b",
    )


def test_several_processes_write_at_once(location):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: python("-c", WORKER, location, name), "abc"))
    with Records(location) as records:
        found = list(records)
    assert (len({each.id for each in found}), sum(bool(each.labels) for each in found)) == (900, 18)


def test_outcomes_are_checked_now_or_when_they_meet_and_never_dropped(records):
    records.confirm("T-1", {"team": "legal", "mood": Mood.PLEASED, "other": 1}, signal="reopened")
    decide(records, ("T-1", None, "a"))
    early = records.get("T-1")
    assert (early.labels, list(early.rejected)) == ({"mood": "pleased"}, ["team", "other"])
    records.confirm("T-1", {"team": Team.SALES, "is_urgent": "No"})
    records.confirm("T-1", {"team": "Technical"})
    for wrong in ({"team": "legal"}, {"teem": "sales"}, {"team": None}, {}):
        with pytest.raises(ValueError, match=r"unknown label|no question|blank|give"):
            records.confirm("T-1", wrong)
    later = records.get("T-1")
    assert later.labels == {"mood": "pleased", "team": "technical", "is_urgent": False}
    assert (later.signals, list(later.rejected)) == (["reopened"], ["other"])


def test_a_level_is_confirmed_by_its_index_or_its_text(records):
    stars = QuestionSet({"q": score("Stars?", list("123"))})
    decide(records, ("a", None, "a"), ("b", None, "b"), questions=stars, answers={"q": 0})
    records.confirm("a", {"q": 2})
    records.confirm("b", {"q": "2"})
    assert [each.labels["q"] for each in records] == [2, 1]


@pytest.mark.parametrize(
    "which", [{"subject": "ann"}, {"id": "T-0"}, {"before": date(2100, 1, 1)}], ids=str
)
def test_what_is_erased_is_gone_and_does_not_come_back(records, tmp_path, which):
    others = [(f"o{n}", "bob", "kept " * 40) for n in range(300)]
    decide(records, *others[:150], ("T-0", "ann", "zq7secret " * 900), *others[150:])
    shadow = Shadow(FakeProvider(**FAKE_ANSWERS), max_per_day=9)
    decide(queued := Held(), ("T-0", "ann", "zq7secret"), shadow=shadow)
    records.confirm("T-0", signal="zq7secret")
    assert records.erase(**which) == (301 if "before" in which else 1)
    records.write(queued)
    assert (records.get("T-0"), len(queued)) == (None, 2)
    assert [path for path in tmp_path.iterdir() if b"zq7secret" in path.read_bytes()] == []
    decide(records, ("T-0", "ann", "a new ticket"))
    assert (records.get("T-0").state, records.get("T-0").signals) == ("a new ticket", [])


@pytest.mark.slow
def test_the_exports_are_the_reports(records, location, tmp_path):
    candidate = FakeProvider(**FAKE_ANSWERS | {"team": Team.SALES})
    shadow = Shadow(candidate, max_per_day=20, concurrency=99)
    decide(records, ("0", None, "asked twice"))
    decide(records, *((str(n), None, f"text {n}") for n in range(30)), shadow=shadow)
    for number in range(30):
        records.confirm(number, {"team": "sales"})
    for name, more in (("live.parquet", ()), ("shadow.csv", ("--shadow",))):
        python("-m", "minos_cli", "records", "export", location, "-o", tmp_path / name, *more)
    found = compare(
        Ticket, tmp_path / "live.parquet", tmp_path / "shadow.csv", {"team": "team_label"}, "id"
    )
    assert (found.rows, found.only_a, found.questions["team"].difference) == (20, 10, 1)
    erasing = "-m", "minos_cli", "records", "erase", location
    assert python(*erasing, "--id", "0").stdout == "Erased 2 decisions\n"
    assert python(*erasing, "--before", "2000-01-01").stdout == "Erased 0 decisions\n"
    assert "such as 2026" in python(*erasing, "--before", "1/2/26", check=False).stderr


def test_a_file_is_private_and_has_a_version(tmp_path):
    Records(path := tmp_path / "d.db")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE minos_format SET version = version + 1")
    (tmp_path / "junk.db").write_text("no database" * 99)
    for location, words in (
        (path, "format 3"),
        (tmp_path / "junk.db", "cannot open"),
        ("mysql://x", "SQLite file"),
    ):
        with pytest.raises(ValueError, match=words):
            Records(location)


def test_an_exported_level_is_not_taken_for_another(tmp_path):
    stars, records = QuestionSet({"q": score("Stars?", list("12345"))}), Records(tmp_path / "d.db")
    decide(records, ("a", None, "a"), ("b", None, "b"), questions=stars, answers={"q": 0})
    records.confirm("a", {"q": "2"})
    records.confirm("b", {"q": "1"})
    records.export(tmp_path / "out.csv")
    assert [
        each.state
        for each in assess(stars, tmp_path / "out.csv", {"q": "q_label"}, column="id").mistakes()
    ] == ["a"]


def test_the_command_creates_no_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE mine (a)")
    before = (tmp_path / "other.db").read_bytes()
    for name, words in (("other.db", "holds no records"), ("none.db", "no such file")):
        erasing = "-m", "minos_cli", "records", "erase", tmp_path / name, "--id", "a"
        assert words in python(*erasing, check=False).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_an_outcome_stays_with_its_state_when_an_id_is_used_again(records):
    decide(records, ("1", "ann", "old"))
    records.confirm("1", {"team": "sales"})
    decide(records, ("1", "ann", "old"), ("1", "bob", "new"))
    records.confirm("1", {"is_urgent": True})
    assert [list(each.labels) for each in records] == [["team"], ["team"], ["is_urgent"]]
    records.erase(subject="ann")
    assert [list(each.labels) for each in records] == [["is_urgent"]]
    decide(records, ("1", "cy", "third"))
    records.confirm("1", {"team": "billing"})
    records.erase(subject="cy")
    assert (records.erase(before="2020-01-01"), list(records.get("1").labels)) == (0, ["is_urgent"])


@pytest.mark.slow
def test_tenants_share_no_id_label_or_subject(records, location, tmp_path):
    with Client(FakeProvider(**FAKE_ANSWERS), stages=[Record(records)]) as client:
        for tenant in ("acme", "globex", None):
            view = client.with_options(tenant=tenant)
            view.evaluate(Ticket, "same text", context={"id": "T-1", "subject": 9})
    records.confirm("T-1", {"team": "sales"}, tenant="acme")
    records.confirm("T-1", {"team": "billing"}, tenant="globex")
    labels = [records.get("T-1", tenant=name).labels for name in ("acme", "globex", None)]
    assert labels == [{"team": "sales"}, {"team": "billing"}, {}]
    command = "-m", "minos_cli", "records"
    mistyped = python(*command, "export", location, "-o", "-", "--tenant", "acmee")
    assert "no decision has the tenant 'acmee'" in mistyped.stderr
    everyone = python(*command, "export", location, "-o", "-").stdout.splitlines()
    assert [line.split(",")[0] for line in everyone] == ["tenant", "acme", "globex", ""]
    assert (
        len(python(*command, "export", location, "-o", "-", "--tenant", "acme").stdout.splitlines())
        == 2
    )
    late = list(records)
    with pytest.warns(UserWarning, match="acme, globex"):
        assert records.erase(subject=9) == 1
    assert (
        "Erased 1 "
        in python(*command, "erase", location, "--subject", 9, "--tenant", "acme").stdout
    )
    records.write(late)  # as a process would that still had them queued
    assert [(each.tenant, each.labels) for each in records] == [("globex", {"team": "billing"})] * 2
    assert (
        records.erase(before="2999-01-01", tenant="acme"),
        records.erase(before="2999-01-01"),
    ) == (0, 2)
