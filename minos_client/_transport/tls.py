"""One TLS context for the whole process: loading the trust store takes tens of milliseconds."""

import os
import ssl
import threading

from minos_core.authoring import now_and_after_fork


class _Contexts:
    def __init__(self) -> None:
        self._made: dict[tuple[str | None, str | None], ssl.SSLContext] = {}
        now_and_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def get(self) -> ssl.SSLContext:
        """The process's shared TLS context, on the system's trust store. Do not change it."""
        trust = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        with self._lock:
            if trust not in self._made:
                self._made[trust] = ssl.create_default_context()
            return self._made[trust]


tls_context = _Contexts().get
