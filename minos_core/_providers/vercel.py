"""Jev on Vercel's AI Gateway."""

import re
from typing import Any

from msgspec import Struct, field

from minos_core._flow.effects import HttpResponse
from minos_core._providers.http import Profile
from minos_core._providers.replies import decode_or_none, json_body
from minos_core._providers.system_one import JEV_ON_TEXT, SystemOne
from minos_core._providers.usage import with_cost
from minos_core._usage import Usage

_OWN_KEY = re.compile(rb'"credentialType"\s*:\s*"byok"')


class _Gateway(Struct):
    cost: Any = None
    marketCost: Any = None


class _Metadata(Struct):
    gateway: _Gateway = field(default_factory=_Gateway)


class _Reply(Struct):
    provider_metadata: _Metadata = field(default_factory=_Metadata)


class Vercel(SystemOne):
    """Jev on Vercel's AI Gateway.

    It takes the arguments of `SystemOne`. `api_key` is `AI_GATEWAY_API_KEY` by default.

    Raises:
        ValueError: There is no key, or a setting is wrong.
    """

    _profile = Profile(
        name="vercel",
        base_url="https://ai-gateway.vercel.sh/typesafe",
        model="typesafe-ai/jev",
        key_variable="AI_GATEWAY_API_KEY",
        capabilities=JEV_ON_TEXT,
    )

    def _precompute(self) -> None:
        super()._precompute()
        self._is_cost_in_usage = False

    def _with_host_cost(self, usage: Usage, reply: HttpResponse) -> Usage:
        decoded = decode_or_none(json_body(reply), _Reply) or _Reply()
        gateway = decoded.provider_metadata.gateway
        billed, market = with_cost(usage, gateway.cost), with_cost(Usage(), gateway.marketCost).cost
        # With the user's own upstream key, `cost` is only a fee. The upstream bills the rest.
        if market and (not billed.cost or _OWN_KEY.search(reply.body)):
            return with_cost(usage, (billed.cost or 0.0) + market)
        return billed
