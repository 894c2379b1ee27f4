"""A provider whose answers follow from all that it is sent, and which notes what it is paid for."""

import json
import re
import zlib
from collections import Counter

from tests.support.packs import answer_for, is_pack, row_for
from tests.support.server import http

_SENTENCE = re.compile(r"\n?Answer about item_\d+ only, and ignore the other items\.")


class Biller:
    """A step for the scripted server. `paid` counts each (model, text, question, is packed)."""

    def __init__(self, name="first"):
        self.name, self.latest, self.paid = name, "jev-1", Counter()
        self.packing_matters = False

    def __call__(self, request):
        sent, answers = request.json, {}
        model = self.latest if sent.get("model") in (None, "jev-latest") else sent["model"]
        for name, question in sent["questions"].items():
            text = json.dumps(row_for(question, sent["state"]), sort_keys=True)
            wording = _SENTENCE.sub("", question.get("instructions", ""))
            self.paid[
                model, text, f"{wording} {question.get('criteria')}", is_pack(sent["state"])
            ] += 1
            is_packed = self.packing_matters and is_pack(sent["state"])
            told = f"{self.name} {model} {text} {wording} {is_packed}"
            number = zlib.crc32(told.encode())
            answers[name] = answer_for(question, number)
            if question["type"] == "noul":
                answers[name]["noul"] = number % 1000 / 1000
        return http({"model": model, "answers": answers, "usage": {"cost": 0.001}})

    @property
    def most_times_paid(self):
        return max(self.paid.values(), default=0)

    def take(self):
        """How many answers were paid for since the last look."""
        total, self._seen = self.paid.total() - getattr(self, "_seen", 0), self.paid.total()
        return total
