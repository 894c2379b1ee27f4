"""Every public name is a promise, and the packages import only what they need."""

import ast
import re
from importlib import import_module
from importlib.metadata import requires

import pytest

from tests.support.private_names import trespasses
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
        Cloudflare Vercel
        ValidationError VllmSemanticRouter Wait __version__ box choice is_transient noul score
        standard_stages Spawn Task gather
        Adaptive Budget CircuitBreaker Hedge Price Chat Record Shadow Ranked Rounds
        Calibration SplitLong Tags tags
    """,
    "minos_core.authoring": """
        Route ServiceRequest ViewOptions as_text
        cache_key dump_response finished load_response Decision Sink
        Attempt Batch Call Fault Traits fault_of merge_outcomes wraps_stage
        Claim Ledger PackCheck TenantOptions error_from_reply
    """,
    "minos_core.testing": "FakeClock FakeProvider",
    "minos_client": """
        AsyncBatch AsyncClient AsyncDecisionClient AsyncTransport Client DecisionClient
        HttpTransport RedisStore RedisTokenBucket SqliteStore Transport
        network_error RedisLedger SqliteLedger
    """,
    "minos_client.authoring": "AsyncSessions ClientOptions Proxies Sessions tls_context",
    "minos_data": """
        Comparison Progress QuestionReport Report TableError TableOptions assess compare
        evaluate_file evaluate_frame measure plan Records read_labelled LabellingTable
        calibrate load_questions register_duckdb shares
    """,
    "minos_client.testing": "RecordingTransport ReplayTransport",
    "minos_httpx": "AsyncClient Client",
    "minos_aiohttp": "AsyncClient",
    "minos_requests": "Client",
    "minos_local": "Learned Local learn suggest",
    "minos_gateway": "create_app serve",
    "minos_cli": "main",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_the_export_list(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(EXPORTS[name].split())
    assert all(hasattr(module, export) for export in module.__all__)


def test_every_other_module_is_private():
    public = {f"{path.parent.name}.{path.stem}" for path in ROOT.glob("minos_*/[a-z]*.py")}
    internal = {f"minos_{package}.internal" for package in ("core", "client", "data", "gateway")}
    assert public - internal == {name for name in EXPORTS if "." in name}
    assert [
        page
        for page in (ROOT / "docs").glob("*.md")
        if ".internal import" in page.read_text("utf-8")
    ] == []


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
    unmeasured = {"COVERAGE_PROCESS_CONFIG": ""}  # coverage imports sqlite3
    loaded = set(python("-c", program, server.url, env=unmeasured).stdout.split())
    assert loaded & {"anyio", "asyncio", "opentelemetry", "numpy", "redis", "sqlite3"} == set()


def test_the_contract_on_private_names_sees_each_kind_of_trespass(tmp_path):
    (tmp_path / "minos_one").mkdir()
    (tmp_path / "minos_one" / "a.py").write_text(
        "from minos_two._inside import thing\n"
        "from minos_two import _thing\n"
        "from minos_one._inside import _fine\n"
        "class A:\n"
        "    def _own(self): return self._own, thing._pipeline\n"
    )
    (tmp_path / "minos_one" / "b.py").write_text("a._own()")
    found = [line.split(": ")[1] for line in trespasses(tmp_path)]
    assert found == ["minos_two._inside.thing", "minos_two._thing", "_pipeline", "_own"]


def test_no_class_overrides_a_private_member_of_another_package():
    classes = [getattr(import_module(name), n) for name in EXPORTS for n in EXPORTS[name].split()]
    for kind in filter(lambda each: isinstance(each, type), classes):
        owners = {}
        for base in kind.__mro__:
            package = base.__module__.partition(".")[0]
            for name, member in vars(base).items():
                if re.match("_[a-z]", name) and callable(member) and package.startswith("minos"):
                    assert owners.setdefault(name, package) == package, (kind, name)


def test_nothing_below_the_command_names_a_flag():
    sources = [path for path in ROOT.glob("minos_*/**/*.py") if "minos_cli" not in path.parts]
    assert [path for path in sources if re.search(r"[ (\"']--[a-z]", path.read_text("utf-8"))] == []
