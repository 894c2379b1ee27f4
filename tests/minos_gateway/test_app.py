"""What the app answers, in this process."""

import asyncio
import base64
import gzip
import json
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from starlette.testclient import TestClient

from minos_core import Image, QuestionSet
from minos_data import Records
from minos_gateway import create_app
from tests.minos_gateway.conftest import ASKED, TENANTS, TOKENS, bearer, open_unless_tokens
from tests.support.server import hang, http
from tests.support.tickets import BODY, KEY, PNG, Ticket

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROUTE = "/v1/systemone"
ONCE = {"retries": {"max_retries": 0}}


@pytest.fixture
def gateway(hosted):
    with ExitStack() as stack:
        yield lambda settings=ONCE, **more: stack.enter_context(
            TestClient(create_app(open_unless_tokens(settings), **more), "http://localhost")
        )


def test_a_reply_is_the_providers_own(gateway, server):
    server.default = http()
    asked = {"state": {"b": [1], "a": None}, "questions": QuestionSet.of(Ticket).to_wire()}
    usage = {**BODY["usage"], "cost": pytest.approx(283 * 0.042e-6)}
    assert gateway().post(ROUTE, json=asked).json() == {**BODY, "usage": usage}
    assert server.requests[0].json == {"model": "jev-latest", **asked}


@pytest.mark.parametrize(
    ("settings", "given", "sent"),
    [({}, "other", "other"), ({"model": "fixed"}, "other", "fixed"), ({}, "jev-latest", "default")],
)
def test_the_model(gateway, server, monkeypatch, settings, given, sent):
    monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "default")
    gateway(settings).post(ROUTE, json={**ASKED, "model": given})
    assert server.requests[0].json["model"] == sent


def test_tokens_choose_the_tenant_and_go_nowhere_else(gateway, server, tmp_path, events):
    with TestClient(
        create_app({"tenants": TENANTS, "cache": {}, "records": str(tmp_path / "r.db")})
    ) as client:
        for wrong in ({}, {"Authorization": "Bearer no"}, {"Authorization": TOKENS["acme"]}):
            assert client.post(ROUTE, json=ASKED, headers=wrong).status_code == 401
            assert client.get("/v1/models", headers=wrong).status_code == 401
        assert (client.get("/health").status_code, server.requests) == (200, [])
        about = {"X-Minos-Id": "T-1", "X-Minos-Subject": "9"}
        replies = [
            client.post(ROUTE, json=ASKED, headers=bearer(name) | more)
            for name, more in (("acme", about), ("globex", about), ("acme", {}))
        ]
    assert [reply.json()["usage"]["cost"] for reply in replies] == [0.001, 0.001, 0]
    assert [(each.tenant, each.id, each.subject) for each in Records(tmp_path / "r.db")] == [
        ("acme", "T-1", "9"),
        ("globex", "T-1", "9"),
        ("acme", replies[2].headers["x-typesafe-request-id"], None),
    ]
    assert "token" not in repr([request.headers for request in server.requests])
    assert "token-5c1e" not in repr([vars(event) for event in events()])


def test_a_missing_or_shared_token_is_refused(hosted, monkeypatch):
    for value, problem in ((" ", "not set"), (TOKENS["globex"], "the same token")):
        monkeypatch.setenv("ACME_TOKEN", value)
        with pytest.raises(ValueError, match=problem):
            create_app({"tenants": TENANTS})


def test_an_empty_token_file_lets_nobody_in(gateway):
    Path("acme.token").write_text("# revoked\n")
    client = gateway({"tenants": {"acme": {"token_file": "acme.token"}}})
    for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer # revoked"}):
        assert client.post(ROUTE, json=ASKED, headers=headers).status_code == 401


def test_settings_that_would_count_twice_or_allow_no_model_are_refused(hosted):
    budget = {"max_cost": 1, "store": "spend.db", "name": "all"}
    tenants = {"acme": {**TENANTS["acme"], "budget": budget}}
    with pytest.raises(ValueError, match="counted twice"):
        create_app({"tenants": tenants, "budget": budget})
    with pytest.raises(ValueError, match="models is empty"):
        create_app({"tenants": TENANTS, "models": []})


def test_without_tokens_it_serves_only_this_machine(gateway, server):
    client, elsewhere = gateway(), "http://example.test"
    assert client.post(ROUTE, json=ASKED, headers={"Host": "example.test"}).status_code == 400
    assert client.post(ROUTE, json=ASKED, headers={"Origin": elsewhere}).status_code == 403
    assert not server.requests


