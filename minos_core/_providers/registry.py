"""Every provider that Minos knows by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from minos_core._money.prices import FREE, Price
from minos_core._providers.base import Provider
from minos_core._providers.chat.provider import Chat
from minos_core._providers.cloudflare import Cloudflare
from minos_core._providers.http import HttpProvider, profile_of
from minos_core._providers.openai import OpenAI
from minos_core._providers.system_one import OpenRouter, SystemOne, TypeSafe, VllmSemanticRouter
from minos_core._providers.vercel import Vercel


class KnownProvider(NamedTuple):
    """One entry of `PROVIDERS`.

    Attributes:
        make: Its class, or None if another package supplies it as a plug-in.
        key_variable: The environment variable that holds its key, if it reads one.
        needs_url: Whether it has no address until the user gives one.
        price: Its published price, if it has one.
        priced_model: The only model that has this price, if it hosts others too.
    """

    make: Callable[..., Provider] | None
    key_variable: str | None = None
    needs_url: bool = False
    price: Price | None = None
    priced_model: str | None = None


def _over_http(kind: type[HttpProvider], *pricing: Any) -> tuple[str, KnownProvider]:
    profile = profile_of(kind)
    needs_url = profile.base_url is None
    return profile.name, KnownProvider(kind, profile.key_variable, needs_url, *pricing)


# Cloudflare's price is from its catalogue. The others are third parties' quotes of late 2026.
_JEV = Price(0.042)
PROVIDERS = dict(
    [
        _over_http(TypeSafe, _JEV),
        _over_http(OpenRouter),
        _over_http(OpenAI, Price(0.10)),
        _over_http(Vercel),
        _over_http(Cloudflare, _JEV, "typesafe/jev"),
        _over_http(VllmSemanticRouter),
        _over_http(SystemOne),
        _over_http(Chat),
        ("local", KnownProvider(None, price=FREE)),
        ("learned", KnownProvider(None, price=FREE)),
    ]
)


def published_price(provider: str, *models: str | None) -> Price | None:
    if provider == "fake":  # so that a test's budget is spent as a real one would be
        return _JEV
    known = PROVIDERS.get(provider)
    return (
        known.price if known and (not known.priced_model or known.priced_model in models) else None
    )
