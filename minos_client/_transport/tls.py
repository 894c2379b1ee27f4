"""One TLS context for the whole process: loading the trust store takes tens of milliseconds."""

import os
import ssl
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

from minos_core.internal import now_and_after_fork

_HAS_NATIVE_TRUST_STORE = sys.platform in ("darwin", "win32")


class _Contexts:
    def __init__(self) -> None:
        self._made: dict[tuple[str | None, ...], ssl.SSLContext] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def get(self, bundle: str | None = None) -> ssl.SSLContext:
        """The process's shared TLS context, which trusts the system's certificates. Do not edit it.

        Args:
            bundle: A file or folder of more certificates to trust, such as those that an
                adapter's library would use.

        Raises:
            OSError: `bundle` cannot be read.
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
    """The built-in transport's context: truststore's on macOS and Windows, if it is installed.

    On other systems truststore would only reload OpenSSL's store for each connection.
    """
    env_has_certs = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if env_has_certs or not _HAS_NATIVE_TRUST_STORE or not find_spec("truststore"):
        return tls_context()
    context: ssl.SSLContext = import_module("truststore").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return context
