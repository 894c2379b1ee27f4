"""What is kept, for how long, and what comes out again."""

import csv
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from msgspec import structs

from minos_client import Client
from minos_core import QuestionSet, Record, noul
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.minos_data.records.test_records import Held, decide
from tests.support.tickets import FAKE_ANSWERS, Ticket


def test_old_records_are_erased_on_opening_and_while_writing():
    decide(held := Held(), ("old", None, "a"), ("new", None, "b"))
    old = structs.replace(held[0], time=time.time() - 31 * 86_400)
    with Records("a.db") as records:
        records.write([old, held[1]])
    with Client.from_config({"records": {"store": "a.db", "keep_days": 30}, "api_key": "k"}):
        assert [each.id for each in Records("a.db")] == ["new"]
    with Records("b.db", keep_days=0.2 / 86_400) as records:
        decide(records, ("first", None, "a"))
        time.sleep(0.3)
        records.write([structs.replace(held[1], time=time.time() + 60)])
        assert [each.id for each in records] == ["new"]
    with pytest.raises(ValueError, match="keep_days"):
        Records("c.db", keep_days=0)


def test_erasing_what_only_tenants_have_fails_unless_they_are_named():
    with Records("a.db") as records:
        with Client(FakeProvider(**FAKE_ANSWERS), stages=[Record(records)]) as client:
            for tenant in ("acme", "globex"):
                client.with_options(tenant=tenant).evaluate(Ticket, "a", context={"subject": "s"})
        late = list(records)
        with pytest.raises(ValueError, match=r"nothing was erased.*acme, globex"):
            records.erase(subject="s")
        assert len(list(records)) == 2
        assert records.erase(subject="s", all_tenants=True) == 2
        records.write(late)
        assert list(records) == []


@pytest.mark.parametrize("name", ["state", "id", "time", "error", "tenant"])
def test_a_question_may_have_the_name_of_a_column(name):
    with Records("a.db") as records:
        questions = QuestionSet({name: noul("Is it?")})
        decide(records, ("T-1", None, "text"), questions=questions, answers={name: 0.9})
        records.export("out.csv")
    with open("out.csv", encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    assert (row["id"], row["state"], row[f"question_{name}"]) == ("T-1", "text", "true")


@pytest.mark.parametrize(
    "url", ["postgresql://me@127.0.0.1:1/db?password=hunter2", "postgresql://me:a@hunter2@b/db"]
)
def test_no_password_is_printed(url):
    with pytest.raises(ValueError, match="records") as raised:
        Records(url)
    assert "hunter2" not in str(raised.value)


def test_a_batch_waits_for_a_locked_store():
    with Records("a.db") as records:
        with closing(sqlite3.connect("a.db", check_same_thread=False)) as other:
            other.execute("BEGIN EXCLUSIVE")
            (unlocking := threading.Timer(0.5, other.rollback)).start()
            record = Record(records, queue_limit=20)
            with Client(FakeProvider(**FAKE_ANSWERS), stages=[record]) as client:
                list(client.evaluate_many(Ticket, map(str, range(300))))
            unlocking.join()
        assert (len(list(records)), record.dropped) == (300, 0)
