"""A leader's second way in: forwards and roll-ups from other shards, also those that the routing topic has lost.

Nothing on that topic is the only copy. After a loss, the other shards send their roll-ups again, and this shard reads
its forwards from their input partitions: from the last that it took, to the last that their positions say they sent.
"""

import logging
from collections.abc import Iterator
from contextlib import aclosing
from typing import cast

import msgspec

from processor.clock import now_ms
from processor.kafka.batches import Fetched, Slice
from processor.kafka.cluster import Partition
from processor.kafka.errors import OutOfRange, Recreated
from processor.messages.decoding import decode
from processor.messages.partitioning import partitions_of
from processor.messages.records import Incoming, Record, as_read
from processor.messages.refusals import Code, Refusal
from processor.messages.routed import decode_routed
from processor.state import formats
from processor.state.batches import Batch
from processor.state.outbox import Outbox
from processor.state.position import Position
from processor.worker.changelog import Changelog
from processor.worker.delivery import Gate, Reader
from processor.worker.intake import AfterInput, InputIntake, Intake, Place
from processor.worker.losses import Gap, find_gap, skip_or_stop
from processor.worker.outgoing import FORWARDS
from processor.worker.shared import Shared

log = logging.getLogger(__name__)


def note_forwards(position: Position, outbox: Outbox) -> None:
    """Keep in the position which input the coming commit forwards, and to whom."""
    if forwards := outbox.forwards:
        if position.first_forward is None:
            position.first_forward = min(records[0].offset or 0 for records in forwards.values())
        sent = {home: (records[-1].offset or 0) + 1 for home, records in forwards.items()}
        position.forwarded = position.forwarded | sent


class RoutingIntake(Intake):
    def __init__(self, shared: Shared, own_input: InputIntake, partition: Partition) -> None:
        super().__init__(shared, own_input.work, partition)
        self._input = own_input
        self._batch: Batch | None = None  # Of the parcel at hand. None if that record is no parcel.

    @property
    def place(self) -> Place:
        position = self.work.ledger.position
        return Place(position.routing_offset, position.routing_id, position.routing_epoch)

    def _move_to(self, place: Place) -> None:
        position = self.work.ledger.position
        if place.offset != position.routing_offset:
            position.routing_skip = 0
        position.routing_offset, position.routing_id, position.routing_epoch = place

    def _gate(self) -> Gate:
        return AfterInput(self._input)

    def slices(self, fetched: Fetched) -> Iterator[Slice]:
        """One parcel each."""
        for part in fetched.slices():
            for parcel in part.records[:-1]:
                yield Slice([parcel], len(parcel.value or b""), (parcel.offset or 0) + 1)
            last = part.records[-1:]
            yield Slice(last, sum(len(parcel.value or b"") for parcel in last), part.next_offset)

    def decode(self, records: list[Incoming]) -> Batch:
        position, self._batch = self.work.ledger.position, None
        for parcel in records:
            try:
                routed = formats.decode_parcel(parcel.value or b"")
            except (msgspec.DecodeError, ValueError, RecursionError):
                continue
            batch = self._batch = _batch_of(routed)
            if parcel.offset == position.routing_offset:
                batch.folded = position.routing_skip
            if parcel.key == FORWARDS and (parcel.offset or 0) < position.repeats_until:
                repeats = sum((each.offset or 0) < position.taken.get(each.partition or 0, 0) for each in routed)
                batch.folded = max(batch.folded, repeats)
        return self._batch or _batch_of([])

    def advance(self, part: Slice, fetched: Fetched) -> None:
        self._note_taken(part)
        for stray in part.records if self._batch is None else ():
            refusal = Refusal(Code.MALFORMED, "only workers may write to the routing topic; send to the input")
            self.work.ledger.outbox.refuse(stray, refusal, self.partition.topic)
        super().advance(part, fetched)

    def advance_into(self, part: Slice, batch: Batch, fetched: Fetched) -> None:
        self._note_taken(part)
        super().advance(Slice([], 0, part.records[0].offset or 0), fetched)
        self.work.ledger.position.routing_skip = batch.folded

    def _note_taken(self, part: Slice) -> None:
        if self._batch and self._batch.folded and part.records[0].key == FORWARDS:
            last, position = cast(Record, self._batch.records[self._batch.folded - 1]), self.work.ledger.position
            source, taken = last.partition or 0, position.taken
            is_repeat = (part.records[0].offset or 0) < position.repeats_until
            position.taken = taken | {source: max((last.offset or 0) + 1, taken.get(source, 0) if is_repeat else 0)}

    def _accept(self, gap: Gap) -> None:
        ledger = self.work.ledger
        self._require_notes(ledger.position, gap.cause)
        log.error("Recovering forwards and roll-ups: %s.", gap.cause, extra={"partition": self._shard})
        ledger.position.lacks_forwards, ledger.position.routing_skip = True, 0
        ledger.recover_routing()

    def _require_notes(self, position: Position, cause: str) -> None:
        if position.outputs is None:
            lost = "release 0.1.0 kept no note of its forwards, so all records of open parents count as lost"
            skip_or_stop(self._shared.settings, f"{cause}, and {lost}", self._shard)

    async def _prepare(self) -> None:
        shared, position = self._shared, self.work.ledger.position
        if not position.lacks_forwards:
            return
        for source in range(await shared.topics.input_partitions()):
            changelog = Changelog(shared, source)
            if source != self._shard and (theirs := await changelog.last_position(await changelog.extent())):
                self._require_notes(theirs, f"{self.partition} lost records")
                await _LostForwards(shared, self._input, source, theirs).read()
        # Whatever those positions count as forwarded is in the topic by now, if it is there at all.
        position.repeats_until = (await shared.cluster.ends([self.partition]))[self.partition]
        position.lacks_forwards = False
        self.work.commit_within(0)


