"""Every public name is a promise, and the packages import only what they need."""

import ast
from importlib import import_module
from importlib.metadata import requires

import pytest

from tests.support.programs import ROOT, python

EXPORTS = {
    "minos_core": """
        Box Cache Capabilities Choice Clock ConcurrencyLimit Criterion DecisionError
        DecisionRequest DecisionResponse DecisionTimeoutError DisposedError Effect ErrorKind
        Escalate Failure Fallback FixedWindow Flow HttpConnection HttpError HttpResponse Image Inner
        InvalidQuestionsError InvalidResponseError Invoke Limiter Limits Logging Metadata Model
        NetworkError Noul OpenAI OpenRouter Outcome OverloadedError Pipeline Provider Question
        QuestionSet QuestionWarning Questions RateLimit RateLimitedError RefusedError ReplyReader
        Retries Runtime Score Send ServerError Signal Sleep SlidingWindow Source Stage Store
        SystemOne Telemetry TokenBucket TypeSafe UnauthorizedError UnsupportedError Usage
        ValidationError VllmSemanticRouter Wait __version__ box choice is_transient noul score
        standard_stages
    """,
    "minos_core.testing": "FakeClock FakeProvider",
    "minos_client": """
        AsyncBatch AsyncClient AsyncDecisionClient AsyncTransport Client DecisionClient
        HttpTransport QuestionReport RedisStore RedisTokenBucket Report SqliteStore Transport
        evaluate_frame measure network_error
    """,
    "minos_client.testing": "RecordingTransport ReplayTransport",
    "minos_httpx": "AsyncClient Client",
    "minos_aiohttp": "AsyncClient",
    "minos_requests": "Client",
    "minos_local": "Local",
    "minos_cli": "main",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_the_export_list(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(EXPORTS[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


def test_every_other_module_is_private():
    public = {f"{path.parent.name}.{path.stem}" for path in ROOT.glob("minos_*/[a-z]*.py")}
    assert public == {name for name in EXPORTS if "." in name}


def test_four_required_dependencies():
    required = [line.partition(">")[0] for line in requires("minos-decisions") if ";" not in line]
    assert sorted(required) == ["anyio", "h11", "msgspec", "opentelemetry-api"]


def test_the_core_never_opens_sleeps_or_starts_a_thread():
    """import-linter holds the imports. These calls need none, or one that the core has."""
    banned = {"open", "read_text", "read_bytes", "write_bytes", "sleep", "Thread", "Timer", "print"}
    called = {
        getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        for path in (ROOT / "minos_core").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call)
    }
    assert "monotonic" in called
    assert called & banned == set()


def test_a_blocking_call_imports_no_event_loop_and_no_extra(server):
    program = """
import sys
from minos_client import Client
from minos_core import QuestionSet, TypeSafe, noul
client = Client(TypeSafe(api_key="key", base_url=sys.argv[1]))
client.evaluate(QuestionSet({"is_urgent": noul("Urgent?")}), "text")
print(*sys.modules)
"""
    loaded = set(python("-c", program, server.url).stdout.split())
    assert loaded & {"anyio", "asyncio", "opentelemetry", "numpy", "redis", "sqlite3"} == set()
