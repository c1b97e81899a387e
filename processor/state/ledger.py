"""A shard's parents between the store and the rules.

Records are folded into a working set. `seal` turns it into a commit, and folding goes on while that commit is in
flight. Only `applied` touches RocksDB. After any error the whole ledger is thrown away.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass

from processor.messages.decoding import Decoded
from processor.messages.inputs import Result, named_children
from processor.messages.partitioning import partitions_of
from processor.messages.records import Incoming
from processor.rules.engine import Engine
from processor.rules.parent import Parent
from processor.rules.policy import Policy
from processor.state import archive, formats, keys
from processor.state.cache import ParentCache
from processor.state.filing import AS_OPEN, Filing
from processor.state.index import HashIndex
from processor.state.memory import Memory
from processor.state.outbox import Outbox
from processor.state.position import Position
from processor.state.store import Changes, Store

_PARENT_BYTES = 700
_CHILD_BYTES = 130
_DECODED_PER_ENCODED_BYTE = 3


@dataclass
class Commit:
    """One transaction's content. The position is the last of `changes`."""

    changes: Changes
    timed: list[bytes]
    outbox: Outbox
    position: Position
    counted: int
    duplicates: int
    pendings: int


class Ledger:
    def __init__(self, store: Store, position: Position, partition: int, policy: Policy, memory: Memory) -> None:
        self.store = store
        self.position = copy(position)
        self.archive = archive.PagedArchive(self._read_pages, HashIndex(store.directory, memory))
        self._partition = partition
        self._policy = policy
        self._memory = memory
        self._cache = ParentCache(memory)
        self._in_flight: Changes = {}
        self._begin()

    def _begin(self) -> None:
        self.parents: dict[str, Parent] = {}
        self.changes: Changes = {}
        self.filing = Filing(self.changes)
        self.outbox = Outbox(self.position.input_topic, self._partition)
        self.engine = Engine(self._policy, self.parents, self.outbox, self.archive, self._partition)
        self._large: set[str] = set()
        self._loaded_bytes = 0

    @property
    def pending_bytes(self) -> int:
        """Roughly what the working set and the outbox take."""
        working = _PARENT_BYTES * len(self.parents) + _CHILD_BYTES * self.engine.counted
        return working + _DECODED_PER_ENCODED_BYTE * self._loaded_bytes + self.outbox.size_bytes

    def fold(self, records: Sequence[Incoming], parent_ids: list[str], messages: list[Decoded]) -> bool:
        """Apply the records and forward those of other shards. False means not yet: call again with the same."""
        touched = set(parent_ids)
        touched.discard("")
        away = self.load(touched)
        large = self._large & touched
        budget = archive.PAGES_PER_STEP
        for parent_id in large:
            if not (budget := budget - self.archive.catch_up(parent_id, self.parents[parent_id], budget)):
                self._memory.trim_derived()
                return False

        recalled = self._recall(large, parent_ids, messages) if large else ()
        entries = zip(records, parent_ids, messages, strict=True)
        self.engine.fold(self._forward(entries, away) if away else entries)
        for held, child in recalled:
            del held[child]
        return True

    def load(self, parent_ids: Iterable[str]) -> dict[str, int]:
        """Bring the parents that exist into the working set. Returns the home of each that belongs elsewhere."""
        parents = self.parents
        wanted = [parent_id for parent_id in parent_ids if parent_id not in parents]
        if not wanted:
            return {}
        values = self._cache.take(wanted)
        unknown = [parent_id for parent_id, value in zip(wanted, values, strict=True) if not value]
        self._revive(wanted, values)
        if not unknown:
            return {}
        encoded = list(map(str.encode, unknown))
        homes = partitions_of(encoded, self.position.homes)
        away = {}
        if homes.count(self._partition) != len(homes):
            away = {name: home for name, home in zip(unknown, homes, strict=True) if home != self._partition}
            unknown = [parent_id for parent_id in unknown if parent_id not in away]
            encoded = list(map(str.encode, unknown))
        self._revive(unknown, self._read([keys.PARENT + name for name in encoded]))
        return away

    def _revive(self, parent_ids: list[str], values: Sequence[bytes | None]) -> None:
        parents, decode, size = self.parents, formats.decode_parent, 0
        for parent_id, value in zip(parent_ids, values, strict=True):
            if value:
                parents[parent_id] = parent = decode(value)
                size += len(value)
                if parent.archived is not None and not parent.forgotten:
                    self._large.add(parent_id)
        self._loaded_bytes += size

    def _read(self, wanted: list[bytes]) -> list[bytes | None]:
        stored = self.store.get_many(wanted)
        return list(map(self._in_flight.get, wanted, stored)) if self._in_flight else stored

    def _read_pages(self, wanted: list[bytes]) -> list[bytes | None]:
        """A page never changes. One whose deletion is in flight is still there for look-ups."""
        return [page or self._in_flight.get(key) for key, page in zip(wanted, self.store.get_many(wanted), strict=True)]

    def _recall(
        self, large: set[str], parent_ids: list[str], messages: list[Decoded]
    ) -> list[tuple[dict[str, str | None], str]]:
        """Put the archived children that the messages mention back on their rolls, where the rules look."""
        pairs = []
        for parent_id, message in zip(parent_ids, messages, strict=True):
            if parent_id in large:
                if type(message) is Result:
                    pairs.append((parent_id, str(message.child_id)))
                else:
                    pairs += [(parent_id, child) for child in named_children(message)]
        recalled = []
        for roll, parent_id, child in self.archive.find(pairs, self.parents):
            held = self.parents[parent_id].roll(roll)
            if child not in held:
                held[child] = None
                recalled.append((held, child))
        self._memory.trim_derived()
        return recalled

    def _forward(
        self, entries: Iterable[tuple[Incoming, str, Decoded]], away: dict[str, int]
    ) -> Iterator[tuple[Incoming, str, Decoded]]:
        leaving = defaultdict(list)
        for entry in entries:
            if (home := away.get(entry[1])) is None:
                yield entry
            else:
                leaving[home].append(entry[0])
        for home, records in leaving.items():
            self.outbox.forward(records, home)

    def seal(self, now_ms: int) -> Commit:
        """Close the working set. The commit before must have been applied."""
        if self._in_flight:
            raise RuntimeError("sealed a commit while another is in flight")
        changes, filing, position, outbox = self.changes, self.filing, self.position, self.outbox
        inline, encode, still_open = archive.INLINE_CHILDREN, formats.encode, {}
        for parent_id, parent in self.parents.items():
            if parent.succeeded + parent.failed > inline or parent.named:
                self.archive.cut(parent_id, parent, changes)
            elif parent.closed_by is None:
                parent.pack()
            if (
                parent.filed != AS_OPEN
                or parent.closed_by is not None
                or parent.deadline != parent.filed_deadline
                or parent.reports_to is not None
            ):
                filing.file(parent_id, parent)
            changes[keys.PARENT + parent_id.encode()] = value = encode(parent)
            if parent.closed_by is None:
                still_open[parent_id] = value
        for parent_id in self._large.intersection(filing.closed):
            self.archive.release(parent_id)
        self.archive.tidy()
        self._cache.put(still_open)
        self._memory.trim_derived()

        position.commits += 1
        position.open_parents += filing.opened
        position.hops = max([position.hops, *(record.hops for record in outbox.roll_ups)])
        filing.finish(now_ms, position.commits)
        changes[keys.POSITION] = encode(position)

        engine = self.engine
        commit = Commit(
            changes, filing.timed, outbox, copy(position), engine.counted, engine.duplicates, engine.pendings
        )
        self._in_flight = changes
        self._begin()
        return commit

    def applied(self) -> None:
        """The sealed commit is in the store."""
        self._in_flight = {}
