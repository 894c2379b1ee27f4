"""`with_options` and `context=` on every client."""

import pytest

from minos_core import Cache, Fallback, Pipeline, Provider, SystemOne, TokenBucket, standard_stages
from tests.support.clients import DRIVERS, Face
from tests.support.server import Server, hang, http
from tests.support.tickets import KEY, TEXT, Ticket


@pytest.fixture
def view(make):
    return lambda client, **options: Face(client.client.with_options(**options), make)


def test_a_view_has_its_own_settings_and_the_clients_connection(make, view, server):
    provider = server.provider(headers={"X-App": "a", "X-Tier": "free"}, extra_body={"user": "u"})
    client = make(provider)
    tenant = view(client, api_key=" other ", headers={"x-tier": "pro"}, extra_body={"trace": 1})
    assert type(tenant.client) is type(client.client)
    tenant.evaluate(Ticket, TEXT)
    tenant.close()
    client.evaluate(Ticket, TEXT)
    assert [
        (r.headers["authorization"], r.headers["x-app"], r.headers["x-tier"], r.json.get("trace"))
        for r in server.requests
    ] == [("Bearer other", "a", "pro", 1), (f"Bearer {KEY}", "a", "free", None)]
    assert (server.connections, server.requests[0].json["user"]) == (1, "u")
    assert client.provider is provider
    client.close()
    assert tenant.try_evaluate(Ticket, TEXT).kind == "Disposed"


@pytest.mark.stacks(DRIVERS)
def test_a_views_timeout_and_limiter(make, view, server):
    client = make(server.provider(), limiter=TokenBucket(0.001, 1, queue_limit=0), retries=None)
    own = view(client, limiter=TokenBucket(0.001, 2, queue_limit=0))
    kinds = [getattr(c.try_evaluate(Ticket, TEXT), "kind", "") for c in (own, own, own, client)]
    assert kinds == ["", "", "RateLimited", ""]
    server.default = hang
    assert view(client, limiter=None, timeout=0.05).try_evaluate(Ticket, TEXT).kind == "Timeout"
    assert client.timeout == 60


@pytest.mark.stacks(DRIVERS[:1])
@pytest.mark.parametrize("is_routed", [False, True])
def test_only_views_with_equal_keys_share_cache_entries(make, view, server, is_routed):
    with Server() as spare:
        routing = [Fallback(Pipeline(spare.provider(SystemOne), cache=Cache()))]
        client = make(server.provider(), stages=standard_stages(routing=routing, cache=Cache()))
        server.default = http({}, 401) if is_routed else http()
        views = [
            client,
            view(client, api_key="key-a"),
            view(client, api_key="key-b"),
            view(client, headers={"X-Api-Key": "key-a"}),
            view(view(client, api_key="key-b"), api_key="key-a\n"),
            view(view(client, api_key="key-b"), timeout=5),
            view(client, headers={"Authorization": "Bearer key-b"}),
            view(client, timeout=5),
        ]
        hits = [each.evaluate(Ticket, TEXT).response.is_cached for each in views]
        assert hits == [False] * 4 + [True] * 4
        assert {r.headers["authorization"] for r in spare.requests} <= {f"Bearer {KEY}"}


@pytest.mark.stacks(DRIVERS)
def test_a_context_reaches_the_stages_and_nothing_else(make, server, events, otel):
    seen = []

    def watch(request, inner):
        seen.append((dict(request.context), repr(request) + repr(request.context)))
        return inner(request)

    client = make(server.provider(), stages=[watch, *standard_stages(cache=Cache())])
    client.evaluate(Ticket, TEXT, context={"tenant": "acme"})
    [hit] = client.many(Ticket, [TEXT], context={"tenant": "zenith"})
    client.evaluate(Ticket, TEXT)
    assert [context for context, _ in seen] == [{"tenant": "acme"}, {"tenant": "zenith"}, {}]
    assert hit.response.is_cached
    told = [seen[0][1], server.requests, [vars(e) for e in events()], otel.spans()[0].to_json()]
    assert "acme" not in repr(told)


@pytest.mark.stacks(DRIVERS[:1])
def test_wrong_options(make, server):
    wrong = {"api_key": "a\x00"}, {"timeout": 0}, {"extra_body": {"state": 1}}, {"headers": "a: b"}
    for options in wrong:
        with pytest.raises(ValueError, match=next(iter(options))):
            make(server.provider()).with_options(**options)
    with pytest.raises(ValueError, match="Own takes no api_key"):
        make(type("Own", (Provider,), {"evaluate": print})()).with_options(api_key="key")
    with pytest.raises(TypeError, match="takes no model"):
        make(server.provider()).with_options(model="other")
