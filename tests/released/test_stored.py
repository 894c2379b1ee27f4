"""What a release stored opens whole."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from minos_client import RedisLedger, SqliteLedger
from minos_data import Records
from tests.released.conftest import SECOND, since_the_second, the_latest
from tests.support.packs import answer_packs
from tests.support.programs import public_data

CACHED = """
import sys
from minos_client import Client
from minos_core import Escalate, Image, SystemOne, standard_stages
from triage import Ticket

cache = Client.from_config({"cache": {"store": sys.argv[1]}}).stages[2]
second = SystemOne(base_url=sys.argv[2])
for stages in (standard_stages(cache=cache), [cache, Escalate(second, 0.85)]):
    with Client(stages=stages) as client:
        for state in ("Zażółć", {"b": [1.5], "a": None}):
            ticket = client.evaluate(Ticket, state)
            print(ticket, ticket.response.sources, ticket.response.usage)
with Client(cache=cache) as client:
    print(client.evaluate(Ticket, "", images=[Image(b"\\x89PNG")], model="other"))
"""
REPLAYED = """
import sys
from minos_client import Client, testing
from triage import Ticket
print(Client(transport=getattr(testing, sys.argv[1])("tape.json")).evaluate(Ticket, "Help!"))
"""
LIMITED = """
import sys
from minos_client import Client, RedisTokenBucket
from triage import Ticket
client = Client(limiter=RedisTokenBucket(sys.argv[1], rate=0.01, burst=1))
print(type(client.try_evaluate(Ticket, "Help!", deadline=20)).__name__)
"""
WRITE_RECORDS = """
import sys
from minos_client import Client
from minos_core import Record, Shadow, TypeSafe, standard_stages
from minos_data import Records
from triage import Ticket

records = Records(sys.argv[1])
record = Record(records, shadow=Shadow(TypeSafe(model="next"), max_per_day=9))
with Client(stages=standard_stages(record=record)) as client:
    client.evaluate(Ticket, "Zażółć", context={"id": "T-1", "subject": "9"})
    client.try_evaluate(Ticket, None, context={"id": "T-2"})
records.confirm("T-1", {"team": "billing"}, signal="reopened")
"""
READ_RECORDS = """
import sys, msgspec
from minos_data import Records
fields = "id subject time questions state answers usage cost error shadow labels signals".split()
for decision in Records(sys.argv[1], create=False):
    print(msgspec.json.encode([getattr(decision, field) for field in fields]).decode())
"""
LEARN = """
import csv, sys
from minos_core import QuestionSet, choice
from minos_local import Learned, learn
from minos_client import Client

domains = ["banking", "travel"]
questions = QuestionSet({"domain": choice("About?", domains)})
if len(sys.argv) > 1:
    rows = [row for row in csv.DictReader(open(sys.argv[1])) if row["domain"] in domains]
    learn(questions, rows[::10], "model", labels={"domain": "domain"}, column="text")
learned = Learned("model")
for text in ("book a flight to paris", "what is my balance", "Photosynthesis yields glucose."):
    answer = Client(learned).evaluate(questions, text)["domain"]
    print(answer.value, round(answer.certainty, 4), learned.thresholds, learned.identity)
