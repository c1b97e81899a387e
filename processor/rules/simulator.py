"""The rules over all parents in one process, with no broker: for `replay` and for users' own unit tests."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from processor.messages.decoding import decode
from processor.messages.outputs import Outcome, Standing, Summary
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Refusal
from processor.messages.routed import decode_routed
from processor.messages.times import to_ms
from processor.rules import reports, timing
from processor.rules.engine import Engine, Entry
from processor.rules.parent import Parent
from processor.rules.policy import Policy
from processor.rules.shelves import Shelves


class Simulator:
    """Send messages, move the clock, and read `outcomes`, `summaries` and `rejects`.

    The clock is the latest timestamp seen. A roll-up reaches the parent above before the next message does.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        self.outcomes: list[Outcome] = []
        self.summaries: list[Summary] = []
        self.rejects: list[tuple[Incoming, Refusal]] = []
        self.now_ms = 0
        self._parents: dict[str, Parent] = {}
        self._shelves = Shelves()
        self.engine = Engine(policy or Policy(), self._parents, self, self._shelves)
        self._wakes: list[tuple[int, str]] = []  # A heap. An entry counts only while `_wakes_ms` agrees with it.
        self._wakes_ms: dict[str, int] = {}
        self._orders_ms: dict[str, int] = {}  # Repairs that have yet to go down hold the horizon back.
        self._routed: deque[Record] = deque()
        self._caused_ms = 0  # The latest time of the record at hand, and of what it has set off.
        self._sent = 0

    @property
    def parents(self) -> dict[str, Parent]:
        return {parent_id: parent for parent_id, parent in self._parents.items() if not parent.unborn}

    def send(self, message: Mapping[str, Any], at: datetime | None = None) -> None:
        """Apply one input message, given as its JSON object."""
        at_ms = self.now_ms if at is None else to_ms(at)
        self.feed([Record(None, msgspec.json.encode(message), at_ms, self._sent, 0)])
        self._sent += 1

    def feed(self, records: Sequence[Incoming]) -> None:
        """Apply records as the input topic would hold them."""
        self.fold(zip(records, *decode(records), strict=True))

    def fold(self, entries: Iterable[Entry]) -> None:
        """Apply records that are decoded already, as a worker does that is always caught up."""
        for entry in entries:
            if (at_ms := entry[0].timestamp) > self.now_ms:
                self._advance(at_ms)
            self._caused_ms = max(at_ms, 0)
            self.catch_up(iter([entry]))
            self._wake_until(self._caused_ms)

    def catch_up(self, entries: Iterator[Entry]) -> None:
        """Apply them as a worker does that finds them all waiting: no time passes."""
        while not self.engine.fold(entries):
            self._deliver()
        self._deliver()

    def advance(self, to: datetime) -> None:
        """Let time pass. A deadline fires once the clock is past it."""
        self._advance(max(to_ms(to), self.now_ms))

    def standing(self, parent_id: str) -> Standing:
        if (parent := self._parents[parent_id]).unborn:
            raise KeyError(parent_id)
        missing = reports.missing(parent_id, parent, self._shelves) if parent.named else None
        return reports.standing(parent_id, parent, self._shelves, None, missing)

    def _advance(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self._wake_until(now_ms)

    def _wake_until(self, now_ms: int) -> None:
        while self._wakes and self._wakes[0][0] < (horizon_ms := min([now_ms, *self._orders_ms.values()])):
            wake_ms, parent_id = heapq.heappop(self._wakes)
            if self._wakes_ms.get(parent_id) == wake_ms:
                del self._wakes_ms[parent_id]
                held = timing.first_held(self._shelves.held, parent_id, self._parents[parent_id])
                self.engine.wake(parent_id, held, horizon_ms)
                self._deliver()

    def _deliver(self) -> None:
        self.engine.flush()
        while self._routed:
            records = list(self._routed)
            self._routed.clear()
            entries = zip(records, *decode_routed(records), strict=True)
            while not self.engine.fold(entries):
                pass
            self.engine.flush()

    # The engine's sink.

    @property
    def is_full(self) -> bool:
        return bool(self._routed)

    def outcome(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def summary(self, summary: Summary) -> None:
        self.summaries.append(summary)

    def refuse(self, record: Incoming, refusal: Refusal) -> None:
        self.rejects.append((record, refusal))

    def route(self, record: Record) -> None:
        self._routed.append(record)
        self._caused_ms = max(self._caused_ms, record.timestamp)

    def changed(self, parent_id: str) -> None:
        if (order_ms := timing.order_ms(self._parents[parent_id])) is None:
            self._orders_ms.pop(parent_id, None)
        else:
            self._orders_ms[parent_id] = order_ms
        if (wake_ms := timing.wake_ms(self._parents[parent_id])) is None:
            self._wakes_ms.pop(parent_id, None)
        elif wake_ms != self._wakes_ms.get(parent_id):
            self._wakes_ms[parent_id] = wake_ms
            heapq.heappush(self._wakes, (wake_ms, parent_id))

    def unlinked(self, parent_id: str, above: str) -> None:
        """No list of the parents below is kept here."""
