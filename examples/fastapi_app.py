"""uvicorn fastapi_app:app: a service with tenants, a fallback, a budget, records and a shadow."""

import re
import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request

from minos_client import AsyncClient, AsyncDecisionClient
from minos_core import (
    Budget,
    CircuitBreaker,
    DecisionError,
    ErrorKind,
    Record,
    Shadow,
    TokenBucket,
    TypeSafe,
)
from minos_data import Records
from triage import Ticket

SETTINGS = """
provider = "typesafe"
timeout = 10
cache = { ttl = 600 }
breaker = { cooldown = 5 }
budget = { max_cost = 20, period = "day", store = "spend.db" }
fallback = [{ provider = "openai" }]
fallback_cooldown = 5
"""
# In a real service the tenant comes from the caller's credentials.
Tenant = Annotated[str | None, Header(alias="x-tenant", pattern=r"^[\w.-]{1,64}$")]


def without_cards(text: str) -> str:
    return re.sub(r"\d{12,19}", "[card]", text)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    records = Records("decisions.db")
    shadow = Shadow(TypeSafe(model="jev-preview"), sample=0.1, max_per_day=1000)
    record = Record(records, redact=without_cards, shadow=shadow)
    async with AsyncClient.from_config(tomllib.loads(SETTINGS), record=record) as client:

        @lru_cache(maxsize=1000)
        def view_for(tenant: str | None) -> AsyncClient:
            """A tenant's cache entries, records and rate limit are its own."""
            return client.with_options(tenant=tenant, limiter=TokenBucket(rate=50))

        yield {"client": client, "view_for": view_for, "records": records}


async def decisions(request: Request, tenant: Tenant = None) -> AsyncDecisionClient:
    return request.state.view_for(tenant)


app = FastAPI(lifespan=lifespan)


@app.post("/tickets")
async def route_ticket(
    text: Annotated[str, Body(embed=True)],
    client: Annotated[AsyncDecisionClient, Depends(decisions)],
    id: Annotated[str | None, Body()] = None,
    customer: Annotated[str | None, Body()] = None,
) -> dict[str, Any]:
    context = {"id": id, "subject": customer}
    ticket = await client.try_evaluate(Ticket, text, deadline=10, context=context)
    if isinstance(ticket, DecisionError):
        status = {ErrorKind.Validation: 422, ErrorKind.RateLimited: 429}.get(ticket.kind, 502)
        raise HTTPException(status, ticket.kind)
    team = ticket.team.if_sure(0.7)
    return {"urgent": ticket.is_urgent.value, "queue": team.name.lower() if team else "manual"}


@app.post("/tickets/{id}/correction", status_code=204)
def correct(id: str, answers: dict[str, Any], request: Request, tenant: Tenant = None) -> None:
    """An agent says what was right, such as {"team": "sales"}. It blocks, so it is not async."""
    try:
        request.state.records.confirm(id, answers, tenant=tenant)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None


@app.get("/health")
async def health(request: Request) -> dict[str, Any]:
    client: AsyncClient = request.state.client
    budget = client.require(Budget)
    return {
        "first_provider": client.require(CircuitBreaker).state,  # for calls with no tenant
        "spent": round(budget.spent, 6),
        "budget": budget.max_cost,
    }