class _LostForwards(Reader):
    """The records of another input partition that were forwarded to this shard, and that it has not taken."""

    def __init__(self, shared: Shared, own_input: InputIntake, source: int, theirs: Position) -> None:
        super().__init__(shared, own_input.work, own_input.partition.number)
        self._input = own_input
        self._source = Partition(theirs.input_topic, source)
        self._topic_id = theirs.input_id
        self._first = theirs.first_forward or 0
        self._end = theirs.forwarded.get(self._shard, 0)

    @property
    def _offset(self) -> int:
        return self.work.ledger.position.taken.get(self._source.number, self._first)

    def _move_to(self, offset: int) -> None:
        position = self.work.ledger.position
        position.taken = position.taken | {self._source.number: min(offset, self._end)}

    async def read(self) -> None:
        while self._offset < self._end:
            try:
                async with aclosing(self._shared.follow(self._source, self._offset, self._topic_id)) as fetches:
                    while self._offset < self._end:
                        await self._deliver(await anext(fetches), AfterInput(self._input))
            except (OutOfRange, Recreated):
                if gap := await find_gap(self._shared.cluster, self._source, self._offset, self._topic_id):
                    cause = f"forwards to partition {self._shard} are lost, and {gap.cause}"
                    skip_or_stop(self._shared.settings, cause, self._shard)
                    expired = gap.topic_id == self._topic_id and gap.offset > self._offset
                    self._move_to(gap.offset if expired else self._end)

    def decode(self, records: list[Incoming]) -> Batch:
        records = [record for record in records if (record.offset or 0) < self._end]
        names = [parent_id.encode() for parent_id in decode(records)[0]]
        homes = partitions_of(names, self.work.ledger.position.homes) if names else []
        ours = [
            record for record, name, home in zip(records, names, homes, strict=True) if name and home == self._shard
        ]
        theirs = Outbox(*self._source)  # As that shard forwarded them, with their own times and places.
        never_late = self._shared.policy.hold_deadlines
        theirs.forward(as_read(ours, self._source.number, now_ms(), never_late=never_late), self._shard)
        return _batch_of(theirs.forwards[self._shard])

    def advance(self, part: Slice, fetched: Fetched) -> None:
        self._move_to(part.next_offset)
        self.work.folded(part.size_bytes, self._shared.settings.routing_topic, self._end - part.next_offset)


def _batch_of(routed: list[Record]) -> Batch:
    return Batch(routed, *decode_routed(routed))
