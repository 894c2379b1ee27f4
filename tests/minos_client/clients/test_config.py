import tomllib

import pytest

import minos_httpx
from minos_client import AsyncClient, Client, SqliteStore
from minos_core import Cache, RateLimit, Retries
from minos_core.testing import FakeProvider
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
        ({"provider": "typsafe"}, "one of typesafe, .*local, not 'typsafe'"),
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
    assert (client.timeout, client.evaluate(Ticket, TEXT).is_urgent.value) == (30, True)


def test_the_library_never_falls_back_to_the_local_model():
    with pytest.raises(ValueError, match="TYPESAFE_API_KEY"):
        Client()
