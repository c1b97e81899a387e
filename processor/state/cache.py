"""Encoded open parents, so that most loads need no RocksDB read."""

from itertools import islice, repeat

from processor.state.memory import Memory

_ENTRY_BYTES = 300  # The key, the bytes object, the dict's slot, and the gaps that they leave in the heap.


class ParentCache:
    """A parent leaves when it is loaded, and comes back with the commit that follows."""

    def __init__(self, memory: Memory) -> None:
        self.size_bytes = 0
        self._parents: dict[str, bytes] = {}
        memory.derived.add(self)

    def take(self, parent_ids: list[str]) -> list[bytes]:
        """Each parent's value, or b"" for one that is not here."""
        held = len(self._parents)
        values = list(map(self._parents.pop, parent_ids, repeat(b"")))
        self.size_bytes -= sum(map(len, values)) + _ENTRY_BYTES * (held - len(self._parents))
        return values

    def put(self, parents: dict[str, bytes]) -> None:
        self._parents.update(parents)
        self.size_bytes += sum(map(len, parents.values())) + _ENTRY_BYTES * len(parents)

    def shrink(self) -> None:
        # A sample, not the oldest: when more parents take turns than fit, the oldest is the next one needed.
        self.take(list(islice(self._parents, 0, None, 8)))
