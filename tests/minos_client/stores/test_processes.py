"""One SQLite file under forks, kills, locks and permissions."""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from minos_client import Client, SqliteStore
from minos_core import Cache
from tests.support.programs import python
from tests.support.server import echo
from tests.support.tickets import Ticket

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")

STORM = """
import os, random, signal, sys
from minos_client import SqliteStore
path, draw = sys.argv[1], random.Random(int(sys.argv[2]))
told, tell = os.pipe()

def write(name, store, forks):
    for number in range(400):
        store.set(f"{name}.{number}", b"value", 600)
        os.write(tell, f"{os.getpid()} {name}.{number}\\n".encode())
        if forks and number == 50:
            if os.fork() == 0:
                write(name + "c", store, forks - 1)
            store.close() if forks % 2 else None
            os._exit(0)  # the parent goes, and its child carries on with the store
    os._exit(0)

for name in "abcd":
    if os.fork() == 0:
        write(name, SqliteStore(path), 3)
os.close(tell)
for line in os.fdopen(told):
    pid, key = line.split()
    print(key)
    if draw.random() < 0.001:
        try:
            os.kill(int(pid), signal.SIGKILL)
        except ProcessLookupError:
            pass
"""
DAEMON = """
import os, subprocess, sys
from minos_client import SqliteStore
store = SqliteStore(sys.argv[1])
store.set("before", b"value", 600)
gone, alive = os.pipe()
if os.fork():
    sys.exit()
os.close(alive)
os.read(gone, 1)
third = "import sys, minos_client; minos_client.SqliteStore(sys.argv[1]).set('x', b'', 9)"
for number in range(6):
    store.set(str(number), b"value", 600)
    subprocess.run([sys.executable, "-c", third, sys.argv[1]], check=True)
os._exit(0)
"""
WORKERS = """
import asyncio, concurrent.futures, multiprocessing, sys, time
from minos_client import AsyncClient, Client, SqliteStore
from minos_core import Cache, TypeSafe
from tests.support.tickets import Ticket

class Slow(SqliteStore):
    def set(self, *entry):
        time.sleep(0.02)
        super().set(*entry)

provider, cache = TypeSafe(api_key="k", base_url=sys.argv[1]), Cache(store=Slow(sys.argv[2]))
blocking, on_a_loop = Client(provider, cache=cache), AsyncClient(provider, cache=cache)

def ask(n):
    blocking.evaluate(Ticket, str(n)) if n % 2 else asyncio.run(on_a_loop.evaluate(Ticket, str(n)))

forking = multiprocessing.get_context("fork")
with forking.Pool(4) as pool:
    pool.map(ask, range(10), 1)
with concurrent.futures.ProcessPoolExecutor(4, forking) as pool:
    list(pool.map(ask, range(10, 20)))
"""
AS_NOBODY = """
import atexit, os, sqlite3, sys
import urllib.request  # pathlib imports it late, when this Python's own files may be out of reach
from minos_client import SqliteStore
if os.geteuid() == 0:
    os.seteuid(65534)
    atexit.register(os.seteuid, 0)
store = SqliteStore(sys.argv[1])
store.open()
print(store.get("key"), store.get("other"))
try:
    store.set("other", b"2", 60)
except sqlite3.OperationalError:
    print("refused")
"""


def ask(path, query):
    with closing(sqlite3.connect(path)) as database:
        return [row[0] for row in database.execute(query)]


@pytest.mark.parametrize("seed", range(3))
def test_what_was_acknowledged_survives_forks_and_kills(tmp_path, seed):
    acknowledged = python("-c", STORM, tmp_path / "c.db", seed).stdout.split()
    assert len(acknowledged) > 200
    assert set(acknowledged) <= set(ask(tmp_path / "c.db", "SELECT key FROM entries"))
    assert ask(tmp_path / "c.db", "PRAGMA integrity_check") == ["ok"]


@pytest.mark.slow
def test_a_child_that_outlives_its_parent_loses_nothing(tmp_path):
    python("-c", DAEMON, tmp_path / "c.db")
    assert set(ask(tmp_path / "c.db", "SELECT key FROM entries")) == {"before", "x", *"012345"}


def test_workers_that_never_close_their_client_store_every_answer(tmp_path, server):
    python("-c", WORKERS, server.url, tmp_path / "c.db")
    assert ask(tmp_path / "c.db", "SELECT count(*) FROM entries") == [20]


def test_reads_go_on_while_another_holds_the_write_lock(tmp_path, server, events):
    def run(states):
        store = SqliteStore(tmp_path / "c.db")
        with Client(server.provider(), cache=Cache(store=store, store_timeout=1.5)) as client:
            return [client.evaluate(Ticket, state).response.is_cached for state in states]

    server.default = echo
    run(map(str, range(20)))
    with closing(sqlite3.connect(tmp_path / "c.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert run(f"{n}{new}" for n in range(20) for new in ("new", "")) == [False, True] * 20
    assert (len(events(1007)), len(events(1008))) == (0, 1)
    assert [run(["later"]), run(["later"])] == [[False], [True]]


def test_short_lived_entries_are_swept_from_behind_long_lived_ones(tmp_path):
    store = SqliteStore(tmp_path / "c.db")
    for number in range(12_000):
        store.set(str(number), b"value", 600 if number < 2500 else -1)
    assert 2500 <= ask(tmp_path / "c.db", "SELECT count(*) FROM entries")[0] <= 3500


def test_a_read_only_folder_gives_hits():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(SqliteStore(Path(folder, "c.db"))) as store,
    ):
        store.set("key", b"1", 600)
        store.close()
        os.chmod(folder, 0o555)
        assert python("-c", AS_NOBODY, Path(folder, "c.db")).stdout == "b'1' None\nrefused\n"


def test_a_file_for_a_network_disk_stays_without_a_log(tmp_path):
    for number, wal in enumerate([True, False, True]):
        with closing(SqliteStore(tmp_path / "c.db", wal=wal)) as store:
            store.set(str(number), b"1", 600)
    assert ask(tmp_path / "c.db", "PRAGMA journal_mode") == ["delete"]
    assert ask(tmp_path / "c.db", "SELECT count(*) FROM entries") == [3]
