"""A shard's way in: fetch, hand to the agent, decode, fold."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, cast

import msgspec

from processor.kafka.batches import Fetched, Slice
from processor.kafka.cluster import Partition
from processor.kafka.errors import Fatal, OutOfRange, Setback
from processor.kafka.fetching import follow
from processor.messages.decoding import Decoded, decode, decode_routed
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Code, Refusal
from processor.state import formats
from processor.state.ledger import Ledger

if TYPE_CHECKING:
    from processor.worker.shard import Shard

log = logging.getLogger(__name__)

Batch = tuple[Sequence[Incoming], list[str], list[Decoded]]


class Intake:
    """Follows a shard's input partition, or its routing partition."""

    def __init__(self, shard: "Shard", ledger: Ledger, partition: Partition) -> None:
        self.shard = shard
        self.ledger = ledger
        self.partition = partition
        self.is_routing = partition.topic == shard.worker.settings.routing_topic
        self.stable_end = self.offset

    @property
    def offset(self) -> int:
        """The next offset to fold."""
        position = self.ledger.position
        return position.routing_offset if self.is_routing else position.input_offset

    @offset.setter
    def offset(self, offset: int) -> None:
        if self.is_routing:
            self.ledger.position.routing_offset = offset
        else:
            self.ledger.position.input_offset = offset

    async def run(self) -> None:
        worker = self.shard.worker
        while True:
            try:
                async with aclosing(follow(worker.cluster, self.partition, self.offset, worker.fetch_bytes)) as fetches:
                    async for fetched in fetches:
                        self.stable_end = fetched.stable_end
                        if fetched.next_offset > self.offset:
                            await self._deliver(Delivery(self, fetched))
            except OutOfRange:
                await self._skip_gap()

    async def _deliver(self, delivery: "Delivery") -> None:
        # The agent serves every shard, so it never waits: what it cannot fold yet is handed to it again.
        while True:
            await self.shard.room()
            delivery.finished = asyncio.get_running_loop().create_future()
            try:
                await self.shard.worker.app.deliver(self.partition.number, delivery)
                if await delivery.finished:
                    return
            finally:
                delivery.finished.cancel()

    async def _skip_gap(self) -> None:
        cluster, partition, offset = self.shard.worker.cluster, self.partition, self.offset
        start, end = (await cluster.starts([partition]))[partition], (await cluster.ends([partition]))[partition]
        if offset < start:
            gap = f"offsets {offset} to {start - 1} of {partition} expired before they were read"
        elif offset > end:
            gap = f"{partition} ends at offset {end} but was read up to {offset}, so it was recreated or cut short"
        else:
            raise Setback(f"{partition} refused offset {offset}")
        if not self.shard.worker.settings.skip_expired_input:
            raise Fatal(
                f"{gap}; start once with THRESHOLD_SKIP_EXPIRED_INPUT=true to go on from offset {start}, "
                "and send the lost records again (repeats count once)"
            )
        log.error("Skipping: %s.", gap, extra={"partition": partition.number})
        self.offset = start
        self.shard.folded(0)

    def decode(self, records: list[Incoming]) -> Batch:
        if not self.is_routing:
            return records, *decode(records)
        routed: list[Record] = []
        for record in records:
            try:
                routed += formats.decode_parcel(record.value or b"")
            except (msgspec.DecodeError, ValueError, RecursionError):
                refusal = Refusal(Code.MALFORMED, "only workers may write to the routing topic; send to the input")
                self.ledger.outbox.refuse(record, refusal, self.partition.topic)
        return cast(Sequence[Incoming], routed), *decode_routed(routed)


class Delivery:
    """One fetch on its way through the agent."""

    finished: asyncio.Future[bool]

    def __init__(self, intake: Intake, fetched: Fetched) -> None:
        self._intake = intake
        self._slices = fetched.slices()
        self._waiting: tuple[Slice, Batch] | None = None

    def fold(self) -> None:
        """Fold as much as there is room for. An error goes to the shard, which then trusts nothing in memory."""
        if self.finished.done():
            return  # The shard has closed since.
        try:
            self.finished.set_result(self._fold())
        except Exception as error:
            self._intake.shard.distrust()
            self.finished.set_exception(error)

    def _fold(self) -> bool:
        intake = self._intake
        while intake.shard.has_room():
            if self._waiting is None:
                if (part := next(self._slices, None)) is None:
                    return True
                self._waiting = part, intake.decode(part.records)
            part, batch = self._waiting
            if not intake.ledger.fold(*batch):
                break
            self._waiting = None
            intake.offset = part.next_offset
            intake.shard.folded(part.size_bytes)
        return False
