"""Real programs that tests start for themselves, and the public data that they read."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import pytest

from tests.support.server import wait_for

ROOT = Path(__file__).parents[2]
QUESTIONS = ROOT / "examples" / "ticket.toml"
SMALL_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"


def _lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def public_data(name):
    folder = Path(os.environ.get("MINOS_TEST_DATA", ROOT.parent / "shared"))
    if not (folder / name).exists():
        _lack(f"the public data {name} is absent; MINOS_TEST_DATA names its folder")
    return folder / name


def need(program):
    path = shutil.which(program, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if path is None:
        _lack(f"{program} is not installed")
    return path


def need_onnxruntime():
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="onnxruntime has no build for this Python yet")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


class Program(AbstractContextManager):
    """A server on a loopback port."""

    def __init__(self, command, port, **options):
        self.port = port
        self._command = [str(part) for part in command]
        self._options = {"stdout": subprocess.DEVNULL, **options}
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, **self._options)
        wait_for(lambda: is_listening(self.port) or self.process.poll() is not None, 120)
        assert self.process.poll() is None, f"{self._command[0]} did not start"

    def stop(self):
        if self._command[0] == sys.executable:  # so that it can save what coverage it measured
            self.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        self.process.kill()
        self.process.wait()

    def __exit__(self, *exception):
        self.stop()


def python(*arguments, env=None, check=True, **options):
    """Run a new interpreter, and give its finished process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        **{"cwd": ROOT, "capture_output": True, "encoding": "utf-8", "timeout": 170, **options},
        env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
