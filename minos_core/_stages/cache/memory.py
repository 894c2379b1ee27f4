"""The entries that a cache keeps in this process."""

from collections import OrderedDict

from minos_core._stages.cache.entry import Entry


class Memory:
    """An LRU cache of at most `size` entries. The caller must hold a lock around each use.

    When it is full, it evicts the least recently used entry of a tenant that has at least an equal
    share. So a busy tenant cannot push out a quiet one's entries.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._count = 0
        self._by_tenant: dict[str | None, OrderedDict[bytes, tuple[float, Entry]]] = {}

    def get(self, tenant: str | None, key: bytes, now: float) -> Entry | None:
        entries = self._by_tenant.get(tenant)
        if entries is None or (found := entries.get(key)) is None:
            return None
        if found[0] <= now:
            self._remove(tenant, key)
            return None
        entries.move_to_end(key)
        return found[1]

    def put(self, tenant: str | None, key: bytes, entry: Entry, until: float) -> None:
        if (entries := self._by_tenant.get(tenant)) is None:
            entries = self._by_tenant[tenant] = OrderedDict()
        self._count += 0 if key in entries else 1
        entries[key] = until, entry
        if self._count > self._size:
            if len(entries) * len(self._by_tenant) < self._count:  # below an equal share
                tenant = max(self._by_tenant, key=lambda each: len(self._by_tenant[each]))
            self._remove(tenant, next(iter(self._by_tenant[tenant])))

    def _remove(self, tenant: str | None, key: bytes) -> None:
        entries = self._by_tenant[tenant]
        del entries[key]
        self._count -= 1
        if not entries:
            del self._by_tenant[tenant]
