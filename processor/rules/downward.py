"""Repairs on their way down. A parent passes each to those that have joined it, a bounded number at a time."""

from itertools import islice

from msgspec.structs import replace

from processor.messages.notices import Order
from processor.messages.records import Record
from processor.rules.parent import Parent, Passing
from processor.rules.shelves import Joined, Shelf
from processor.rules.sink import Sink

PARENTS_PER_STEP = 2048


class Downward:
    def __init__(self, joined: Shelf[Joined], sink: Sink) -> None:
        self._joined = joined
        self._sink = sink

    def start(self, parent_id: str, parent: Parent, order: Order, cause: Record) -> None:
        record = Record(None, None, cause.timestamp, cause.offset, cause.partition, cause.hops + 1, notice=order)
        record.untimed = cause.untimed
        if order.move_ms is None:
            if parent.cancelled_by is not None:
                return
            parent.cancelled_by = record
        if parent.below is not None and parent.below.joined:
            parent.passing = [*(parent.passing or ()), Passing(record)]
            if len(parent.passing) == 1:
                self.step(parent_id, parent)

    def step(self, parent_id: str, parent: Parent) -> None:
        if not parent.passing:
            return
        passing = parent.passing[0]
        record, is_cancel = passing.record, passing.record == parent.cancelled_by
        found = list(islice(self._joined.scan(parent_id, (0, passing.next_child)), PARENTS_PER_STEP + 1))
        for (_, child), joined in found[:PARENTS_PER_STEP]:
            if (
                is_cancel or joined.linked_ms <= record.timestamp
            ):  # One that joined later has the deadline it was meant to.
                self.send(record, child, joined.linked_ms, record.hops)
        if len(found) > PARENTS_PER_STEP:
            passing.next_child = found[-1][0][1]
        else:
            parent.passing = parent.passing[1:] or None

    def send(self, record: Record, child: str, linked_ms: int, hops: int) -> None:
        self._sink.route(replace(record, key=child.encode(), timestamp=max(record.timestamp, linked_ms), hops=hops))
