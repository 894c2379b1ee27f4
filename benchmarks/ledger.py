"""How often a busy client with a stored budget goes to its ledger."""

import tempfile
from pathlib import Path

from benchmarks.measuring import Effort, print_table
from benchmarks.workload import ANSWERS, KEY, Ticket, reply_with
from minos_client import Client, SqliteLedger
from minos_core import Budget, HttpResponse, ReplyReader, Send, TypeSafe, standard_stages
from minos_core.authoring import Claim

_CAP, _COST = 2.0, 0.0005


class _CountingLedger(SqliteLedger):
    claims = 0

    def claim(self, claim: Claim) -> tuple[float, float]:
        self.claims += 1
        return super().claim(claim)


class _Answering:
    _reply = reply_with(ANSWERS, usage={"cost": _COST})

    def send(self, request: Send, reader: ReplyReader) -> HttpResponse:
        return self._reply


def run(effort: Effort) -> None:
    calls = effort.of(round(_CAP / _COST))
    rows = [[at_once, calls, *_round_trips(calls, at_once)] for at_once in (1, 64)]
    header = ["At once", "Calls", "Round trips", "Calls for each"]
    print_table(f"A ledger, with a cap of ${_CAP:g} and calls of ${_COST:g}", header, rows)


def _round_trips(calls: int, at_once: int) -> tuple[int, float]:
    with tempfile.TemporaryDirectory() as folder:
        ledger = _CountingLedger(Path(folder, "spend.db"))
        stages = standard_stages(budget=Budget(_CAP, store=ledger))
        with Client(TypeSafe(api_key=KEY), stages=stages, transport=_Answering()) as client:
            tickets = list(client.evaluate_many(Ticket, map(str, range(calls)), at_once))
        assert all(isinstance(ticket, Ticket) for ticket in tickets)
    return ledger.claims, calls / ledger.claims
