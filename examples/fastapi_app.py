"""uvicorn fastapi_app:app: one client for the app's whole life, built from settings."""

import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request

from minos_client import AsyncClient, AsyncDecisionClient
from minos_core import DecisionError, ErrorKind
from triage import Ticket

SETTINGS = """
provider = "typesafe"
timeout = 10
cache = { ttl = 600 }
limiter = { kind = "token-bucket", rate = 20 }
"""


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with AsyncClient.from_config(tomllib.loads(SETTINGS)) as client:
        yield {"decisions": client}


def decisions(request: Request) -> AsyncDecisionClient:
    return request.state.decisions


app = FastAPI(lifespan=lifespan)


@app.post("/tickets")
async def route_ticket(
    text: Annotated[str, Body(embed=True)],
    client: Annotated[AsyncDecisionClient, Depends(decisions)],
) -> dict[str, Any]:
    ticket = await client.try_evaluate(Ticket, text, deadline=5)
    if isinstance(ticket, DecisionError):
        raise HTTPException(422 if ticket.kind is ErrorKind.Validation else 502, ticket.kind)
    team = ticket.team.if_sure(0.7)
    return {"urgent": ticket.is_urgent.value, "queue": team.name.lower() if team else "manual"}
