"""No record is lost to how a process ends, or to what happens to the store."""

import json
import sqlite3
import stat
import threading
import time
from contextlib import closing

import pytest

from minos_client import Client
from minos_core import Record
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.minos_data.records.test_records import decide
from tests.support.programs import python
from tests.support.tickets import FAKE_ANSWERS, Ticket

PROGRAM = """
import asyncio, concurrent.futures, gc, multiprocessing, sys, time
from minos_client import AsyncClient, Client
from minos_core import Record
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.support.tickets import FAKE_ANSWERS, Ticket

class Troubled(Records):
    is_full, delay = False, 0
    def write(self, decisions):
        delay, self.delay = self.delay, 0
        time.sleep(delay)
        if self.is_full:
            raise OSError("the disk is full")
        super().write(decisions)

records = Troubled(sys.argv[1])
make = lambda kind=Client: kind(FakeProvider(**FAKE_ANSWERS), stages=[Record(records)])
client = make()

def ask(number):
    client.evaluate(Ticket, str(number))

def ask_while_full():
    records.is_full = True
    list(map(ask, range(40)))
    time.sleep(0.3)
    records.is_full = False

async def ask_on_a_loop():
    client, records.is_full = make(AsyncClient), True
    for number in range(40):
        await client.evaluate(Ticket, str(number))
    await asyncio.sleep(0.3)
    records.is_full = False

fork = multiprocessing.get_context("fork")
"""
ENDINGS = {
    "pool": "records.delay = 1.5\nwith fork.Pool(4) as pool: pool.map(ask, range(40))",
    "executor": "with concurrent.futures.ProcessPoolExecutor(2, fork) as pool:\n"
    "    list(pool.map(ask, range(40)))",
    "process": "(worker := fork.Process(target=ask_while_full)).start(); worker.join()",
    "no close": "ask_while_full()",
    "exception": "ask_while_full(); 1 / 0",
    "client dropped": "ask_while_full(); del client; gc.collect()",
    "event loop": "asyncio.run(ask_on_a_loop())",
    "slow write": "records.delay = 6; list(map(ask, range(40)))",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_every_record_is_kept_however_the_process_ends(tmp_path, ending):
    python("-c", PROGRAM + ENDINGS[ending], tmp_path / "r.db", check=ending != "exception")
    assert sorted(int(each.state) for each in Records(tmp_path / "r.db")) == list(range(40))


@pytest.mark.parametrize("leaves_an_empty_file", [False, True])
def test_a_file_that_is_moved_aside_is_made_again(tmp_path, leaves_an_empty_file):
    records = Records(path := tmp_path / "r.db")
    decide(records, ("1", None, "before"))
    path.rename(tmp_path / "old.db")
    if leaves_an_empty_file:
        path.touch(0o644)
    decide(records, ("2", None, "after"))
    kept = [[each.state for each in Records(name)] for name in (tmp_path / "old.db", path)]
    assert (kept, stat.S_IMODE(path.stat().st_mode)) == ([["before"], ["after"]], 0o600)


@pytest.mark.slow
def test_a_locked_file_holds_up_neither_closing_nor_another_file(tmp_path, events):
    record, other = Record(Records(tmp_path / "r.db")), Records(tmp_path / "other.db")
    client = Client(FakeProvider(**FAKE_ANSWERS), stages=[record])
    with closing(sqlite3.connect(tmp_path / "r.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        started = time.monotonic()
        for number in range(5):
            client.evaluate(Ticket, str(number))
        (closer := threading.Thread(target=client.close)).start()
        time.sleep(0.5)
        assert (other.get("1"), time.monotonic() - started < 7) == (None, True)
        closer.join()
    assert (time.monotonic() - started < 30, record.dropped, events(1107)[0].total) == (True, 5, 5)


@pytest.mark.parametrize("bad", [{0}, {7}, set(range(3, 30)), {39}])
def test_a_bad_record_blocks_no_other(bad):
    class Choosy(list):
        def write(self, decisions):
            if any(int(each.state) in bad for each in decisions):
                raise RuntimeError("no")
            self.extend(int(each.state) for each in decisions)

    record = Record(kept := Choosy())
    with Client(FakeProvider(**FAKE_ANSWERS), stages=[record]) as client:
        for number in range(40):
            client.evaluate(Ticket, str(number))
    assert (sorted(kept), record.dropped) == (sorted(set(range(40)) - bad), len(bad))


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_is_not_utf8(postgres, encoding):
    import psycopg

    from minos_data._records import database

    url, name = f"{postgres}_old", f"{postgres.rpartition('/')[2]}_old"
    with psycopg.connect(postgres, autocommit=True) as server:
        server.execute(
            f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
        )
    with pytest.raises(ValueError, match=f"encoding is {encoding}"):
        Records(url)
    with Records(postgres) as modern:  # then as a release made it, with no such check
        engine = database.sa.create_engine(modern._database._engine.url.set(database=name))
    with engine.begin() as connection:
        database.create_tables(connection)
    engine.dispose()
    with Records(url) as records:
        decide(records, ("Ł-1", "Zoë 😀", "It\u2019s late"), ("2", None, "café"))
        records.confirm("Ł-1", {"team": "sales"}, signal="zły")
        assert [each.state for each in records] == ["It\u2019s late", "café"]
        assert (records.get("Ł-1").labels, records.erase(subject="Zoë 😀")) == (
            {"team": "sales"},
            1,
        )


@pytest.mark.parametrize("trouble", ["full disk", "damaged page", "damaged record"])
def test_a_failing_database_gives_the_command_one_line(tmp_path, trouble):
    decide(Records(path := tmp_path / "r.db"), *((n, "ann", "x" * 2000) for n in range(100)))
    command, limit = ["export", str(path), "-o", str(tmp_path / "o.csv")], ""
    if trouble == "full disk":
        command = ["erase", str(path), "--subject", "ann"]
        limit = "import resource; NONE = resource.RLIM_INFINITY; "
        limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, NONE)); "
    elif trouble == "damaged page":
        with path.open("r+b") as file:
            file.seek(100_000)
            file.write(b"\xff" * 50_000)
    else:
        with closing(sqlite3.connect(path)) as damaging, damaging:
            damaging.execute("UPDATE minos_decisions SET digest = 'gone'")
    program = f"import minos_cli, sys; sys.argv[1:] = {json.dumps(['records', *command])}; "
    lift = "resource.setrlimit(resource.RLIMIT_FSIZE, (NONE, NONE))" if limit else "pass"
    done = python("-Bc", f"{program}{limit}\ntry: minos_cli.main()\nfinally: {lift}", check=False)
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:7]) == (1, 1, "minos: ")
