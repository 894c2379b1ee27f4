import socket
import threading

import h2.config
import h2.connection
import h2.events
import httpx

import minos_httpx
from minos_core import TypeSafe
from tests.support.tickets import BODY, KEY, TEXT, Ticket, as_bytes


def serve_http2(listener):
    peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    peer.initiate_connection()
    with listener.accept()[0] as sock:
        while data := sock.recv(65536):
            for event in peer.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    peer.send_headers(event.stream_id, [(":status", "200")])
                    peer.send_data(event.stream_id, as_bytes(BODY), end_stream=True)
            sock.sendall(peer.data_to_send())


def test_http2_works_if_the_apps_client_has_it():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        httpx.Client(http1=False, http2=True) as session,
    ):
        threading.Thread(target=serve_http2, args=(listener,), daemon=True).start()
        provider = TypeSafe(api_key=KEY, base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        client = minos_httpx.Client(provider, http=session, retries=None, timeout=10)
        assert all(client.evaluate(Ticket, TEXT).is_urgent for _ in range(3))
