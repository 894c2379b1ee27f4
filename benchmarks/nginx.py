"""nginx on loopback, giving the same reply to every request."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.workload import REPLY

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 2048; }}
http {{
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    keepalive_requests 100000000;
    keepalive_timeout 600;
    server {{
        listen 127.0.0.1:{port} backlog=2048;
        default_type application/json;
        return 200 '{body}';
    }}
}}
"""


@contextmanager
def nginx() -> Iterator[str]:
    """Gives the server's URL."""
    program = shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if program is None:
        raise SystemExit("nginx is not installed; on Debian it is the package nginx-light")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = _CONFIG.format(port=port, body=bytes(REPLY.body).decode())
        Path(folder, "nginx.conf").write_text(config)
        server = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        try:
            while not is_listening(port):
                if server.poll() is not None:
                    raise SystemExit("nginx did not start")
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
            server.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
