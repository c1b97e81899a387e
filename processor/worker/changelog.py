"""One partition of the changelog as Kafka holds it now, and whether it has lost anything."""

import logging
from contextlib import aclosing
from typing import NamedTuple

from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, LostTail, OutOfRange, Recreated, Setback
from processor.state import keys
from processor.state.position import Position, decode_position
from processor.worker.losses import START_OVER
from processor.worker.shared import Shared

log = logging.getLogger(__name__)

_TAIL_OFFSETS = 8
_LOST = "the changelog was deleted or recreated, or lost records, and outcomes would repeat"


class Trimmed(Fatal):
    """The changelog has lost its oldest records. A leader whose disk has them writes them again."""


class Extent(NamedTuple):
    topic_id: str | None
    start: int
    end: int
    commits: int  # The most that the group has heard of, which never leads the state.


class Changelog:
    def __init__(self, shared: Shared, number: int) -> None:
        self.partition = Partition(shared.settings.changelog_topic, number)
        self._shared = shared

    async def topic_id(self) -> str | None:
        return (await self._shared.cluster.topic_ids([self.partition.topic]))[self.partition.topic]

    async def extent(self) -> Extent:
        settings, cluster, partition = self._shared.settings, self._shared.cluster, self.partition
        read = [Partition(topic, partition.number) for topic in (settings.input_topic, settings.routing_topic)]
        notes = await self._shared.group.notes(read)  # First, so that they cannot be newer.
        topic_id = await self.topic_id()
        [stored] = await cluster.stored([partition])
        return Extent(topic_id, stored.start, stored.stop, max((note.commits for note in notes), default=0))

    async def last_position(self, extent: Extent) -> Position | None:
        """Found from the end, with no disk. Waits for a transaction that is open."""
        end, span = extent.end, _TAIL_OFFSETS
        while end > extent.start:
            start = max(extent.start, end - span)
            if value := await self._last_between(start, end, extent.topic_id):
                return decode_position(value)
            end, span = start, 16 * span
        return None

    async def _last_between(self, start: int, end: int, topic_id: str | None) -> bytes | None:
        value = None
        try:
            async with aclosing(self._shared.follow(self.partition, start, topic_id)) as fetches:
                async for fetched in fetches:
                    for part in fetched.slices():
                        value = next((each.value for each in part.records[::-1] if each.key == keys.POSITION), value)
                    if fetched.next_offset >= end:
                        break
        except (OutOfRange, Recreated, LostTail):
            raise Setback(f"{self.partition} changed while it was read", "ChangelogChanged") from None
        return value

    async def check_whole(self, extent: Extent, held: Position | None) -> None:
        """Raise Fatal unless the state can be built from the changelog alone. `held` is a disk's position."""
        last = await self.last_position(extent)
        if extent.start > (last.whole_from if last else 0):
            raise Trimmed(
                f"{self.partition} has lost its oldest records, up to offset {extent.start}, and this disk lacks them; "
                f"if another worker's disk is up to date, stop that worker and copy its "
                f"{self._shared.disk.path(self.partition.number).name} into this one's directory, and the worker "
                f"will write the changelog again; if none is, {START_OVER}"
            )
        self.check_commits(extent, last)
        if held and (held.lineage == last.lineage and held.commits > last.commits if last else await self._ours(held)):
            raise Fatal(
                f"the disk has followed the changelog further than {self.partition} goes: {_LOST}; the disk is kept; "
                f"delete it if the state is not wanted, or else {START_OVER}"
            )

    async def can_replace(self, held: Position | None) -> bool:
        """Whether a directory that nobody uses may be removed."""
        try:
            await self.check_whole(await self.extent(), held)
        except Fatal as loss:
            log.error("Keeping an unused directory, which may be the only copy of %s: %s.", self.partition, loss)
            return False
        return True

    async def _ours(self, held: Position) -> bool:
        """A disk from another cluster, or from before all topics were made anew, holds nothing that is lost here."""
        topic = self._shared.settings.input_topic
        return held.input_id in (None, (await self._shared.cluster.topic_ids([topic]))[topic])

    def check_commits(self, extent: Extent, position: Position | None) -> None:
        if extent.commits > (position.commits if position else 0):
            settings = self._shared.settings
            raise Fatal(
                f"group {settings.app_id} has read {Partition(settings.input_topic, self.partition.number)} further "
                f"than {self.partition} shows: {_LOST}; {START_OVER}"
            )
