"""The time up to which deadlines may fire: every record sent before it, and all that it set off, has been committed.

To move it to now: sample the input's ends, and wait for the group's offsets to reach them. Then do the same for
the routing topic, and again for as long as a chain of records that began before is still climbing. Records that keep
coming do not prolong that: after n trips, only one that has made more than n can belong to such a chain.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import count

from processor.clock import now_ms
from processor.kafka.cluster import Cluster, Partition
from processor.kafka.errors import Setback
from processor.kafka.tasks import persist
from processor.settings import Settings
from processor.worker.group import Group, Note, note_of
from processor.worker.topics import Topics

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_GRACE_MS = 250  # For a result that is stamped but still on its way to the broker.
_LONGEST_PAUSE_SECONDS = 0.25
_WORTH_A_WARNING_SECONDS = 30


class Horizon:
    def __init__(self, settings: Settings, cluster: Cluster, topics: Topics, group: Group) -> None:
        self.held_by: dict[Partition, int] = {}  # Offsets still to commit, on each partition that holds it up.
        self.waiting_since: float | None = None  # On the monotonic clock.
        self._settings = settings
        self._cluster = cluster
        self._topics = topics
        self._group = group

    async def run(self, is_needed: Callable[[int], bool], reached: Callable[[int], None]) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            target_ms = now_ms() - _GRACE_MS
            if is_needed(target_ms):
                self.waiting_since = time.monotonic()
                orders_ms = await persist("find how far the input is read", self._catch_up)
                self.waiting_since = None
                reached(min([target_ms, *orders_ms]))

    async def _catch_up(self) -> list[int]:
        """Returns the times at which repairs that are still to be sent down hold the horizon back."""
        inputs = [Partition(self._settings.input_topic, n) for n in range(await self._topics.input_partitions())]
        routes = [Partition(self._settings.routing_topic, n) for n in range(await self._group.homes())]
        before = await self._reach(await self._cluster.ends(inputs))
        seen = [*before.values()]
        for trips in count(1):
            after = await self._reach(await self._cluster.ends(routes))
            seen += after.values()
            if not any(note.sent_beyond(trips, before[shard].commits) for shard, note in after.items()):
                break
            before = after
        return [note.first_order_ms for note in seen if note.first_order_ms is not None]

    async def _reach(self, ends: dict[Partition, int]) -> dict[int, Note]:
        """Wait for the group, and return each of these shards' notes."""
        pause = 0.01
        while True:
            offsets = await self._group.offsets(ends)
            notes = {
                partition: note for partition, offset in offsets.items() if (note := note_of(offset)) and note.has_told
            }
            self.held_by = {
                partition: end - offsets[partition].offset if partition in notes else end
                for partition, end in ends.items()
                if partition not in notes or offsets[partition].offset < end
            }
            if not self.held_by:
                return {partition.number: note for partition, note in notes.items()}
            if self.waiting_since and time.monotonic() - self.waiting_since > _WORTH_A_WARNING_SECONDS:
                log.warning("Deadlines wait for unread records on %s.", ", ".join(map(str, self.held_by)))
            await asyncio.sleep(pause)
            if (pause := min(1.2 * pause, _LONGEST_PAUSE_SECONDS)) == _LONGEST_PAUSE_SECONDS:
                await self._check_ends(ends)

    async def _check_ends(self, ends: dict[Partition, int]) -> None:
        """A partition that was recreated or cut short may never get as far again, so the horizon starts over."""
        for partition, end in (await self._cluster.ends(self.held_by)).items():
            if end < ends[partition]:
                raise Setback(f"{partition} ends sooner than it did", "TopicRecreated")
