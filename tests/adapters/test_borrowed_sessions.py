"""The app's own session: its settings apply, and it is never closed or altered."""

import ssl

import aiohttp
import anyio
import httpx
import httpx2
import pytest
import requests

from tests.support.clients import EVERY_STACK
from tests.support.server import Server, http
from tests.support.tickets import KEY, TEXT, Ticket

pytestmark = pytest.mark.stacks([s for s in EVERY_STACK if "minos_client" not in s.target])
APP = {"X-App": "mine"}


def open_session(stack, seen, authority, proxy):
    """A session that follows redirects, has auth of its own, and reads each reply in a hook."""
    tls = ssl.create_default_context(cafile=authority)
    if "requests" in stack.target:
        session = requests.Session()
        session.trust_env, session.verify, session.auth = False, authority, ("ann", "secret")
        session.headers.update(APP)
        session.proxies = {"http": proxy} if proxy else {}
        session.hooks["response"].append(lambda reply, **more: seen.append(reply.content))
        return session
    if "aiohttp" in stack.target:

        async def middleware(request, handler):
            reply = await handler(request)
            seen.append(await reply.read())
            return reply

        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls),
            auth=aiohttp.BasicAuth("ann", "secret"),
            headers=APP,
            proxy=proxy,
            middlewares=[middleware],
            raise_for_status=True,
        )

    async def async_hook(reply):
        seen.append(await reply.aread())

    library = httpx2 if stack.library else httpx
    hook = async_hook if stack.loop else lambda reply: seen.append(reply.read())
    return (library.AsyncClient if stack.loop else library.Client)(
        verify=tls,
        auth=("ann", "secret"),
        headers=APP,
        proxy=proxy,
        follow_redirects=True,
        event_hooks={"response": [hook]},
    )


@pytest.fixture
def lend(make, stack, authority):
    def lend(proxy=None):
        seen = []
        session = make.run(open_session, stack, seen, authority[1], proxy)
        make.callback(make.run, getattr(session, "aclose", None) or session.close)
        return session, seen

    return lend


def test_its_tls_headers_and_hooks_apply_but_the_token_wins(make, lend, authority):
    session, seen = lend()
    with Server(authority[0]) as server:
        for _ in range(2):
            client = make(server.provider(), http=session, retries=None)
            assert client.evaluate(Ticket, TEXT).is_urgent
            client.close()
    assert (server.connections, len(seen)) == (1, 2)
    headers = server.requests[0].headers
    assert (headers["x-app"], headers["authorization"]) == ("mine", f"Bearer {KEY}")
    assert "authorization" not in map(str.lower, session.headers)


def test_its_proxy_applies(make, lend, server):
    with Server() as proxy:
        make(server.provider(), http=lend(proxy.url)[0]).evaluate(Ticket, TEXT)
    assert (len(proxy.requests), server.connections) == (1, 0)


def test_a_redirect_is_still_not_followed_and_a_status_is_still_a_value(make, lend, server):
    server.script(http(b"", 307, {"Location": "/moved"}), http({}, 401))
    client = make(server.provider(), http=lend()[0])
    assert [client.try_evaluate(Ticket, TEXT).status for _ in range(2)] == [307, 401]
    assert len(server.requests) == 2


@pytest.mark.async_only
def test_another_event_loop_gets_a_clear_error(make, lend, server, stack):
    client = make(server.provider(), http=lend()[0])
    client.evaluate(Ticket, TEXT)
    with pytest.raises(RuntimeError, match="another event loop"):
        anyio.run(client.client.evaluate, Ticket, TEXT, **stack.backend)


def test_the_wrong_kind_of_session_is_rejected(make, server):
    with pytest.raises(ValueError, match="http must be"):
        make(server.provider(), http=object())
