"""The rules over all parents in one process, with no broker: for `replay` and for users' own unit tests."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec

from processor.messages.decoding import Decoded, decode, decode_routed
from processor.messages.outputs import Outcome, Standing, Summary
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Refusal
from processor.messages.times import to_ms
from processor.rules import reports, rolls
from processor.rules.engine import Engine
from processor.rules.parent import Parent
from processor.rules.policy import Policy


class Simulator:
    """Send messages, move the clock, and read `outcomes`, `summaries` and `rejects`.

    The clock is the latest timestamp seen. A roll-up reaches the parent above before the next message does.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        self.outcomes: list[Outcome] = []
        self.summaries: list[Summary] = []
        self.rejects: list[tuple[Incoming, Refusal]] = []
        self.parents: dict[str, Parent] = {}
        self.now_ms = 0
        self.engine = Engine(policy or Policy(), self.parents, self)
        self._deadlines: list[tuple[int, str]] = []
        self._roll_ups: deque[Record] = deque()
        self._sent = 0

    def send(self, message: Mapping[str, Any], at: datetime | None = None) -> None:
        """Apply one input message, given as its JSON object."""
        at_ms = self.now_ms if at is None else to_ms(at)
        self.feed([Record(None, msgspec.json.encode(message), at_ms, self._sent, 0)])
        self._sent += 1

    def feed(self, records: Sequence[Incoming]) -> None:
        """Apply records as the input topic would hold them."""
        self.fold(zip(records, *decode(records), strict=True))

    def fold(self, entries: Iterable[tuple[Incoming, str, Decoded]]) -> None:
        """Apply records that are decoded already."""
        self.engine.fold(self._in_time(entries))

    def advance(self, to: datetime) -> None:
        """Let time pass. A deadline fires once the clock is past it."""
        self._advance(max(to_ms(to), self.now_ms))

    def standing(self, parent_id: str) -> Standing:
        parent = self.parents[parent_id]
        missing = None
        if parent.named:
            missing = [] if parent.closed_by == "complete" else rolls.first_unreported(None, parent_id, parent)
        return reports.standing(parent_id, parent, None, missing)

    def _in_time(self, entries: Iterable[tuple[Incoming, str, Decoded]]) -> Iterator[tuple[Incoming, str, Decoded]]:
        for entry in entries:
            if entry[0].timestamp > self.now_ms:
                self._advance(entry[0].timestamp)
            yield entry

    def _advance(self, now_ms: int) -> None:
        self.now_ms = now_ms
        while self._deadlines and self._deadlines[0][0] < now_ms:
            deadline_ms, parent_id = heapq.heappop(self._deadlines)
            self.engine.expire(parent_id, deadline_ms + 1)  # Not `now_ms`: an extended deadline waits its turn.

    # The engine's sink.

    def outcome(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def summary(self, summary: Summary) -> None:
        self.summaries.append(summary)

    def refuse(self, record: Incoming, refusal: Refusal) -> None:
        self.rejects.append((record, refusal))

    def deadline_set(self, parent_id: str, deadline_ms: int) -> None:
        heapq.heappush(self._deadlines, (deadline_ms, parent_id))

    def roll_up(self, record: Record) -> None:
        self._roll_ups.append(record)
        if len(self._roll_ups) > 1:
            return  # The loop below is running, so a deep tree does not deepen the stack.
        while self._roll_ups:
            records = [self._roll_ups[0]]
            self.engine.fold(zip(records, *decode_routed(records), strict=True))
            self._roll_ups.popleft()
