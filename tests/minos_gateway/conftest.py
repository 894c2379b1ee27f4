import json
import os
import sys
from contextlib import ExitStack

import httpx
import pytest

from tests.support.programs import Program, free_port
from tests.support.server import wait_for

TOKENS = {name: f"{name}-token-5c1e" for name in ("acme", "globex", "initech")}
TENANTS = {name: {"token_env": f"{name.upper()}_TOKEN"} for name in TOKENS}
ASKED = {"state": "text", "questions": {"q": {"type": "noul", "instructions": "Urgent?"}}}


def open_unless_tokens(settings):
    has_tokens = settings.keys() & {"tenants", "token_env", "token_file"}
    return settings if has_tokens else {"require_token": False, **settings}


def bearer(tenant):
    return {"Authorization": f"Bearer {TOKENS[tenant]}"}


@pytest.fixture(autouse=True)
def _tokens(monkeypatch):
    for name, token in TOKENS.items():
        monkeypatch.setenv(f"{name.upper()}_TOKEN", token)


@pytest.fixture
def serve(hosted, tmp_path):
    """Starts `minos serve --config` in a temporary folder, in front of the scripted server."""

    def is_up(url):
        try:
            return httpx.get(f"{url}/health").is_success
        except httpx.TransportError:
            return False

    def start(settings, *more):
        (tmp_path / "gateway.json").write_text(json.dumps(open_unless_tokens(settings)))
        port, log = free_port(), stack.enter_context((tmp_path / "log").open("w"))
        command = [sys.executable, "-m", "minos_cli", "serve", "--config", "gateway.json"]
        options = {"cwd": tmp_path, "stderr": log, "env": dict(os.environ)}
        program = stack.enter_context(Program([*command, "--port", port, *more], port, **options))
        program.url = f"http://127.0.0.1:{port}"
        wait_for(lambda: is_up(program.url), 60)
        return program

    with ExitStack() as stack:
        yield start
