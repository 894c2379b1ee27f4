import glob
import inspect
import logging
import os
import pkgutil
import shutil
import signal
import ssl
import subprocess
import tempfile
import time

import pytest
import trustme
from hypothesis import HealthCheck, settings

import minos_httpx._transports
from minos_core import UnsupportedError
from minos_local import Local
from minos_local._provider import DEFAULT_MODEL
from tests.support.clients import EVERY_STACK, Bench, Stack
from tests.support.programs import SMALL_MODEL, Program, free_port, need, need_onnxruntime
from tests.support.server import Server, echo, wait_for
from tests.support.telemetry import Listener
from tests.support.tickets import KEY

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
_OUTSIDE_SETTINGS = (
    "TYPESAFE_",
    "OPENROUTER_",
    "OPENAI_",
    "AI_GATEWAY_",
    "CLOUDFLARE_",
    "OTEL_",
    "MINOS_API_KEY",
)
_PROXY_SETTINGS = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the programs that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Its idle threads spin, on cores that other tests need.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 2  # many tests mostly wait


def pytest_addoption(parser):
    parser.addoption("--client", metavar="MODULE:CLASS", help="Test this client class instead.")
    parser.addoption("--loop", default="asyncio", help="asyncio, uvloop or trio, for --client.")


def pytest_generate_tests(metafunc):
    """A test that takes `make` runs on each stack that its `stacks` mark names, or on all."""
    if "stack" not in metafunc.fixturenames:
        return
    mark = metafunc.definition.get_closest_marker("stacks")
    stacks = mark.args[0] if mark else EVERY_STACK
    if target := metafunc.config.getoption("--client"):
        is_async = inspect.iscoroutinefunction(pkgutil.resolve_name(target).evaluate)
        stacks = [Stack(target, metafunc.config.getoption("--loop") if is_async else None)]
    if metafunc.definition.get_closest_marker("async_only"):
        stacks = [stack for stack in stacks if stack.loop]
    metafunc.parametrize("stack", stacks, ids=str)


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_OUTSIDE_SETTINGS) or name.lower() in _PROXY_SETTINGS:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch, tmp_path):
    """A job on a frame saves its answers in the current folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make(stack, server, monkeypatch):
    """Makes a client, with a blocking face whether or not it is async."""
    if stack.library:
        monkeypatch.setattr(minos_httpx._transports, "_LIBRARIES", (stack.library,))
    with Bench(stack) as bench:
        yield bench


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def hosted(server, monkeypatch):
    """Points the default provider, here and in child processes, at a server that answers all."""
    server.default = echo
    monkeypatch.setenv("TYPESAFE_API_KEY", KEY)
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.url)
    return server


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A TLS context for `localhost`, and the file of the certificate authority behind it."""
    issuer, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuer.issue_cert("localhost").configure_cert(context)
    path = tmp_path_factory.mktemp("tls") / "authority.pem"
    issuer.cert_pem.write_to_path(path)
    return context, str(path)


@pytest.fixture
def tls_server(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    with Server(authority[0]) as running:
        yield running


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    options = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", tmp_path]
    with Program([need("redis-server"), *options], port) as program:
        program.url = f"redis://127.0.0.1:{port}"
        yield program


@pytest.fixture(scope="session")
def postgres_server():
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or need("initdb")
    as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if as_user:
            shutil.chown(folder, "nobody")
        options, port = {"cwd": folder, "stderr": subprocess.DEVNULL, **as_user}, free_port()
        setup = [initdb, "-D", "data", "-U", "minos", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, stdout=subprocess.DEVNULL, **options)
        server = [initdb.replace("initdb", "postgres"), "-D", "data", "-p", port, "-k", folder]
        with Program([*server, "-h", "127.0.0.1", "-F"], port, **options) as running:
            ready = [
                initdb.replace("initdb", "pg_isready"),
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(port),
            ]
            wait_for(lambda: subprocess.call(ready) == 0)
            yield f"postgresql://minos@127.0.0.1:{port}/"
            running.process.send_signal(3)  # SIGQUIT, which ends its children too
            running.process.wait()


@pytest.fixture
def postgres(postgres_server):
    """The URL of a new, empty database."""
    import psycopg

    name = f"t{time.time_ns()}"
    with psycopg.connect(postgres_server + "postgres", autocommit=True) as database:
        database.execute(f"CREATE DATABASE {name}")
    return postgres_server + name


@pytest.fixture
def otel(monkeypatch):
    return Listener(monkeypatch)


@pytest.fixture
def events(caplog):
    """Gives Minos's log records so far: all of them, or those of one event."""
    caplog.set_level(logging.DEBUG, "minos")
    return lambda event_id=None: [
        record
        for record in caplog.records
        if record.name == "minos" and event_id in (None, record.event_id)
    ]


@pytest.fixture(scope="session")
def small_model():
    return _fetched(SMALL_MODEL)


@pytest.fixture(scope="session")
def default_model():
    return _fetched(DEFAULT_MODEL)


def _fetched(model):
    try:
        Local(model).load()
    except UnsupportedError as error:
        if not isinstance(error.__cause__, OSError):  # the hub's errors are all of this kind
            raise
        pytest.skip(f"the hub refused {model}: {error.__cause__}")
    return model


@pytest.fixture(scope="session")
def encoder():
    need_onnxruntime()
    from minos_local._similarity.encoder import encoder_for
    from minos_local._similarity.settings import DEFAULT_ENCODER

    try:
        return encoder_for(DEFAULT_ENCODER)
    except UnsupportedError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the hub refused {DEFAULT_ENCODER}: {error.__cause__}")
