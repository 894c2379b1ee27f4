"""python batch.py tickets.csv: triage a file under a rate limit, and never pay twice for a text."""

import csv
import sys

from minos_client import Client, SqliteStore
from minos_core import Cache, DecisionError, TokenBucket
from triage import Ticket

with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
cache = Cache(ttl=7 * 86_400, store=SqliteStore("answers.db"))  # a second run resumes from this
with Client(cache=cache, limiter=TokenBucket(rate=20, burst=20)) as client:
    tickets = client.evaluate_many(Ticket, (row["text"] for row in rows))
    for row, ticket in zip(rows, tickets, strict=True):
        print(row["id"], ticket if isinstance(ticket, DecisionError) else ticket.team.value.name)
