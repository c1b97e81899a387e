"""A shard's parents between the store and the rules.

Records are folded into a working set. `seal` turns it into a commit, and folding goes on while that commit is in
flight. Only `applied` touches RocksDB. After any error the whole ledger is thrown away.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from operator import length_hint

from processor.messages.decoding import Decoded
from processor.messages.inputs import Result, named_children
from processor.messages.notices import Notice, Report, Retell
from processor.messages.partitioning import partitions_of
from processor.messages.records import Incoming
from processor.messages.refusals import Refusal
from processor.rules import timing
from processor.rules.applying import PutOff
from processor.rules.engine import Engine, Entry
from processor.rules.parent import Children, Parent
from processor.rules.policy import Policy
from processor.state import archive, formats, keys
from processor.state.cache import ParentCache
from processor.state.filing import AS_OPEN, AS_WAITING, Filing
from processor.state.index import HashIndex
from processor.state.memory import Memory
from processor.state.outbox import Outbox
from processor.state.position import Position
from processor.state.shelves import Overlay, stored_shelves
from processor.state.store import Changes, Store

_PARENT_BYTES = 900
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


def _mentioned(
    large: set[str], parent_ids: list[str], messages: Sequence[Decoded | Notice]
) -> tuple[list[tuple[str, str]], int]:
    """The large parents' children that a step's worth of the messages name, and how many messages that is."""
    pairs: list[tuple[str, str]] = []
    rest = iter(parent_ids)
    for parent_id, message in zip(rest, messages, strict=True) if large else ():
        if parent_id in large:
            if isinstance(message, Result):
                pairs.append((parent_id, f"{message.child_id}"))  # Faster than str().
            elif isinstance(message, Report):
                pairs.append((parent_id, message.child))
            elif not isinstance(message, Notice | Refusal):
                pairs += [(parent_id, child) for child in named_children(message)]
                if len(pairs) >= archive.RECALLED_PER_STEP:
                    return pairs, len(messages) - length_hint(rest)
    return pairs, len(messages)


class Ledger:
    def __init__(self, store: Store, position: Position, partition: int, policy: Policy, memory: Memory) -> None:
        self.store = store
        self.position = copy(position)
        self.archive = archive.PagedArchive(self._read_pages, partial(HashIndex, store.directory, memory))
        self.update_round: int | None = None  # Set by `updates`, if they are on.
        self._partition = partition
        self._policy = policy
        self._memory = memory
        self._cache = ParentCache(memory)
        self.overlay = Overlay(store)
        self.shelves = stored_shelves(self.overlay, self.archive)
        self.committed = stored_shelves(Overlay(store), self.archive)  # For look-ups.
        self._in_flight: Changes = {}
        self._begin()

    def _begin(self) -> None:
        self.parents: dict[str, Parent] = {}
        self.changes: Changes = {}
        self.filing = Filing(self.changes)
        self.outbox = Outbox(self.position.input_topic, self._partition)
        self.engine = Engine(self._policy, self.parents, self.outbox, self.shelves, self._partition)
        self._large: set[str] = set()
        self._loaded_bytes = 0

    @property
    def pending_bytes(self) -> int:
        """Roughly what the working set and the outbox take."""
        working = _PARENT_BYTES * len(self.parents) + _CHILD_BYTES * self.engine.changes.counted
        loaded = _DECODED_PER_ENCODED_BYTE * self._loaded_bytes
        return working + loaded + self.overlay.size_bytes + self.outbox.size_bytes

    def begin_step(self) -> None:
        self.outbox.begin_step()
        self.archive.begin_step()

    def fold(self, records: Sequence[Incoming], parent_ids: list[str], messages: Sequence[Decoded | Notice]) -> int:
        """Apply a step's worth of the records, or forward them to their shards. Returns how many, which may be 0."""
        self.begin_step()
        touched = set(parent_ids)
        is_for_shard = "" in touched  # Refused records have no parent, and neither has a request to retell.
        touched.discard("")
        away = self.load(touched)
        if not self._catch_up(large := self._large & touched):
            return 0

        mentioned, fitting = _mentioned(large, parent_ids, messages)
        if fitting < len(records):
            records, parent_ids, messages = records[:fitting], parent_ids[:fitting], messages[:fitting]

        rest = iter(parent_ids)
        entries: Iterator[Entry] = zip(records, rest, messages, strict=True)
        leaving: dict[int, list[Incoming]] = defaultdict(list)
        if away or is_for_shard:
            entries = self._for_parents_here(entries, away, leaving)
        put_off = 0
        with self._recalled(mentioned):
            try:
                self.engine.fold(entries)
            except PutOff:
                put_off = 1
        for home, forwards in leaving.items():
            self.outbox.forward(forwards, home)
        return len(records) - length_hint(rest) - put_off

    def wake(self, parent_id: str, horizon_ms: int) -> bool:
        """Let a parent act on what the horizon settles. False if the step has no room for more."""
        self.load([parent_id])
        held = timing.first_held(self.shelves.held, parent_id, self.parents[parent_id])
        large = self._large & {parent_id} if held else set()
        if not self._catch_up(large):
            return False
        mentioned, fitting = _mentioned(large, [parent_id] * len(held), [message for _, (_, message) in held])
        with self._recalled(mentioned):
            try:
                self.engine.wake(parent_id, held[:fitting], horizon_ms)
            except PutOff:
                return False
        return not self.outbox.is_full and len(mentioned) < archive.RECALLED_PER_STEP

    def recover_routing(self) -> None:
        """Routed records for this shard are lost, so have every shard send its roll-ups and reports again."""
        self.outbox.ask_all_to_retell()
        self._retell()

    def drop(self, parent_id: str) -> None:
        """Forget a loaded parent whose shelves are cleared, all but the records that it holds."""
        parent = self.parents[parent_id]
        if parent.reports_to is not None:
            self.filing.unlink(parent_id, parent, parent.reports_to)
        if parent.metadata == b"":
            self.changes[keys.metadata(parent_id)] = None
        self.parents[parent_id] = left = Parent(0, unborn=True, tied=True, held=parent.held)
        left.filed, left.filed_wake, left.filed_order = parent.filed & AS_WAITING, parent.filed_wake, parent.filed_order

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

    def _retell(self) -> None:
        self.position.retell_from, self.position.retell_outcomes = b"", True

    def _catch_up(self, large: set[str]) -> bool:
        """Index a step's worth of these parents' pages. True once all are indexed."""
        budget = archive.PAGES_PER_STEP
        for parent_id in large:
            if not (budget := budget - self.archive.catch_up(parent_id, self.parents[parent_id], budget)):
                self._memory.trim_derived()
                return False
        return True

    @contextmanager
    def _recalled(self, mentioned: list[tuple[str, str]]) -> Iterator[None]:
        """Puts the archived ones among these children back on their rolls, where the rules look."""
        recalled: list[tuple[Children, str]] = []
        if mentioned:
            for roll, parent_id, child in self.archive.find(mentioned, self.parents):
                held = self.parents[parent_id].roll(roll)
                if child not in held:
                    held[child] = None
                    recalled.append((held, child))
            self._memory.trim_derived()
        yield
        for held, child in recalled:
            del held[child]

    def _for_parents_here(
        self, entries: Iterator[Entry], away: dict[str, int], leaving: dict[int, list[Incoming]]
    ) -> Iterator[Entry]:
        for entry in entries:
            if (home := away.get(entry[1])) is not None:
                leaving[home].append(entry[0])
            elif type(entry[2]) is Retell:
                self._retell()
            else:
                yield entry

    def seal(self, now_ms: int) -> Commit:
        """Close the working set. The commit before must have been applied."""
        if self._in_flight:
            raise RuntimeError("sealed a commit while another is in flight")
        changes, filing, position, outbox = self.changes, self.filing, self.position, self.outbox
        self.engine.flush()
        for parent_id, above in outbox.unlinks:
            filing.unlink(parent_id, self.parents[parent_id], above)
        self._cache.put(self._write_parents())
        if self.update_round is not None:
            for parent_id, parent in self.parents.items():
                if parent.revised or keys.parent(parent_id) in changes:  # A correction may change only a shelf.
                    filing.put(keys.timed(keys.UPDATE, self.update_round, parent_id))
        changes.update(self.overlay.seal())
        for parent_id in self._large.intersection(filing.closed):
            self.archive.release(parent_id)
        self.archive.tidy()
        self._memory.trim_derived()

        position.commits += 1
        position.open_parents += filing.opened
        if filing.has_moved_orders:
            position.first_order_ms = filing.first_order_ms(self.store)
        position.note_hops(outbox.most_hops())
        filing.finish(now_ms, position.commits)
        changes[keys.POSITION] = formats.encode(position)

        taken = self.engine.changes
        commit = Commit(changes, filing.timed, outbox, copy(position), taken.counted, taken.duplicates, taken.pendings)
        self._in_flight = changes
        self._begin()
        return commit

    def _write_parents(self) -> dict[str, bytes]:
        """Add the parents that have changed to the commit. Returns the value of each open one."""
        changes, filing, encode = self.changes, self.filing, formats.encode
        inline, still_open = archive.INLINE_CHILDREN, {}
        for parent_id, parent in self.parents.items():
            if (
                parent.succeeded + parent.failed > inline
                or parent.named
                or (parent.failed and archive.reason_characters(parent.failures) > archive.INLINE_REASON_CHARACTERS)
            ):
                self.archive.cut(parent_id, parent, changes)
            elif parent.successes and parent.closed_by is None:
                parent.pack()
            if parent.metadata and len(parent.metadata) > archive.INLINE_METADATA_BYTES:
                changes[keys.metadata(parent_id)], parent.metadata = parent.metadata, b""
            if (
                parent.filed != AS_OPEN
                or parent.closed_by is not None
                or parent.deadline != parent.filed_deadline
                or parent.reports_to is not None
                or parent.tied
            ):
                filing.file(parent_id, parent)
                if (
                    parent.unborn
                    and parent.held is None
                    and not (parent.below and (parent.below.joined or parent.below.sums.parents))
                ):
                    changes[keys.parent(parent_id)] = None
                    continue
            changes[keys.PARENT + parent_id.encode()] = value = encode(parent)
            if parent.closed_by is None:
                still_open[parent_id] = value
        doubtful = [keys.parent(parent_id) for parent_id in self.engine.changes.in_doubt if parent_id in self.parents]
        for key, stored in zip(doubtful, self.store.get_many(doubtful), strict=True):
            if changes[key] == stored:
                del changes[key]
        return still_open

    def applied(self) -> None:
        """The sealed commit is in the store."""
        self.overlay.applied()
        self._in_flight = {}
