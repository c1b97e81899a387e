"""A replica: one partition of the changelog, followed into RocksDB. With no leader on it, it is a standby.

Each write carries a mark of how far the disk has got, so a replica resumes wherever it was stopped, also inside a
commit. Only `catch_up` after a fence leaves it on a commit's end, and only then is it read.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from msgspec.structs import replace

from processor.clock import now_ms
from processor.kafka.batches import Fetched, Slice
from processor.kafka.errors import OutOfRange, Recreated, Setback
from processor.kafka.protocol import NO_EPOCH
from processor.state import keys
from processor.state.position import Mark, Position, decode_position
from processor.state.store import Changes, Store
from processor.worker.changelog import Changelog, Extent, Trimmed
from processor.worker.shared import Shared

log = logging.getLogger(__name__)

CAUGHT_UP_OFFSETS = 100_000  # Replayed in a few tenths of a second, and more than most commits hold.
_GATHER_SECONDS = 0.05  # A standby that is up to date takes many small commits in one fetch.
_FLUSH_SECONDS = 300  # Or a crash would set a quiet partition's disk back by days.
_SILENCE_MS = 10_000  # Longer than any poll.

GiveWay = Callable[[float], Awaitable[None]]


class _Foreign(Exception):
    """The disk cannot be brought up to date from this changelog. The message says why."""


class Replica:
    def __init__(self, shared: Shared, number: int) -> None:
        self.number = number
        self.changelog = Changelog(shared, number)
        self.offset = 0  # The next that the disk needs. Stays right while the store is closed.
        self.behind: int | None = None  # Offsets to the changelog's end, as of the last fetch.
        self.position: Position | None = None  # The last that the disk holds.
        self._shared = shared
        self._topic_id: str | None = None  # Of the changelog that the disk was last found to fit.
        self._store: Store | None = None
        self._mark: Mark | None = None
        self._flush_at = time.monotonic() + _FLUSH_SECONDS

    @property
    def caught_up(self) -> bool:
        return self.behind is not None and self.behind <= CAUGHT_UP_OFFSETS

    def open(self) -> Store:
        if self._store is None:
            self._store = store = self._shared.disk.open(self.number)
            self._mark, self.position = store.mark(), store.position()
            self.offset = _next_offset(self._mark) if self._mark else 0
        return self._store

    def close(self) -> None:
        if self._store is not None:
            self._shared.disk.close(self.number, self._store)
        self._store = self.behind = None

    def remove(self) -> None:
        self.close()
        self._shared.disk.remove(self.number)
        self.offset = 0

    def wipe(self, reason: object) -> None:
        log.warning("Wiping the disk and restoring from the changelog: %s.", reason, extra={"partition": self.number})
        self.remove()

    def apply(self, changes: Changes, timed: list[bytes], position: Position, offset: int) -> None:
        """Take a commit from the leader that wrote it, which saves reading it back. `offset` is its position's."""
        self.position = position
        self._write(changes, Mark(offset, now_ms(), offset + 2, self._topic_id), timed)  # Its marker comes next.

    async def catch_up(self, give_way: GiveWay = lambda _: asyncio.sleep(0)) -> tuple[Position | None, Extent]:
        """Replay the changelog to its present end. The position is None if it has never had one."""
        extent = await self.changelog.extent()
        try:
            await self._resume(extent, give_way)
        except _Foreign as reason:
            # The disk may be the only copy left, so it goes only once the changelog is known to be whole.
            await self.changelog.check_whole(extent, self.position)
            self.wipe(reason)
            return await self.catch_up(give_way)
        self.changelog.check_commits(extent, self.position)
        return self.position, extent

    async def stand_by(self) -> None:
        """Follow the changelog until cancelled, in the time that the worker's leaders leave."""
        budget = self._shared.budget
        while True:
            try:
                async with budget.standbys_catching_up:  # Each holds two full fetches, so a few go at a time.
                    _, extent = await self.catch_up(budget.give_way)
            except Trimmed as loss:  # The leader's disk has those records, or the leader has stopped and said so.
                raise Setback(str(loss), "ChangelogTrimmed") from None
            try:
                await self._replay(max(self.offset, extent.start), None, budget.give_way)
            except _Foreign:
                await asyncio.sleep(_GATHER_SECONDS)  # The next catch-up meets it again, and judges it.

    async def _resume(self, extent: Extent, give_way: GiveWay) -> None:
        store, mark, held = self.open(), self._mark, self.position
        if mark is None and not store.is_empty():
            raise _Foreign("it does not say how far it has got")
        if mark is None and extent.start:
            await self.changelog.check_whole(extent, None)
        if mark is not None:
            if mark.topic_id not in (None, extent.topic_id) or mark.offset >= extent.end:
                raise _Foreign("it belongs to another changelog")
            if self.offset < extent.start:
                raise _Foreign("the changelog no longer has the records that come next")
            if self._may_lack_deletions(now_ms() - mark.at_ms):
                raise _Foreign("it is so old that the changelog may have dropped deletions that it lacks")
        self._topic_id = extent.topic_id
        # From the last record that the disk holds: a position comes there or later, and shows whose changelog this is.
        start = max(extent.start, mark.offset if mark else 0)
        await self._replay(start, extent, give_way)
        if mark and held and start == mark.offset and self.position is held:
            raise _Foreign("it belongs to another changelog")

    def _may_lack_deletions(self, away_ms: int) -> bool:
        return (kept_ms := self._shared.topics.tombstone_ms) is not None and away_ms > kept_ms // 2

    async def _replay(self, start: int, extent: Extent | None, give_way: GiveWay) -> None:
        """Read to the extent's end. With None, read on for as long as the replica stays caught up."""
        held = self.position
        if extent is not None:
            self.behind = extent.end - start
            if start >= extent.end:
                return
        heard_ms, epoch = now_ms(), self._mark.epoch if self._mark and start == self._mark.offset else NO_EPOCH
        try:
            async with aclosing(self._shared.follow(self.changelog.partition, start, self._topic_id, epoch)) as fetches:
                async for fetched in fetches:
                    if (silence_ms := now_ms() - heard_ms) > _SILENCE_MS and self._may_lack_deletions(silence_ms):
                        raise Setback(
                            f"{self.changelog.partition} was out of reach for {silence_ms // 1000} s", "Silence"
                        )
                    heard_ms, started = now_ms(), time.monotonic()
                    for part in fetched.slices():
                        self._take(part, fetched)
                        self.behind = max(0, fetched.stable_end - part.next_offset)
                        await give_way(time.monotonic() - started)
                        started = time.monotonic()
                    self.behind = max(0, fetched.stable_end - fetched.next_offset)
                    if not self.behind and self._mark:
                        self._write({}, replace(self._mark, at_ms=heard_ms, next_offset=fetched.next_offset), [])
                    if not self.caught_up if extent is None else self._covers(extent, fetched, held):
                        break
                    if extent is None and not self.behind:
                        await asyncio.sleep(_GATHER_SECONDS)
        except (OutOfRange, Recreated):
            raise Setback(f"{self.changelog.partition} changed while it was read", "ChangelogChanged") from None

    def _covers(self, extent: Extent, fetched: Fetched, before: Position | None) -> bool:
        """While a leader commits, compaction may drop the extent's positions for a later one. Then read on to that."""
        position = self.position
        has_position = position is not None and position is not before and position.commits >= extent.commits
        return fetched.next_offset >= extent.end and (has_position or not self.behind)

    def _take(self, part: Slice, fetched: Fetched) -> None:
        if not part.records:
            return
        changes: Changes = {record.key or b"": record.value for record in part.records}
        if value := changes.get(keys.POSITION):
            held, position = self.position, decode_position(value)
            if held and (position.lineage != held.lineage or position.commits < held.commits):
                raise _Foreign("it belongs to another changelog")
            self.position = position
        # A deletion that the disk lacks came after the last record, and was not dropped before a cold restore began.
        last, now = part.records[-1], now_ms()
        at_ms = max(self._mark.at_ms, min(last.timestamp, now)) if self._mark else now
        offset = last.offset or 0
        mark = Mark(offset, at_ms, part.next_offset, self._topic_id, fetched.epoch_before(offset + 1))
        self._write(changes, mark, list(keys.TIMED))

    def _write(self, changes: Changes, mark: Mark, timed: list[bytes]) -> None:
        store = self.open()
        store.apply(changes, mark, timed)
        if time.monotonic() > self._flush_at:
            self._flush_at = time.monotonic() + _FLUSH_SECONDS
            store.flush()
        self._mark, self.offset = mark, _next_offset(mark)


def _next_offset(mark: Mark) -> int:
    return mark.next_offset or mark.offset + 2  # Under format 1 a mark is at a position, and a marker comes next.
