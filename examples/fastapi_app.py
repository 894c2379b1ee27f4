"""uvicorn fastapi_app:app: one client for the app's life, with tenants, a fallback and a budget."""

import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request

from minos_client import AsyncClient, AsyncDecisionClient
from minos_core import Budget, CircuitBreaker, DecisionError, ErrorKind, TokenBucket
from triage import Ticket

SETTINGS = """
provider = "typesafe"
timeout = 10
cache = { ttl = 600 }
breaker = { cooldown = 5 }
budget = { max_cost = 20, period = 86400 }
fallback = [{ provider = "openai" }]
fallback_cooldown = 5
"""


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with AsyncClient.from_config(tomllib.loads(SETTINGS)) as client:

        @lru_cache(maxsize=1000)
        def view_for(tenant: str) -> AsyncClient:
            """Each tenant has a rate of its own. Add `api_key=` if each has its own account."""
            return client.with_options(limiter=TokenBucket(rate=50))

        yield {"client": client, "view_for": view_for}


async def decisions(
    request: Request, x_tenant: Annotated[str, Header()] = "public"
) -> AsyncDecisionClient:
    # In a real service the tenant comes from the caller's credentials.
    return request.state.view_for(x_tenant)


app = FastAPI(lifespan=lifespan)


@app.post("/tickets")
async def route_ticket(
    text: Annotated[str, Body(embed=True)],
    client: Annotated[AsyncDecisionClient, Depends(decisions)],
) -> dict[str, Any]:
    ticket = await client.try_evaluate(Ticket, text, deadline=10)
    if isinstance(ticket, DecisionError):
        status = {ErrorKind.Validation: 422, ErrorKind.RateLimited: 429}.get(ticket.kind, 502)
        raise HTTPException(status, ticket.kind)
    team = ticket.team.if_sure(0.7)
    return {"urgent": ticket.is_urgent.value, "queue": team.name.lower() if team else "manual"}


@app.get("/health")
async def health(request: Request) -> dict[str, Any]:
    client: AsyncClient = request.state.client
    budget = client.require(Budget)
    return {
        "first_provider": client.require(CircuitBreaker).state,
        "spent": round(budget.spent, 6),
        "budget": budget.max_cost,
    }
