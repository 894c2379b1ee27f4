"""One TLS context for the whole process: loading the trust store takes tens of milliseconds."""

import os
import ssl
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

from minos_core.authoring import now_and_after_fork

_HAS_OWN_STORE = sys.platform in ("darwin", "win32")


class _Contexts:
    def __init__(self) -> None:
        self._made: dict[tuple[str | None, ...], ssl.SSLContext] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def get(self, bundle: str | None = None) -> ssl.SSLContext:
        """The process's shared TLS context. Do not change it.

        It trusts the system's store, and `bundle` too: the file or folder of certificates that an
        adapter's library would use. Raises `OSError` if that cannot be read.
        """
        trust = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"), bundle
        with self._lock:
            if trust not in self._made:
                context = ssl.create_default_context()
                if bundle is not None:
                    context.load_verify_locations(
                        *(None, bundle) if os.path.isdir(bundle) else (bundle,)
                    )
                self._made[trust] = context
            return self._made[trust]


tls_context = _Contexts().get


def native_context() -> ssl.SSLContext:
    """With truststore installed, macOS and Windows check certificates by their own stores.

    Elsewhere it would only load OpenSSL's store, which is the system's, again for each connection.
    """
    is_named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if is_named or not _HAS_OWN_STORE or not find_spec("truststore"):
        return tls_context()
    context: ssl.SSLContext = import_module("truststore").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return context
