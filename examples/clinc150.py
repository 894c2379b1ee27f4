"""Writes queries.csv for the tutorial: 1,000 queries, of which a random 300 have their label.

They are from the test split of CLINC150, by Larson and others (2019), under CC BY 3.0.
"""

import csv
import json
import sys
from hashlib import sha256
from urllib.request import urlopen

SOURCE = "https://raw.githubusercontent.com/clinc/oos-eval/master/data"


def fetch(name: str) -> dict:
    with urlopen(f"{sys.argv[1] if sys.argv[1:] else SOURCE}/{name}.json") as reply:
        return json.load(reply)


domains = {intent: name for name, intents in fetch("domains").items() for intent in intents}
queries = sorted(fetch("data_small")["test"], key=lambda pair: sha256(pair[0].encode()).digest())
with open("queries.csv", "w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["id", "text", "right"])
    for number, (text, intent) in enumerate(queries[:1000], 1):
        writer.writerow([number, text, domains[intent] if number <= 300 else ""])
