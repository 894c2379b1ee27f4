"""python batch.py tickets.csv: triage a file, and never pay twice for a text."""

import csv
import sys

from minos_client import Client, SqliteStore
from minos_core import Cache, DecisionError
from triage import Ticket

with open(sys.argv[1], encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
cache = Cache(ttl=7 * 86_400, store=SqliteStore("answers.db"))  # a second run resumes from this
with Client(cache=cache) as client:
    tickets = client.evaluate_many(Ticket, (row["text"] for row in rows))
    for row, ticket in zip(rows, tickets, strict=True):
        print(row["id"], ticket if isinstance(ticket, DecisionError) else ticket.team.value.name)
