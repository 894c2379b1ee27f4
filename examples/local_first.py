"""python local_first.py CLINC.csv TEXT...: from a report, to a threshold, to escalation.

The local model answers what it has been measured to get right. TypeSafe gets the rest.
"""

import argparse
import tomllib
from pathlib import Path

from minos_client import Client
from minos_core import Escalate, QuestionSet, TypeSafe, standard_stages
from minos_data import measure
from minos_local import Local

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("labelled", help="a file with the columns text and domain")
parser.add_argument("texts", nargs="+")
parser.add_argument("--target", type=float, default=0.85, help="the accuracy to keep locally")
parser.add_argument("--rows", type=int, default=400)
parser.add_argument("--model", help="another local model")
given = parser.parse_args()

wire = tomllib.loads(Path(__file__).with_name("domains.toml").read_text("utf-8"))
questions = QuestionSet.from_wire(wire)
local, hosted = Local(given.model), TypeSafe()

with Client(local) as client:
    options = {"column": "text", "limit": given.rows, "concurrency": 1}
    report = measure(client, questions, given.labelled, labels={"domain": "domain"}, **options)
found = report.questions["domain"].threshold_for(given.target)
if found is None:
    raise SystemExit(f"These rows support no threshold for an accuracy of {given.target:.0%}.")
print(f"At a certainty of {found.threshold} or more, {found.coverage:.0%} stays local.")

stages = standard_stages(routing=[Escalate(hosted, found.threshold)])
with Client(local, stages=stages) as client:
    for text in given.texts:
        response = client.evaluate(questions, text)
        print(response["domain"].value, "from", response.sources["domain"].provider)
