"""A typed result comes back from a store of plain data."""

from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from minos_client import Client
from minos_core.testing import FakeProvider
from tests.support.tickets import FAKE_ANSWERS, Ticket

TICKET = Client(FakeProvider(**FAKE_ANSWERS)).evaluate(Ticket, "text")


def test_a_langgraph_checkpoint():
    class State(TypedDict):
        ticket: dict

    builder = StateGraph(State).add_node("triage", lambda state: {"ticket": TICKET.to_dict()})
    graph = builder.add_edge(START, "triage").compile(InMemorySaver())
    graph.invoke({"ticket": {}}, thread := {"configurable": {"thread_id": "1"}})
    assert Ticket.from_dict(graph.get_state(thread).values["ticket"]) == TICKET