def failure(status, code="x", headers=None):
    return http({"detail": {"error_type": code, "message": f"model, {KEY}"}}, status, headers)


@pytest.mark.parametrize(
    ("step", "settings", "statuses"),
    [
        (failure(400, "max_tokens_exceeded"), {}, [400]),
        (failure(422), {}, [422]),
        (http({"answers": {"q": {"type": "refusal"}}}), {}, [400]),
        (failure(401), {}, [424]),
        (failure(402, "billing_error"), {}, [424]),
        (failure(400, "api_usage_error"), {}, [424]),
        (http(b"<html>"), {}, [424]),
        (failure(429, headers={"Retry-After": "7"}), {}, [429]),
        (failure(529, headers={"Retry-After": "7"}), {}, [429]),
        (failure(500), {"breaker": {"failures": 1}}, [424, 503]),
        (hang, {"deadline": 0.1}, [424]),
        (None, {"budget": {"max_cost": 0.0005}}, [200, 402]),
        (None, {"limiter": {"kind": "token-bucket", "rate": 0.01}, "deadline": 5}, [200, 429]),
    ],
)
def test_each_outcome_has_its_status(gateway, server, step, settings, statuses):
    server.default = step or server.default
    client = gateway(ONCE | settings)
    replies = [client.post(ROUTE, json=ASKED) for _ in statuses]
    assert [reply.status_code for reply in replies] == statuses
    assert ("retry-after" in replies[-1].headers) == (statuses[-1] in (429, 503))
    assert (KEY in replies[-1].text, bool(replies[-1].json()["detail"])) == (False, True)


def test_an_unknown_model_is_the_callers_fault_if_the_caller_named_it(gateway, server):
    server.default = failure(400, "api_usage_error")
    assert gateway().post(ROUTE, json={**ASKED, "model": "nope"}).status_code == 400


def asset(**fields):
    return {**ASKED, "state": "see <one>", "assets": {"<one>": {"type": "image", **fields}}}


