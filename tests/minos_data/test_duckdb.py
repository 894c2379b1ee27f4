from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_client import Client
from minos_core import Budget
from minos_data import register_duckdb
from tests.support.billing import Biller
from tests.support.packs import answer_packs, rows_in
from tests.support.server import http
from tests.support.tickets import Ticket

duckdb = pytest.importorskip("duckdb", reason="DuckDB has no build for this Python yet")


@pytest.fixture
def connect(hosted):
    hosted.default, kept = answer_packs, []  # old DuckDB closes a connection that nothing holds

    def make(rows=10, pack=None, **options):
        kept.append(connection := duckdb.connect(config={"threads": 4}))
        texts = f"SELECT range AS id, 'text ' || range AS text FROM range({rows})"
        connection.sql(f"COPY ({texts}) TO 't.parquet' (ROW_GROUP_SIZE 2048)")
        for _ in range(2):  # as when a notebook's cell is run again
            register_duckdb(connection, Client(**options), {"ticket": Ticket}, pack=pack)
        return connection

    return make


def test_a_set_gives_a_struct_and_null_costs_nothing(connect, hosted):
    rows = "VALUES ('1', 'Odd?'), (NULL, 'Odd?'), ('1', NULL)"
    query = f"SELECT ticket(t), minos_noul(t, q) FROM ({rows}) v(t, q)"
    [(first, odd), *rest] = connect().sql(query).fetchall()
    assert (first["team"], first["is_urgent"], first["error"], odd) == (
        "technical",
        True,
        None,
        0.9,
    )
    assert (rest, len(hosted.requests)) == ([(None, None), (first, None)], 2)


def test_a_large_query_is_packed_and_is_paid_for_once(connect, hosted):
    connection = connect(9000, "auto")
    connection.sql("SELECT minos_noul(text, 'Even?') FROM 't.parquet' LIMIT 10").fetchall()
    assert len({row for each in hosted.requests for row in rows_in(each.json["state"])}) <= 2048
    query = "SELECT count(*), min(id % 2) FROM 't.parquet' WHERE minos_noul(text, 'Odd?') > 0.5"
    assert connection.sql(query).fetchall() == [(4500, 1)]
    sent, cursors = len(hosted.requests), [connection.cursor(), connection.cursor()]
    with ThreadPoolExecutor() as pool:
        again = list(pool.map(lambda cursor: cursor.sql(query).fetchall(), cursors))
    assert (again, len(hosted.requests), sent < 800) == ([[(4500, 1)]] * 2, sent, True)


def test_a_failed_row_is_in_the_struct_but_fails_a_noul(connect, hosted):
    hosted.default = lambda request: (
        http({}, 422) if b"text 3" in request.body else answer_packs(request)
    )
    connection = connect()
    assert connection.sql(
        "FROM 't.parquet' SELECT id WHERE ticket(text).error NOTNULL"
    ).fetchall() == [(3,)]
    with pytest.raises(duckdb.Error, match="422"):
        connection.sql("SELECT minos_noul(text, 'Odd?') FROM 't.parquet'").fetchall()


def test_a_spent_budget_fails_the_query_and_what_was_paid_for_is_saved(connect, hosted):
    hosted.default = biller = Biller()
    query = "SELECT ticket(text).team FROM 't.parquet'"
    with pytest.raises(duckdb.Error, match="budget"):
        connect(budget=Budget(0.004)).sql(query).fetchall()
    assert (len(connect().sql(query).fetchall()), biller.most_times_paid) == (10, 1)
