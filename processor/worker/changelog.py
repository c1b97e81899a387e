"""One partition of the changelog, as Kafka holds it now."""

from contextlib import aclosing
from typing import NamedTuple

from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, OutOfRange, Setback
from processor.state import keys
from processor.state.position import Position, decode_position
from processor.worker.group import note_of
from processor.worker.shared import Shared

_TAIL_OFFSETS = 8


class Extent(NamedTuple):
    start: int
    end: int
    commits: int  # The most that the group has heard of, which never leads the state.


class Changelog:
    def __init__(self, shared: Shared, number: int) -> None:
        self.partition = Partition(shared.settings.changelog_topic, number)
        self._shared = shared

    async def extent(self) -> Extent:
        settings, cluster, partition = self._shared.settings, self._shared.cluster, self.partition
        read = [Partition(topic, partition.number) for topic in (settings.input_topic, settings.routing_topic)]
        reported = await self._shared.group.offsets(read)  # First, so that they cannot be newer.
        commits = max((note.commits for note in map(note_of, reported.values()) if note), default=0)
        start, end = (await cluster.starts([partition]))[partition], (await cluster.ends([partition]))[partition]
        return Extent(start, end, commits)

    async def last_position(self, extent: Extent) -> Position | None:
        """Found from the end, with no disk. Waits for a transaction that is open."""
        end, span = extent.end, _TAIL_OFFSETS
        while end > extent.start:
            start = max(extent.start, end - span)
            if value := await self._last_between(start, end):
                return decode_position(value)
            end, span = start, 16 * span
        return None

    async def _last_between(self, start: int, end: int) -> bytes | None:
        value = None
        try:
            async with aclosing(self._shared.follow(self.partition, start)) as fetches:
                async for fetched in fetches:
                    for part in fetched.slices():
                        value = next((each.value for each in part.records[::-1] if each.key == keys.POSITION), value)
                    if fetched.next_offset >= end:
                        break
        except OutOfRange:
            raise Setback(f"{self.partition} changed while it was read") from None
        return value

    def check_commits(self, extent: Extent, position: Position | None) -> None:
        if extent.commits > (position.commits if position else 0):
            settings = self._shared.settings
            raise Fatal(
                f"group {settings.app_id} has read {Partition(settings.input_topic, self.partition.number)} further "
                f"than {self.partition} shows: the changelog was deleted or recreated, or lost records, and outcomes "
                "would repeat; start over with a new THRESHOLD_APP_ID and new output topics"
            )
