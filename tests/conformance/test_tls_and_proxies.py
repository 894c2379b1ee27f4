"""TLS, proxies and the environment."""

import ssl

import pytest

from minos_core import UnsupportedError
from tests.support.programs import Program, free_port, need
from tests.support.server import Server, http
from tests.support.tickets import KEY, TEXT, Ticket


@pytest.fixture
def tinyproxy(tmp_path):
    port, log, settings = free_port(), tmp_path / "proxy.log", tmp_path / "proxy.conf"
    lines = [f"Port {port}", "Listen 127.0.0.1", "BasicAuth ann secret", "LogLevel Info"]
    settings.write_text("\n".join([*lines, f'LogFile "{log}"', ""]))
    with Program([need("tinyproxy"), "-d", "-c", settings], port) as program:
        program.log = log
        yield program


def test_tls_trusts_ssl_cert_file(make, tls_server):
    client = make(tls_server.provider(), retries=None)
    assert all(client.evaluate(Ticket, TEXT).is_urgent for _ in range(3))
    assert tls_server.connections == 1


def test_an_unknown_authority_is_refused(make, authority):
    with Server(authority[0]) as stranger:
        error = make(stranger.provider(), retries=None).try_evaluate(Ticket, TEXT)
        assert (error.kind, stranger.requests) == ("Network", [])
        assert "certificate" in error.message.lower()


def test_a_certificate_for_another_name_is_refused(make, tls_server):
    provider = tls_server.provider(base_url=f"https://127.0.0.1:{tls_server.port}")
    assert make(provider, retries=None).try_evaluate(Ticket, TEXT).kind == "Network"
    assert tls_server.requests == []


def test_many_clients_load_the_trust_store_once(make, tls_server, monkeypatch):
    make(tls_server.provider()).evaluate(Ticket, TEXT)
    loads = []
    for name in ("load_default_certs", "load_verify_locations"):
        monkeypatch.setattr(ssl.SSLContext, name, lambda *args, **options: loads.append(args))
    clients = [make(tls_server.provider()) for _ in range(200)]
    assert all(client.evaluate(Ticket, TEXT).is_urgent for client in clients[::40])
    assert loads == []


def test_tls_through_a_real_proxy(make, tls_server, tinyproxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:secret@127.0.0.1:{tinyproxy.port}")
    assert make(tls_server.provider(), retries=None).evaluate(Ticket, TEXT).is_urgent
    assert f"CONNECT localhost:{tls_server.port}" in tinyproxy.log.read_text()
    assert "proxy-authorization" not in tls_server.requests[0].headers


def test_a_proxy_sees_connect_and_never_the_key(make, server, tls_server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    server.default = http(b"", 403)
    error = make(tls_server.provider(), retries=None).try_evaluate(Ticket, TEXT)
    assert (error.kind, tls_server.connections) == ("Network", 0)
    [request] = server.requests
    assert (request.method, request.path) == ("CONNECT", f"localhost:{tls_server.port}")
    assert KEY not in repr(request)


def test_plain_http_is_forwarded_by_a_proxy(make, server, monkeypatch):
    with Server() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        make(server.provider()).evaluate(Ticket, TEXT)
        assert (proxy.requests[0].path, server.connections) == (f"{server.url}/v1/systemone", 0)


def test_no_proxy_is_honoured(make, server, tls_server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    monkeypatch.setenv("NO_PROXY", "example.test, localhost")
    assert make(tls_server.provider(), retries=None).evaluate(Ticket, TEXT).is_urgent
    assert server.connections == 0


def test_an_unsupported_proxy_is_an_error_not_a_direct_connection(make, tls_server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"socks4://ann:secret@127.0.0.1:{free_port()}")
    with pytest.raises(
        (ValueError, UnsupportedError), match="HTTPS_PROXY names a socks4"
    ) as caught:
        make(tls_server.provider()).evaluate(Ticket, TEXT)
    assert "secret" not in str(caught.value)
    assert tls_server.connections == 0


def test_netrc_does_not_replace_the_token(make, server, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ann password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    make(server.provider()).evaluate(Ticket, TEXT)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
