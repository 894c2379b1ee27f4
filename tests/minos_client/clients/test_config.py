import tomllib

import pytest

import minos_httpx
from minos_client import AsyncClient, Client, SqliteStore
from minos_core import Budget, Cache, Price, RateLimit, Record, Retries, ServerError
from minos_core.testing import FakeProvider
from minos_data import Records
from tests.support.server import http
from tests.support.tickets import FAKE_ANSWERS, KEY, TEXT, Ticket


def test_several_named_clients_from_one_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIAGE_KEY", KEY)
    sections = tomllib.loads(f"""
        [triage]
        provider = "openrouter"
        api_key_env = "TRIAGE_KEY"
        base_url = "{server.url}"
        timeout = 5
        extra_body.provider.zdr = true
        retries.max_retries = 4
        cache = {{ ttl = 60, store = '{tmp_path / "cache.db"}' }}
        limiter = {{ kind = "sliding-window", limit = 10, window = 2 }}
        limits.max_connections = 3

        [lab]
        provider = "custom"
        base_url = "{server.url}"
    """)
    clients = minos_httpx.Client.named_from_config(sections)
    with clients["triage"] as triage, clients["lab"] as lab:
        assert triage.evaluate(Ticket, TEXT) == lab.evaluate(Ticket, TEXT)
    assert (triage.timeout, triage.limits.max_connections) == (5, 3)
    assert (triage.require(Retries).max_retries, triage.require(Cache).ttl) == (4, 60)
    assert isinstance(triage.require(Cache).store, SqliteStore)
    assert type(triage.require(RateLimit).limiter).__name__ == "SlidingWindow"
    assert server.requests[0].json["provider"] == {"zdr": True}
    assert [r.headers.get("authorization") for r in server.requests] == [f"Bearer {KEY}", None]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"timout": 5}, "timout"),
        ({"timeout": "soon"}, r"\$\.timeout"),
        ({"retries": {"max_retries": 99}}, "max_retries"),
        ({"cache": {"tll": 5}}, r"tll.*\$\.cache"),
        ({"limiter": {"kind": "leaky"}}, r"\$\.limiter\.kind"),
        ({"limiter": {"kind": "token-bucket"}}, "rate"),
        ({"provider": "typsafe"}, "one of typesafe, .*learned, not 'typsafe'"),
        ({"api_key": None, "api_key_env": "NOT_SET"}, "api_key_env"),
        ({"provider": "local"}, "api_key"),
    ],
)
def test_an_unknown_key_or_a_wrong_value_names_itself(settings, words):
    with pytest.raises(ValueError, match=f"client 'main': .*{words}") as caught:
        AsyncClient.named_from_config({"main": {"api_key": KEY, **settings}})
    assert KEY not in str(caught.value)


def test_keywords_beat_the_data():
    client = Client.from_config({"timeout": "30"}, provider=FakeProvider(**FAKE_ANSWERS))
    assert client.timeout == 30
    assert client.evaluate(Ticket, TEXT).is_urgent.value is True


def test_the_library_never_falls_back_to_the_local_model():
    with pytest.raises(ValueError, match="TYPESAFE_API_KEY"):
        Client()


def test_routing_and_the_stages_for_services(server):
    own = {"provider": "custom", "base_url": server.url}
    client = Client.from_config(
        own
        | {
            "retries": {"max_retries": 0},
            "breaker": {"failures": 2},
            "hedge": {"after": 9},
            "budget": {"max_cost": "5", "price": {"custom": 1000, "big": {"input": 2000}}},
            "fallback": [own | {"timeout": 3}],
            "fallback_cooldown": 0,
            "escalate": own | {"model": "big", "threshold": {"mood": 0.9}},
        }
    )
    names = " ".join(type(stage).__name__ for stage in client.stages[2:])
    assert names == "Escalate Fallback Retries CircuitBreaker Hedge Budget"
    server.script(http({}, 500))
    sources = client.evaluate(Ticket, "text").response.sources
    assert [source.reason for source in sources.values()] == ["fallback", "fallback", "escalated"]
    assert (client.require(Budget).spent, client.stages[3].cooldown) == (pytest.approx(0.849), None)


