"""A leader's ways in, and the first of them: its input partition."""

import asyncio
import math
from abc import abstractmethod
from contextlib import aclosing
from typing import NamedTuple

from processor.clock import now_ms
from processor.kafka.batches import Fetched, Slice
from processor.kafka.cluster import Partition
from processor.kafka.errors import LostTail, OutOfRange, Recreated, Setback
from processor.kafka.protocol import NO_EPOCH
from processor.kafka.tasks import persist, wait_for
from processor.messages.decoding import decode
from processor.messages.records import Incoming, as_read
from processor.state.batches import Batch
from processor.worker.delivery import Gate, Reader
from processor.worker.losses import Gap, find_gap, skip_or_stop
from processor.worker.shared import Shared
from processor.worker.work import Work


class Place(NamedTuple):
    offset: int  # The next to fold.
    topic_id: str | None
    epoch: int = NO_EPOCH  # The leader epoch of the record before.


class Intake(Reader):
    """Follows one partition from its place in the position, and notices when Kafka has lost some of it."""

    def __init__(self, shared: Shared, work: Work, partition: Partition) -> None:
        super().__init__(shared, work, partition.number)
        self.partition = partition
        self.stable_end = self.place.offset

    @property
    @abstractmethod
    def place(self) -> Place: ...

    @abstractmethod
    def _move_to(self, place: Place) -> None: ...

    @abstractmethod
    def _accept(self, gap: Gap) -> None:
        """Do what a loss calls for, or raise Fatal."""

    def _gate(self) -> Gate:
        return Gate()

    async def _prepare(self) -> None:
        """Runs before the partition is read, and again after each gap."""

    async def check(self) -> bool:
        """Deal with a gap at the place, and say whether there was one. A place with no topic ID adopts the topic's."""
        cluster, place = self._shared.cluster, self.place
        if gap := await find_gap(cluster, self.partition, place.offset, place.topic_id):
            self._bridge(gap)
        else:
            self._move_to(place._replace(topic_id=place.topic_id or cluster.topic(self.partition.topic).id))
        return gap is not None

    def _bridge(self, gap: Gap) -> None:
        self._accept(gap)
        self._move_to(Place(gap.offset, gap.topic_id))
        self.stable_end = gap.offset
        self.work.commit_within(0)

    async def run(self) -> None:
        while True:
            await self._prepare()
            try:
                async with aclosing(self._shared.follow(self.partition, *self.place)) as fetches:
                    async for fetched in fetches:
                        self.stable_end = fetched.stable_end
                        if fetched.next_offset > self.place.offset:
                            await self._deliver(fetched, self._gate())
            except (OutOfRange, Recreated):
                if not await self.check():
                    raise Setback(f"{self.partition} refused offset {self.place.offset}", "OffsetOutOfRange") from None
            except LostTail as lost:
                cause = f"{self.partition} was cut short at offset {lost.offset}, as by an unclean leader election"
                self._bridge(Gap(cause, lost.offset, self.place.topic_id))

    def advance(self, part: Slice, fetched: Fetched) -> None:
        self._move_to(Place(part.next_offset, self.place.topic_id, fetched.epoch_before(part.next_offset)))
        self.work.folded(part.size_bytes, self.partition.topic, self.stable_end - part.next_offset)


class InputIntake(Intake):
    def __init__(self, shared: Shared, work: Work, partition: Partition) -> None:
        super().__init__(shared, work, partition)
        self.time_ms = 0  # What is stamped before this has been folded.
        self.moved = asyncio.Event()

    @property
    def place(self) -> Place:
        position = self.work.ledger.position
        return Place(position.input_offset, position.input_id, position.input_epoch)

    def _move_to(self, place: Place) -> None:
        position = self.work.ledger.position
        position.input_offset, position.input_id, position.input_epoch = place
        self.moved.set()

    def _accept(self, gap: Gap) -> None:
        skip_or_stop(self._shared.settings, gap.cause, self._shard)
        if gap.offset < self.place.offset or gap.topic_id != self.place.topic_id:  # Offsets name other records now.
            position = self.work.ledger.position
            position.first_forward, position.forwarded, position.taken = None, {}, {}

    def decode(self, records: list[Incoming]) -> Batch:
        records = as_read(records, self._shard, now_ms(), never_late=self._shared.policy.hold_deadlines)
        return Batch(records, *decode(records))

    def advance(self, part: Slice, fetched: Fetched) -> None:
        # The earlier of two stamps, and none from the future, so that one fast clock does not speak for the partition.
        if part.records and (at_ms := min(part.records[end].timestamp or 0 for end in (0, -1))) <= now_ms():
            self.time_ms = at_ms
        super().advance(part, fetched)

    async def end(self) -> int:
        ends = await persist(f"read {self.partition}", lambda: self._shared.cluster.ends([self.partition]))
        return ends[self.partition]


class AfterInput(Gate):
    """Keeps a fetch from another shard from overtaking earlier input, such as a register or a cancel.

    A slice waits until the input is folded past its time, or up to the end that it had once the fetch was here.
    The input never waits for a routed record, so neither can hold the other up for good.
    """

    def __init__(self, intake: InputIntake) -> None:
        self._input = intake
        self._end: int | None = None

    def admits(self, part: Slice) -> bool:
        if not part.records or self._input.time_ms > (part.records[-1].timestamp or math.inf):
            return True
        return self._end is not None and self._input.place.offset >= self._end

    async def wait(self, part: Slice) -> None:
        asked_at = None
        while not self.admits(part):
            if self._end is None or self._input.place.offset == asked_at:  # A recreated input ends sooner.
                end = await self._input.end()
                self._end, asked_at = end if self._end is None else min(end, self._end), None
            else:
                asked_at = self._input.place.offset
                self._input.moved.clear()
                await wait_for(self._input.moved, 1)
