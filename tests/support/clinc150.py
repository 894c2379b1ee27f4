"""Runs the tutorial's download against a server that has the public data in its published form."""

import csv

from tests.support.programs import ROOT, public_data, python
from tests.support.server import Server, http


def write_queries(folder):
    with public_data("data/clinc150.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    domains = {}
    for row in rows:
        domains.setdefault(row["domain"], []).append(row["intent"])
    with Server() as server:
        server.script(http(domains), http({"test": [[r["text"], r["intent"]] for r in rows]}))
        python(ROOT / "examples/clinc150.py", server.url, cwd=folder)