"""


@since_the_second
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.slow
def test_records(old, new, hosted, request, kind):
    store = "decisions.db" if kind == "sqlite" else request.getfixturevalue("postgres")
    old("-c", WRITE_RECORDS, store)
    written = old("-c", READ_RECORDS, store)
    assert len(written.splitlines()) == 2
    assert "reopened" in written
    assert new("-c", READ_RECORDS, store) == written
    new(
        "-c",
        WRITE_RECORDS.replace("with Client(", "with (client := Client(").replace(
            ")) as client:", "))):\n    client = client.with_options(tenant='acme')"
        ),
        store,
    )
    assert new("-c", READ_RECORDS, store).count("Zażółć") == 2


@pytest.mark.parametrize("released", [SECOND], indirect=True)
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.slow
def test_a_migration_of_records_that_fails_changes_nothing(old, hosted, request, tmp_path, kind):
    store = (
        f"sqlite:///{tmp_path}/d.db" if kind == "sqlite" else request.getfixturevalue("postgres")
    )
    old("-c", WRITE_RECORDS, store)
    written = old("-c", READ_RECORDS, store)
    engine = sa.create_engine(store.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as database:  # so that the second step fails
        database.exec_driver_sql("ALTER TABLE minos_outcomes ADD tenant TEXT")
    with pytest.raises(ValueError, match="cannot open the records"):
        Records(store)
    assert "tenant" not in [
        each["name"] for each in sa.inspect(engine).get_columns("minos_decisions")
    ]
    engine.dispose()
    assert old("-c", READ_RECORDS, store) == written


@since_the_second
@pytest.mark.slow
def test_a_learned_model(old, new, encoder):
    answers = old("-c", LEARN, public_data("data/clinc150-train.csv"))
    assert answers.startswith("travel")
    assert new("-c", LEARN) == answers


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_cache(old, new, hosted, request, kind):
    store = "cache.db" if kind == "sqlite" else request.getfixturevalue("redis").url
    answers, paid = old("-c", CACHED, store, hosted.url), len(hosted.requests)
    assert paid > 0
    assert (new("-c", CACHED, store, hosted.url), len(hosted.requests)) == (answers, paid)


@pytest.mark.slow
def test_a_runs_progress(old, new, hosted, released, tmp_path):
    examples, output = released / "examples", tmp_path / "out.csv"
    command = "-m", "minos_cli", "run", examples / "ticket.toml", examples / "tickets.csv"
    old(*command, "-o", output, "--column", "text")
    written, paid = output.read_bytes(), len(hosted.requests)
    output.unlink()
    for more in (["--offline"], [], ["--progress", "out.csv.minos-progress"]):
        assert "8 reused" in new(*command, "-o", output, "--column", "text", *more)
    assert (output.read_bytes(), len(hosted.requests)) == (written, paid)


@pytest.mark.parametrize("released", [SECOND], indirect=True)
@pytest.mark.slow
def test_a_job_begun_under_version_1_keeps_its_sample_and_shares_its_answers(
    old, new, hosted, released, tmp_path
):
    examples, questions = released / "examples", tmp_path / "q.toml"
    questions.write_text((examples / "team.toml").read_text())
    command = "-m", "minos_cli", "run", questions, examples / "inbox.csv", "-o", "out.csv"
    command += "--column", "text", "--sample", 20
    old(*command)
    assert "20 already answered" in new(*command, "--dry-run")
    assert "20 reused" in old(*command)  # the dry run has changed nothing
    assert "20 reused" in new(*command, "--offline")
    assert "20 reused" in new(*command)
    questions.write_text(questions.read_text() + '[more]\ntype = "noul"\ninstructions = "More?"')
    new(*command)
    asked = [list(request.json["questions"]) for request in hosted.requests]
    assert asked == [["team"]] * 20 + [["more"]] * 20


def test_a_recording(old, new, hosted):
    recorded = old("-c", REPLAYED, "RecordingTransport")
    assert (new("-c", REPLAYED, "ReplayTransport"), len(hosted.requests)) == (recorded, 1)


def test_a_redis_bucket(old, new, hosted, redis):
    assert old("-c", LIMITED, redis.url) == "Ticket\n"
    assert new("-c", LIMITED, redis.url) == "RateLimitedError\n"


def test_a_pickled_result(old, new, hosted):
    opening = "import pickle, minos_client, triage; "
    ask = "ticket = minos_client.Client().evaluate(triage.Ticket, 'Help!'); print(ticket); "
    shown = old("-c", opening + ask + "open('result', 'wb').write(pickle.dumps(ticket))")
    assert new("-c", opening + "print(pickle.load(open('result', 'rb')))") == shown


@the_latest
@pytest.mark.parametrize("place", [[], ["--progress", "named"]], ids=["beside the output", "named"])
@pytest.mark.slow
def test_packed_and_routed_progress_of_format_2(old, new, hosted, released, tmp_path, place):
    hosted.default = answer_packs
    (tmp_path / "in.csv").write_text("text\n" + "".join(f"row {n}\n" for n in range(600)))
    (tmp_path / "c.toml").write_text('[escalate]\nmodel = "big"\nthreshold = 0.95')
    (tmp_path / "q.toml").write_text('[odd]\ntype = "noul"\ninstructions = "Odd?"')
    command = "-m", "minos_cli", "run", "q.toml", "in.csv", "-o", "out.csv", "--column", "text"
    command += (*place, "--details")
    asking = *command, "--config", "c.toml", "--pack", "auto"
    old(*asking)
    written, paid = (tmp_path / "out.csv").read_text(), len(hosted.requests)
    for again in (asking, (*command, "--offline")):
        assert "600 reused" in new(*again)
        assert ((tmp_path / "out.csv").read_text(), len(hosted.requests)) == (written, paid)
    hosted.default = lambda request: answer_packs(request).replace(b'"m"', b'"n"')
    new(*asking, "--fresh", "--limit", 5)
    said = new(*asking)
    assert ("5 rows answered by n" in said, "595 rows answered by m" in said) == (True, True)


SPENDING = """
import json, sys
from minos_client import Client
from triage import Ticket
budget = {"max_cost": 0.0055, "period": "month", "store": sys.argv[1]}
settings = {"budget": budget, "escalate": {"threshold": 1, "budget": budget}}
with Client.from_config(settings) as client:
    for _ in range(int(sys.argv[2])):
        print(getattr(client.try_evaluate(Ticket, "Help!"), "code", "answered"))
"""


@the_latest
@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_ledger_and_a_route_that_shared_its_total(old, new, hosted, request, kind):
    store = "spend.db" if kind == "sqlite" else request.getfixturevalue("redis").url
    assert old("-c", SPENDING, store, 2).split() == ["answered"] * 2
    assert new("-c", SPENDING, store, 3).split() == ["answered", "answered", "budget_exceeded"]
    month = datetime.now(UTC).strftime("%Y-%m")
    open_ledger = SqliteLedger if kind == "sqlite" else RedisLedger
    ledger = open_ledger(store, former_name="default")
    assert ledger.spent("escalate", month) == pytest.approx(0.006)
    assert len(hosted.requests) == 8
