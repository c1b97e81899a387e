"""One memory budget for a worker, however many shards it holds. Whoever uses most of a share gives way."""

from collections.abc import Callable
from typing import Protocol
from weakref import WeakSet

import rocksdict

_PROCESS_MIB = 128  # The interpreter and its libraries.


class _Buffered(Protocol):
    unflushed_bytes: int

    def flush(self) -> None: ...


class Shrinkable(Protocol):
    size_bytes: int

    def shrink(self) -> None: ...


class Memory:
    """The shares leave a third spare, for commits in flight and for what the allocator keeps."""

    def __init__(self, budget_mib: int) -> None:
        share: Callable[[float], int] = lambda part: int(((budget_mib - _PROCESS_MIB) << 20) * part)  # noqa: E731
        self.fetch_bytes = share(0.03)
        self.pending_bytes = share(0.12)
        self.memtable_bytes = share(0.08)
        self.derived_bytes = share(0.32)  # Parent caches and hash indexes.
        self.block_cache = rocksdict.Cache(share(0.08))
        self.stores: WeakSet[_Buffered] = WeakSet()
        self.derived: WeakSet[Shrinkable] = WeakSet()

    def trim_memtables(self) -> None:
        if sum(store.unflushed_bytes for store in self.stores) > self.memtable_bytes:
            max(self.stores, key=lambda store: store.unflushed_bytes).flush()

    def trim_derived(self) -> None:
        excess = sum(user.size_bytes for user in self.derived) - self.derived_bytes
        if excess > 0:
            for user in sorted(self.derived, key=lambda user: -user.size_bytes):
                before = user.size_bytes
                user.shrink()
                if (excess := excess - before + user.size_bytes) <= 0:
                    break
