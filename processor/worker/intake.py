"""A leader's way in: each fetch of its input or routing partition goes to the agent as one delivery."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import NamedTuple, cast

import msgspec

from processor.kafka.batches import Fetched, Slice
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, OutOfRange, Setback
from processor.messages.decoding import Decoded, decode, decode_routed
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Code, Refusal
from processor.state import formats
from processor.worker.shared import Shared
from processor.worker.work import Work

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    records: Sequence[Incoming]
    parent_ids: list[str]
    messages: list[Decoded]


class Intake:
    """Follows a shard's input partition, or its routing partition."""

    def __init__(self, shared: Shared, work: Work, partition: Partition) -> None:
        self.work = work
        self.partition = partition
        self.is_routing = partition.topic == shared.settings.routing_topic
        self.stable_end = self.offset
        self._shared = shared

    @property
    def offset(self) -> int:
        """The next offset to fold."""
        position = self.work.ledger.position
        return position.routing_offset if self.is_routing else position.input_offset

    def advance(self, offset: int, size_bytes: int) -> None:
        position = self.work.ledger.position
        if self.is_routing:
            position.routing_offset = offset
        else:
            position.input_offset = offset
        self.work.folded(size_bytes, self.partition.topic, self.stable_end - offset)

    async def run(self) -> None:
        while True:
            try:
                async with aclosing(self._shared.follow(self.partition, self.offset)) as fetches:
                    async for fetched in fetches:
                        self.stable_end = fetched.stable_end
                        if fetched.next_offset > self.offset:
                            await self._deliver(Delivery(self, fetched))
            except OutOfRange:
                await self._skip_gap()

    async def _deliver(self, delivery: "Delivery") -> None:
        # The agent serves every shard, so it never waits: what it cannot fold yet is handed to it again.
        while not delivery.is_folded:
            await self.work.wait_for_room()
            delivery.turn_over = asyncio.get_running_loop().create_future()
            try:
                await self._shared.deliver(self.partition.number, delivery)
                await delivery.turn_over
            finally:
                delivery.turn_over.cancel()

    async def _skip_gap(self) -> None:
        cluster, partition, offset = self._shared.cluster, self.partition, self.offset
        start, end = (await cluster.starts([partition]))[partition], (await cluster.ends([partition]))[partition]
        if offset < start:
            gap = f"offsets {offset} to {start - 1} of {partition} expired before they were read"
        elif offset > end:
            gap = f"{partition} ends at offset {end} but was read up to {offset}, so it was recreated or cut short"
        else:
            raise Setback(f"{partition} refused offset {offset}")
        if not self._shared.settings.skip_expired_input:
            raise Fatal(
                f"{gap}; start once with THRESHOLD_SKIP_EXPIRED_INPUT=true to go on from offset {start}, "
                "and send the lost records again (repeats count once)"
            )
        log.error("Skipping: %s.", gap, extra={"partition": partition.number})
        self.advance(start, 0)

    def decode(self, records: list[Incoming]) -> Batch:
        if not self.is_routing:
            return Batch(records, *decode(records))
        routed: list[Record] = []
        for record in records:
            try:
                routed += formats.decode_parcel(record.value or b"")
            except (msgspec.DecodeError, ValueError, RecursionError):
                refusal = Refusal(Code.MALFORMED, "only workers may write to the routing topic; send to the input")
                self.work.ledger.outbox.refuse(record, refusal, self.partition.topic)
        return Batch(cast(Sequence[Incoming], routed), *decode_routed(routed))


class Delivery:
    """One fetch on its way through the agent, a slice at a time."""

    turn_over: asyncio.Future[None]

    def __init__(self, intake: Intake, fetched: Fetched) -> None:
        self.is_folded = False
        self._intake = intake
        self._slices = fetched.slices()
        self._part: Slice | None = None
        self._batch: Batch | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The agent's work on it. An error goes to the leader alone, which then trusts nothing in memory."""
        try:
            yield
        except Exception as error:
            self._intake.work.distrust()
            self.turn_over.set_exception(error)
        if not self.turn_over.done():
            self.turn_over.set_result(None)

    def next_slice(self) -> Slice | None:
        """None at the end, and while the leader cannot take more."""
        if self.turn_over.done() or not self._intake.work.has_room():
            return None
        self._part = self._part or next(self._slices, None)
        self.is_folded = self._part is None
        return self._part

    def decode(self, part: Slice) -> Batch:
        self._batch = self._batch or self._intake.decode(part.records)
        return self._batch

    def fold(self, batch: Batch) -> bool:
        """False if the ledger needs another turn for it."""
        return self._intake.work.ledger.fold(*batch)

    def advance(self, part: Slice) -> None:
        self._part = self._batch = None
        self._intake.advance(part.next_offset, part.size_bytes)