@pytest.mark.parametrize("price", [3, "3", {"input": 3}])
def test_one_price_for_all(price):
    settings = {"api_key": "key", "budget": {"max_cost": 1, "price": price}}
    assert Client.from_config(settings).require(Budget).price == Price(3)
    with pytest.raises(ValueError, match="give only one"):
        Client.from_config(settings, stages=[])


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"budget": {"max_cost": 1, "price": {"input": 2, "ouput": 8}}}, "output"),
        ({"budget": {"max_cost": 1, "price": {"inptu": 2}}}, "input"),
        ({"budget": {"max_cost": 1, "price": {"big": {"Output": 8}}}}, "output"),
        ({"budget": {"max_cost": 1, "peroid": "day"}}, "period"),
        ({"fallback": [{"budget": {"maxcost": 1}}]}, "max_cost"),
        ({"limiter": {"kind": "token-bucket", "rate": 1, "brust": 2}}, "burst"),
        ({"bugdet": {}}, "budget"),
    ],
)
def test_a_misspelt_key_is_rejected_with_the_nearest_valid_one(settings, key):
    with pytest.raises(ValueError, match=f"the nearest valid key is `{key}`"):
        Client.from_config({"api_key": KEY, **settings})


@pytest.mark.filterwarnings("error")
def test_a_services_real_settings_run_on_a_fake(server, tmp_path):
    redis, ledger = server.url.replace("http", "redis"), str(tmp_path / "spend.db")
    budget = {"max_cost": 0.01, "period": "86400", "store": ledger, "price": {"custom": 2}}
    settings = {
        "provider": "openrouter",
        "api_key_env": "NOT_SET",
        "base_url": server.url,
        "retries": {"max_retries": 0},
        "budget": budget,
        "cache": {"store": redis, "max_entries": 0},
        "limiter": {"kind": "token-bucket", "rate": 9999, "redis": redis},
        "fallback": {"provider": "custom", "base_url": server.url, "budget": budget},
    }
    budget["name"] = "shared"
    fake = FakeProvider(ServerError(), **FAKE_ANSWERS)
    with Client.from_config(settings, fake=fake) as client:
        view = client.with_options(api_key="a tenant's")
        assert view.evaluate(Ticket, TEXT).response.sources["team"].reason == "fallback"
        assert client.require(Budget).spent > 0
        assert [view.evaluate(Ticket, TEXT).response.is_cached for _ in range(2)] == [False, True]
        assert client.try_evaluate(Ticket, "word " * 200_000).is_urgent
        assert client.try_evaluate(Ticket, "more").code == "budget_exceeded"
    assert (server.connections, list(tmp_path.iterdir())) == (0, [])
    with pytest.raises(ValueError, match="not both"):
        Client.from_config({}, fake=fake, provider=fake)


def whole_service(server, folder):
    budget = {"max_cost": 5, "period": "day", "store": str(folder / "spend.db")}
    shadow = {"base_url": server.url, "model": "next", "max_per_day": 9, "store": budget["store"]}
    return {
        "deadline": 20,
        "records": {"store": str(folder / "decisions.db"), "shadow": shadow},
        "tenants": {
            "acme": {"api_key_env": "ACME_KEY", "budget": budget},
            "globex": {"budget": budget, "limiter": {"kind": "token-bucket", "rate": 10}},
        },
    }


def test_one_mapping_describes_a_whole_service(hosted, tmp_path, monkeypatch):
    def redact(request, inner):
        return inner(request.replace(state="[redacted]"))

    monkeypatch.setenv("ACME_KEY", "acme-key")
    with Client.from_config(whole_service(hosted, tmp_path), first=[redact]) as client:
        client.with_options(tenant="acme").evaluate(Ticket, "secret", context={"id": "T-1"})
        assert client.stages[0] is redact
    decision = Records(tmp_path / "decisions.db").get("T-1", tenant="acme")
    assert (decision.state, decision.shadow.model) == ("[redacted]", "echo-1")
    assert hosted.requests[0].headers["authorization"] == "Bearer acme-key"
    ledger = (tmp_path / "spend.db").read_bytes()
    assert b"tenant:acme" in ledger
    assert b"tenant:globex" not in ledger


def test_a_whole_service_runs_on_a_fake_with_no_key_or_file(server, tmp_path):
    fake = FakeProvider(**FAKE_ANSWERS)
    with Client.from_config(whole_service(server, tmp_path), fake=fake) as client:
        client.with_options(tenant="acme").evaluate(Ticket, "text")
    assert client.require(Record).records[0].tenant == "acme"
    assert (list(tmp_path.iterdir()), server.requests) == ([], [])


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"tenants": {"acme": {"token_evn": "X"}}}, "tenants.acme.*`token_env`"),
        ({"tenants": {"acme": {"budget": {"max_cots": 1}}}}, "tenants.acme.*`max_cost`"),
        ({"tenants": {"acme": {"api_key_env": "UNSET"}}}, "tenant 'acme': api_key_env"),
        ({"records": {"store": "x", "shadow": {"max_per_dya": 1}}}, "`max_per_day`"),
        ({"dedline": 2}, "`deadline`"),
    ],
)
def test_a_fault_in_a_services_settings_is_named(hosted, settings, problem):
    with pytest.raises(ValueError, match=problem):
        Client.from_config(settings)
