"""Every provider that Minos knows by name."""

from collections.abc import Callable
from typing import NamedTuple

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
    """

    make: Callable[..., Provider] | None
    key_variable: str | None = None
    needs_url: bool = False
    price: Price | None = None


def _over_http(kind: type[HttpProvider], price: Price | None = None) -> tuple[str, KnownProvider]:
    profile = profile_of(kind)
    return profile.name, KnownProvider(kind, profile.key_variable, profile.base_url is None, price)


# The prices are as third parties quoted them between September and November 2026.
_JEV = Price(0.042)
PROVIDERS = dict(
    [
        _over_http(TypeSafe, _JEV),
        _over_http(OpenRouter),
        _over_http(OpenAI, Price(0.10)),
        _over_http(Vercel),
        _over_http(Cloudflare),
        _over_http(VllmSemanticRouter),
        _over_http(SystemOne),
        _over_http(Chat),
        ("local", KnownProvider(None, price=FREE)),
        ("learned", KnownProvider(None, price=FREE)),
    ]
)


def published_price(provider: str) -> Price | None:
    if provider == "fake":  # so that a test's budget is spent as a real one would be
        return _JEV
    return PROVIDERS[provider].price if provider in PROVIDERS else None