INLINE = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "truncated"),
        (b'{"state": "\xff", "questions": {}}', "state"),
        (b'{"questions": {}, "state": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "deeply"),
        ([], "object"),
        ({**ASKED, "temperature": 0}, "temperature"),
        ({**ASKED, "state": 7}, "state"),
        ({**ASKED, "model": "a\nb"}, "model"),
        ({"state": "x"}, "questions"),
        ({"state": "x", "questions": {}}, "at least one"),
        ({"state": "x", "questions": {"q": {"type": "ranking"}}}, "ranking"),
        ({"state": "x", "questions": {"q": {"type": "noul", "instrctions": "?"}}}, "instrctions"),
        ({"state": "x", "questions": {"q": {"type": "choice", "criteria": 7}}}, '"q"'),
        ({"state": "x", "questions": {"q": {"type": "choice", "criteria": [[]]}}}, '"q"'),
        ({"state": "x", "questions": {"q": {"type": "score", "criteria": "ab"}}}, '"q"'),
        (asset(data_base64="!"), "base64"),
        (asset(data_base64="AAAA"), "not a PNG"),
        (asset(part="asset-0"), "a part that the body has"),
        ({**asset(data_base64=INLINE), "state": "x"}, "no text holds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_gets_a_422_that_names_the_cause(gateway, server, body, words):
    reply = gateway().post(ROUTE, content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, words in reply.text, server.requests) == (422, True, [])


def test_bodies_past_the_limits_or_in_a_wrong_form(gateway):
    client, whole = gateway(), zstd.compress(json.dumps(ASKED).encode())
    packed = {"Content-Encoding": "zstd"}
    multipart = {"Content-Type": "multipart/form-data; boundary=x"}
    cases = [
        (whole, packed, 200),
        (whole[:-4], packed, 400),
        (zstd.compress(bytes(40_000_000)), packed, 413),
        (b"", {"Content-Length": "40000000"}, 413),
        (json.dumps({**ASKED, "state": "x" * 3_000_000}), {}, 413),
        (whole, {"Content-Encoding": "br"}, 415),
        (b"no parts", multipart, 400),
        (b"--x--\r\n", multipart, 400),
    ]
    replies = [client.post(ROUTE, content=body, headers=headers) for body, headers, _ in cases]
    assert [reply.status_code for reply in replies] == [status for *_, status in cases]
    assert [client.get(path).status_code for path in (ROUTE, "/other")] == [404, 404]


@pytest.mark.parametrize(
    ("state", "instructions"),
    [("A receipt.\n\n<one>", "?"), ({"before": "<one>", "n": 1}, "?"), ("x", "Like <one>?")],
)
def test_an_image_keeps_its_place(gateway, server, state, instructions):
    questions = {"q": {"type": "noul", "instructions": instructions}}
    asked = asset(data_base64=INLINE) | {"state": state, "questions": questions}
    assert gateway().post(ROUTE, json=asked).status_code == 200
    expected = json.loads(json.dumps(asked).replace("<one>", Image(PNG).placeholder))
    expected["assets"][Image(PNG).placeholder]["format"] = "png"
    assert server.requests[0].json == {"model": "jev-latest", **expected}


def test_models_are_the_providers_or_the_fixed_one(gateway, server):
    server.default = http({"models": [{"name": "a", "release_date": "2026-09-10"}]})
    client = gateway()
    listed = [each.get("/v1/models").json() for each in (client, client, gateway({"model": "m"}))]
    assert [each["models"][0]["name"] for each in listed] == ["a", "a", "m"]
    assert len(server.requests) == 1


def test_a_callers_trace_is_continued(gateway, otel):
    parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    client = gateway()
    for given in (parent, "nonsense"):
        client.post(ROUTE, json=ASKED, headers={"traceparent": given})
    first, second = otel.spans()
    assert (first.parent.span_id, second.parent) == (0xB7AD6B7169203331, None)


def test_a_stage_that_raises_gives_a_500_and_no_text_to_the_log(gateway, caplog):
    def broken(request, inner):
        raise KeyError(request.state)

    reply = gateway(first=[broken]).post(ROUTE, json={**ASKED, "state": "my " + "secret"})
    assert (reply.status_code, "KeyError" in caplog.text) == (500, True)
    assert "my secret" not in caplog.text + reply.text


def test_models_refuses_any_other_name_before_anything_is_sent(gateway, server):
    tenants = TENANTS | {"acme": TENANTS["acme"] | {"models": ["big"]}}
    client = gateway({"tenants": tenants, "models": ["jev-latest"]})
    statuses = [
        client.post(ROUTE, json={**ASKED, "model": model}, headers=bearer(tenant)).status_code
        for tenant in ("acme", "globex")
        for model in ("big", "jev-latest")
    ]
    assert (statuses, len(server.requests)) == ([200, 400, 400, 200], 2)
    assert client.get("/v1/models", headers=bearer("acme")).json()["models"][0]["name"] == "big"


def test_a_402_says_whose_budget_is_spent_and_usage_shows_only_the_callers(gateway):
    def budget(cap):
        return {"max_cost": cap, "period": "month", "store": "memory"}

    tenants = TENANTS | {"acme": TENANTS["acme"] | {"budget": budget(0.001)}}
    client = gateway({"tenants": tenants, "budget": budget(0.002)})
    for tenant, words in (
        ("acme", "the budget of acme"),
        ("globex", "the gateway's overall budget"),
    ):
        replies = [client.post(ROUTE, json=ASKED, headers=bearer(tenant)) for _ in range(2)]
        message = replies[1].json()["detail"]["message"]
        assert (message.startswith(words), message.endswith("-01T00:00:00Z")) == (True, True)
    [own] = client.get("/v1/usage", headers=bearer("acme")).json()["budgets"]
    assert own.items() >= {"name": "tenant:acme", "tenant": "acme", "spent": 0.001}.items()
    assert client.get("/v1/usage", headers=bearer("globex")).json() == {"budgets": []}


def test_gzip_and_the_long_context_header(gateway, server):
    headers = {"Content-Encoding": "gzip", "TypeSafe-Danger-Zone-Long-Context": "true"}
    client = gateway()
    assert client.post(
        ROUTE, content=gzip.compress(json.dumps(ASKED).encode()), headers=headers
    ).is_success
    assert server.requests[0].headers["typesafe-danger-zone-long-context"] == "true"
    assert client.post(ROUTE, content=b"not gzip", headers=headers).status_code == 400


def test_a_subject_that_is_not_utf8_is_refused(gateway, server):
    async def status(subject):
        headers = [(b"x-minos-subject", subject)]
        transport = httpx.ASGITransport(create_app({"require_token": False}))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return (await client.post(ROUTE, json=ASKED, headers=headers)).status_code

    assert [asyncio.run(status("café-9".encode(each))) for each in ("latin-1", "utf-8")] == [
        400,
        200,
    ]


def test_records_without_the_text(gateway):
    with gateway({"records": {"store": "r.db", "keep_state": False, "keep_days": 30}}) as client:
        client.post(ROUTE, json=ASKED)
    assert [(each.state, list(each.answers)) for each in Records("r.db")] == [(None, ["q"])]
