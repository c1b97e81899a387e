"""Repairs on their way down. A parent passes each to those that have joined it, a bounded number at a time."""

from itertools import islice

from msgspec.structs import replace

from processor.messages.notices import Order
from processor.messages.records import Record
from processor.rules import timing
from processor.rules.parent import Parent, Passing
from processor.rules.shelves import Joined, Shelves
from processor.rules.sink import Sink

PARENTS_PER_STEP = 2048


class Downward:
    def __init__(self, shelves: Shelves, sink: Sink) -> None:
        self._shelves = shelves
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
        found = list(islice(self._shelves.joined.scan(parent_id, (0, passing.next_child)), PARENTS_PER_STEP + 1))
        for (_, child), joined in found[:PARENTS_PER_STEP]:
            # One that joined later has the deadline it was meant to.
            if is_cancel or joined.linked_ms <= record.timestamp:
                self.send(record, child, joined.linked_ms, record.hops)
                if isinstance(record.notice, Order) and record.notice.needs_answer:
                    self._await_answer(parent_id, parent, child, joined)
        if len(found) > PARENTS_PER_STEP:
            passing.next_child = found[-1][0][1]
        else:
            parent.passing = parent.passing[1:] or None

    def _await_answer(self, parent_id: str, parent: Parent, child: str, joined: Joined) -> None:
        """Or the parent's own new deadline would fire before the new one below."""
        if parent.below is not None and joined.due_ms is not None:
            joined.unanswered += 1
            timing.set_due(self._shelves.due, parent_id, parent.below, child, joined, timing.AT_ONCE_MS)
            self._shelves.joined.put(parent_id, (0, child), joined)

    def send(self, record: Record, child: str, linked_ms: int, hops: int) -> None:
        self._sink.route(replace(record, key=child.encode(), timestamp=max(record.timestamp, linked_ms), hops=hops))
