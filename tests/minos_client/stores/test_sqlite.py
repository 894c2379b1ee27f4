import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from minos_client import Client, SqliteStore
from minos_core import Cache
from tests.support.programs import python
from tests.support.tickets import TEXT, Ticket

WRITER = """
import os, sys
from minos_client import SqliteStore
store = SqliteStore(sys.argv[1])
for number in range(300):
    store.set(f"{sys.argv[2]} {number}", b"value", 600)
os._exit(0)
"""


def test_processes_share_a_file_that_survives_their_sudden_end(tmp_path):
    path = tmp_path / "cache.db"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: python("-c", WRITER, path, name), "abc"))
    store = SqliteStore(path)
    assert {store.get(f"{name} {n}") for name in "abc" for n in range(300)} == {b"value"}


def test_expired_entries_are_hidden_and_swept(tmp_path):
    store = SqliteStore(tmp_path / "cache.db")
    store.set("first", b"0", -1)
    store.set("old", b"1", -1)
    assert store.get("old") is None
    store.close()
    SqliteStore(tmp_path / "cache.db").set("new", b"2", 60)
    with closing(sqlite3.connect(tmp_path / "cache.db")) as database:
        assert database.execute("SELECT key FROM entries").fetchall() == [("new",)]


FORMAT_1 = """
CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL);
INSERT INTO entries VALUES ('key', x'01', 9e99);
PRAGMA application_id = 1298755183;
PRAGMA user_version = 1;
"""


def file_from(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def test_format_1_is_read(tmp_path):
    assert SqliteStore(file_from(tmp_path / "cache.db", FORMAT_1)).get("key") == b"\x01"


@pytest.mark.parametrize(
    ("script", "words"),
    [("CREATE TABLE mine (a)", "another program"), (FORMAT_1 + "PRAGMA user_version = 2", "newer")],
    ids=["foreign", "newer"],
)
def test_a_strange_file_is_left_alone_and_fails_no_call(tmp_path, server, events, script, words):
    path = file_from(tmp_path / "other.db", script)
    before = path.read_bytes()
    with Client(server.provider(), cache=Cache(store=SqliteStore(path))) as client:
        assert client.evaluate(Ticket, TEXT).is_urgent
    assert words in str(events(1007)[0].exc_info[1])
    assert path.read_bytes() == before
