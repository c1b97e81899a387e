"""When a parent gets its outcome and its summary. Neither is ever changed or repeated.

    succeeded >= required             passed, with errors if there were any
    failed > expected - required      failed
    otherwise                         in progress, which emits nothing

A parent closes when every child has reported, at its deadline, or on cancel. If it is complete while a parent below is
open, its summary waits for that one, for its own deadline or for a cancel. A parent that counts leaves gets its outcome
only with its summary.
"""

from msgspec.structs import replace

from processor.messages.outputs import FAILED, PASSED_WITH_ERRORS, ClosedBy
from processor.messages.records import Incoming, Record, placed
from processor.rules import reports
from processor.rules.parent import Parent
from processor.rules.shelves import Shelves
from processor.rules.sink import Sink
from processor.rules.totals import Decision, decide

_OUT_OF_REACH: Decision = FAILED, "threshold_unreachable"


class Decider:
    def __init__(self, sink: Sink, shelves: Shelves, partition: int) -> None:
        self._sink = sink
        self._shelves = shelves
        self._partition = partition

    def check(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        """Follows every change to the parent's counts or terms, and to the sums below it."""
        if parent.closed_by is None and parent.succeeded + parent.failed != parent.expected:
            is_early = parent.outcome is None and parent.decide != "when_complete" and parent.count != "leaves"
            if is_early and (decision := decide(parent)):
                self._decide(parent, decision, record)
                self._sink.outcome(reports.outcome(parent_id, parent, self._shelves))
        elif parent.is_open:
            if (below := parent.below) is None or below.is_closed or parent.leaves_below_open:
                if below is not None and parent.count == "leaves":  # Its time is that of the last change, in any order.
                    _close(parent, "complete", record)
                    at_ms = max(below.latest_ms, parent.closed_at, record.timestamp)
                    record = replace(placed(record, self._partition), timestamp=at_ms)
                self._summarize(parent_id, parent, decide(parent) or _OUT_OF_REACH, "complete", record)
            elif parent.closed_by is None:
                _close(parent, "complete", record)
                parent.awaits_below = True
                if parent.outcome is None and parent.count != "leaves":
                    self._decide(parent, decide(parent) or _OUT_OF_REACH, record)
                    self._sink.outcome(reports.outcome(parent_id, parent, self._shelves))

    def expire(self, parent_id: str, parent: Parent, at_deadline: Record) -> None:
        decision = decide(parent) or (FAILED, "deadline")
        if decision[0] != FAILED:
            decision = PASSED_WITH_ERRORS, "deadline"
        self._summarize(parent_id, parent, decision, "deadline", at_deadline)

    def cancel(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        self._summarize(parent_id, parent, (FAILED, "cancelled"), "cancelled", record)

    def _decide(self, parent: Parent, decision: Decision, record: Incoming) -> None:
        parent.outcome, parent.reason = decision
        parent.earliest_roll_up_ms = max(parent.earliest_roll_up_ms, parent.overdue_from_ms)
        parent.decided_at, parent.owes_roll_up = record.timestamp, parent.reports_to is not None
        parent.source_partition, parent.source_offset = self._partition, record.offset
        if type(record) is Record:
            parent.source_partition, parent.decided_untimed = record.partition, record.untimed

    def _summarize(
        self, parent_id: str, parent: Parent, decision: Decision, closed_by: ClosedBy, record: Incoming
    ) -> None:
        """Close the parent unless it has closed, and emit its outcome unless it has one, and its summary."""
        _close(parent, closed_by, record)
        parent.awaits_below = False
        if decides := parent.outcome is None:
            self._decide(parent, decision, record)
        facts = reports.facts(parent_id, parent, self._shelves)
        if decides:
            self._sink.outcome(reports.outcome(parent_id, parent, self._shelves, facts))
        self._sink.summary(reports.summary(parent_id, parent, self._shelves, facts))


def _close(parent: Parent, closed_by: ClosedBy, record: Incoming) -> None:
    if parent.closed_by is None:
        parent.closed_by, parent.closed_at = closed_by, record.timestamp
