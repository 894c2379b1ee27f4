"""TLS, proxies and the environment."""

import socket
import ssl

import pytest

from minos_core import UnsupportedError
from tests.support.clients import EVERY_STACK, SIX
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


def test_an_unknown_authority_is_rejected(make, authority):
    with Server(authority[0]) as stranger:
        error = make(stranger.provider(), retries=None).try_evaluate(Ticket, TEXT)
        assert (error.kind, stranger.requests) == ("Network", [])
        assert "certificate" in error.message.lower()


def test_a_certificate_for_another_name_is_rejected(make, tls_server):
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


BUILT_IN = [stack for stack in EVERY_STACK if stack.target.startswith("minos_client")]


@pytest.mark.parametrize("no_proxy", ["127.0.0.0/8", "example.test,127.0.0.1"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_one_rule_exempts_a_host_on_every_stack(make, server, monkeypatch, scheme, no_proxy):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert make(server.provider(), retries=None).evaluate(Ticket, TEXT).is_urgent


@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_systems_proxy_settings_count(make, server, monkeypatch, is_exempt):
    with Server() as proxy:
        monkeypatch.setattr("minos_client._transport.proxies._HAS_SYSTEM_SETTINGS", True)
        monkeypatch.setattr("urllib.request.getproxies", lambda: {"http": proxy.url})
        monkeypatch.setattr("urllib.request.proxy_bypass", lambda host: is_exempt)
        make(server.provider()).evaluate(Ticket, TEXT)
        assert (len(server.requests), len(proxy.requests)) == (is_exempt, not is_exempt)


@pytest.mark.stacks(
    [stack for stack in SIX if "requests" in stack.target or "httpx" in stack.target]
)
def test_an_adapter_trusts_what_its_library_would(make, stack, authority, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    if "requests" in stack.target:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority[1])
    else:
        monkeypatch.setattr("certifi.where", lambda: authority[1])
    with Server(authority[0]) as private:
        assert make(private.provider(), retries=None).evaluate(Ticket, TEXT).is_urgent


@pytest.mark.stacks(BUILT_IN)
def test_truststore_checks_where_the_system_has_its_own_store(make, authority, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setattr("minos_client._transport.tls._HAS_NATIVE_TRUST_STORE", True)
    with Server(authority[0]) as private:
        client = make(private.provider(), retries=None)
        assert "certificate" in client.try_evaluate(Ticket, TEXT).message
        # On Linux truststore asks OpenSSL, anew for each connection.
        monkeypatch.setenv("SSL_CERT_FILE", authority[1])
        assert client.evaluate(Ticket, TEXT).is_urgent


@pytest.mark.stacks(BUILT_IN)
def test_dead_addresses_are_raced_past(make, server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf:
        dead, closed = deaf.getsockname(), ("127.0.0.1", free_port())
        with socket.create_connection(dead):  # fills its backlog, so that it ignores the rest
            addresses = [dead, closed, dead, dead, dead, ("127.0.0.1", server.port)]
            found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", each) for each in addresses]
            monkeypatch.setattr("socket.getaddrinfo", lambda *lookup: found)
            provider = server.provider(base_url="http://localhost")
            assert make(provider, retries=None, timeout=5).evaluate(Ticket, TEXT).is_urgent
