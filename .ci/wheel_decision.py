"""Makes one decision over loopback, to show that the installed wheel works by itself."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files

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


server = HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
with minos_client.Client(SystemOne(base_url=f"http://127.0.0.1:{server.server_port}")) as client:
    ticket = client.evaluate(Ticket, "The site is down.")
print(ticket)
assert ticket.is_urgent.probability == 0.9
assert minos_client.__file__.startswith(sys.prefix)
assert files("minos_core").joinpath("py.typed").is_file()
