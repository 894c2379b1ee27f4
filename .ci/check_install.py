"""Shows that an installed Minos works outside the checkout. With `command`, the command too."""

import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import minos_client
from minos_core import Questions, SystemOne, noul

REPLY = b'{"answers": {"is_urgent": {"type": "noul", "noul": 0.9}}}'


class Ticket(Questions):
    is_urgent = noul("Is this urgent?")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(REPLY)


def check_library(url: str) -> None:
    with minos_client.Client(SystemOne(base_url=url)) as client:
        assert client.evaluate(Ticket, "The site is down.").is_urgent.probability == 0.9


def check_command(url: str) -> None:
    Path("settings.toml").write_text(
        f'provider = "custom"\nbase_url = "{url}"\nrequire_token = false'
    )
    Path("questions.toml").write_text('[is_urgent]\ntype = "noul"\ninstructions = "Urgent?"')
    Path("in.txt").write_text("The site is down.")
    run = "minos run questions.toml in.txt -o out.csv --fresh --config settings.toml"
    subprocess.run(run.split(), check=True)
    assert "true,0.9" in Path("out.csv").read_text()

    serve = ["minos", "serve", "--config", "settings.toml", "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as gateway:
        try:
            said = gateway.stderr.readline()
            address = re.search(r"http://\S+", said)
            assert address, said
            check_library(address[0])
        finally:
            gateway.terminate()


assert minos_client.__file__.startswith(sys.prefix)
assert files("minos_core").joinpath("py.typed").is_file()
server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
check = check_command if sys.argv[1:] == ["command"] else check_library
check(f"http://127.0.0.1:{server.server_port}")
