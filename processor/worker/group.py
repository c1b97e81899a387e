"""What the consumer group knows: who owns a shard, and how far each has committed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from processor.kafka import admin
from processor.kafka.admin import GroupOffset
from processor.kafka.cluster import Cluster, Partition
from processor.kafka.errors import Setback
from processor.kafka.membership import Coordinator, Membership
from processor.kafka.tasks import persist
from processor.settings import Settings
from processor.state.position import Position

_REPORT_GAP_SECONDS = 0.04


class Note(msgspec.Struct):
    """What a shard tells the others, as the metadata of its offsets."""

    homes: int
    commits: int
    topic_id: str | None = None  # Of the topic that the offset is in.
    lacks_forwards: bool = False
    terms: dict[str, str] = {}  # Its leader's topics and rules, on the routing topic alone.
    deep: tuple[int, ...] = ()  # As in the position.
    has_told: bool = False  # Its parents have told the levels above how they stand. Under format 1 they never have.
    first_order_ms: int | None = None  # As in the position.

    @classmethod
    def of(cls, position: Position) -> "Note":
        note = cls(position.homes, position.commits, position.input_id, position.lacks_forwards)
        note.deep, note.has_told = position.deep, position.retell_from is None
        note.first_order_ms = position.first_order_ms
        return note

    def sent_beyond(self, trips: int, commits: int) -> bool:
        """Whether it may have sent a record on more than so many trips, after that commit."""
        entry = trips.bit_length() - 1
        return entry < len(self.deep) and self.deep[entry] > commits


def note_of(offset: GroupOffset) -> Note | None:
    """None for an offset that a tool has set: it says nothing of what the shard has committed."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(offset.note, type=Note)
    return None


def _noted(offset: int, note: Note) -> GroupOffset:
    return GroupOffset(offset, msgspec.json.encode(note).decode())


class Group:
    """The offsets serve lag meters, autoscalers and deadlines. No shard ever resumes from them."""

    def __init__(self, settings: Settings, cluster: Cluster, terms: dict[str, str]) -> None:
        self.terms = terms
        self.membership: Membership | None = None
        self._settings = settings
        self._cluster = cluster
        self._homes: int | None = None
        self._unreported: dict[int, Position] = {}
        self._changed = asyncio.Event()
        self._flushing = asyncio.Lock()

    async def confirm(self) -> None:
        """Raise Setback unless the group still gives this worker the shards that it holds."""
        await Coordinator(self._cluster, self._settings.app_id).heartbeat(self._member())

    async def offsets(self, partitions: Iterable[Partition]) -> dict[Partition, GroupOffset]:
        """How far the partitions are read. One that has lost records since, or is recovering them, is left out."""
        return {
            partition: offset
            for partition, offset in (await self._fetch(partitions)).items()
            if (note := note_of(offset)) is None
            or (not note.lacks_forwards and note.topic_id in (None, self._cluster.topic(partition.topic).id))
        }

    async def notes(self, partitions: Iterable[Partition]) -> list[Note]:
        return [note for offset in (await self._fetch(partitions)).values() if (note := note_of(offset))]

    async def _fetch(self, partitions: Iterable[Partition]) -> dict[Partition, GroupOffset]:
        wanted = list(partitions)
        return await persist(
            "read the group's offsets", lambda: admin.group_offsets(self._cluster, self._settings.app_id, wanted)
        )

    async def homes(self) -> int:
        """The number of home partitions. On an app's first start, this waits for shard 0 to fix it."""
        while self._homes is None:
            for note in await self.notes([Partition(self._settings.input_topic, 0)]):
                return self._keep_homes(note.homes)
            await asyncio.sleep(0.05)
        return self._homes

    def _keep_homes(self, homes: int) -> int:
        self._homes = homes
        return homes

    def report(self, shard: int, position: Position) -> None:
        self._keep_homes(position.homes)
        self._unreported[shard] = position
        self._changed.set()

    def withdraw(self, shard: int) -> None:
        self._unreported.pop(shard, None)

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            await persist("commit the group's offsets", self.flush)
            await asyncio.sleep(_REPORT_GAP_SECONDS)

    async def flush(self) -> None:
        async with self._flushing:  # In turn, so that older offsets never land on newer ones.
            await self._flush()

    async def _flush(self) -> None:
        if not (positions := dict(self._unreported)):
            return
        offsets = {}
        for shard, position in positions.items():
            note = Note.of(position)
            routing_note = msgspec.structs.replace(note, topic_id=position.routing_id, terms=self.terms)
            offsets[Partition(self._settings.input_topic, shard)] = _noted(position.input_offset, note)
            offsets[Partition(self._settings.routing_topic, shard)] = _noted(position.routing_offset, routing_note)
        await self._store(offsets)
        for shard, position in positions.items():
            if self._unreported.get(shard) is position:
                del self._unreported[shard]

    async def _store(self, offsets: dict[Partition, GroupOffset]) -> None:
        await admin.commit_group_offsets(self._cluster, self._settings.app_id, self._member(), offsets)

    def _member(self) -> Membership:
        if self.membership is None:
            raise Setback("this worker has not joined the group")
        return self.membership
