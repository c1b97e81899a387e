"""The way of a record through the rules.

A record applies its terms, then its failures, then its successes, and then the threshold is checked (`deciding`).
Before that, `timing` says whether it must wait. A deadline and a held record act when the caller wakes their parent.
"""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from processor.messages.decoding import Decoded
from processor.messages.inputs import Register, Result, Results, ResultWithExtras, RollUp
from processor.messages.notices import RETELL_HOPS, Change, Notice, Order, Probe, Report, Retell
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Refusal
from processor.messages.statuses import FAILURE, status_of
from processor.rules import timing
from processor.rules.applying import Applier
from processor.rules.counting import count, explain
from processor.rules.parent import Parent, Place
from processor.rules.policy import Policy
from processor.rules.shelves import Kept, Shelves
from processor.rules.sink import Sink
from processor.rules.terms import same_terms

Entry = tuple[Incoming, str, Decoded | Notice]


class Engine:
    """Folds records into `parents`, which must hold every existing parent that the records name."""

    def __init__(
        self, policy: Policy, parents: dict[str, Parent], sink: Sink, shelves: Shelves, partition: int = 0
    ) -> None:
        self._apply = Applier(policy, parents, sink, shelves, partition)
        self.changes = self._apply.changes
        self._words = policy.words
        self._parents = parents
        self._sink = sink
        self._held = shelves.held

    def fold(self, entries: Iterator[Entry]) -> bool:
        """Apply entries until they end, which gives True, or until the sink is full. Raises PutOff."""
        parents, words, sink, apply, counted = self._parents, self._words, self._sink, self._apply, 0
        taken: dict[str, Result] = {}  # Terms that an open parent has taken: producers repeat them on each result.
        try:
            for record, parent_id, message in entries:
                parent, at_ms = parents.get(parent_id), record.timestamp
                try:
                    # Only a record that may wait, set terms, correct a child or create a parent needs the long way.
                    if (
                        (type(message) is not Result and not isinstance(message, ResultWithExtras))
                        or message.revision
                        or (
                            parent is not None
                            and (
                                (parent.tied and not self._begin_plainly(parent_id, parent, record))
                                or (parent.deadline is not None and at_ms > parent.deadline)
                            )
                        )
                    ):
                        self._arrive(parent_id, parent, message, record)
                    elif (
                        only_count := message.threshold_percentage is None
                        and message.min_successes is None
                        and message.decide is None
                        and message.deadline is None
                        and message.timeout_seconds is None
                        and message.reports_to is None
                        and message.numbered_from is None
                        and message.count is None
                    ) and (parent is None or (message.expected is not None and message.expected != parent.expected)):
                        apply.message(parent_id, parent, message, record, only_count=True)
                    elif parent is None or not (
                        only_count or (parent_id in taken and same_terms(message, taken[parent_id]))
                    ):
                        apply.message(parent_id, parent, message, record)
                        if (parent := parents[parent_id]).closed_by is None and not parent.is_over(at_ms):
                            taken[parent_id] = message
                    else:
                        status = words.get(message.status) or status_of(message.status, words)
                        if (result := count(parent, message.child_id, status, message.reason, at_ms)) is not True:
                            if result:
                                raise explain(parent, message.child_id, status, result)
                            self.changes.note_uncounted(parent_id, status)
                            continue
                        counted += 1
                        if parent.required is None or not (
                            parent.succeeded + parent.failed == parent.expected
                            or (parent.outcome is None and (status is FAILURE or parent.succeeded >= parent.required))
                        ):
                            continue
                        apply.decider.check(parent_id, parent, record)
                        apply.end(parent_id, parent, record)
                except Refusal as refusal:
                    self.changes.in_doubt.add(parent_id)
                    sink.refuse(record, refusal.with_traceback(None))
                if sink.is_full:
                    return False
            return True
        finally:
            self.changes.counted += counted

    def flush(self) -> None:
        """Send what the parents have yet to report to the levels above. Call it before each commit."""
        self._apply.upward.flush()

    def wake(self, parent_id: str, held: Sequence[tuple[Place, Kept]], horizon_ms: int) -> None:
        """Let the parent act on what is settled: its deadline, and those of its first held records. Raises PutOff."""
        parents = self._parents
        self._apply.downward.step(parent_id, parents[parent_id])
        try:
            for place, (record, message) in held:
                at_ms = timing.judged_ms(parents[parent_id], record, place[0])
                self._pass_time(parent_id, at_ms, horizon_ms)
                if self._sink.is_full or not timing.may_apply(parents[parent_id], message, at_ms, horizon_ms):
                    break
                try:
                    self._act(parent_id, parents[parent_id], message, record)
                except Refusal as refusal:
                    self._sink.refuse(record, refusal.with_traceback(None))
                timing.release(self._held, parent_id, parents[parent_id], place, message)
        finally:
            if (parent := parents[parent_id]).tied:
                timing.find_first_held(self._held, parent_id, parent)
                self._apply.end(parent_id, parent, Record(None, None, parent.opened_at, None, None))
        if parent.held is None:
            self._pass_time(parent_id, None, horizon_ms)

    def retell(self, parent_id: str, with_outcome: bool) -> None:
        """Tell the parent above everything again, as after a loss."""
        parent = self._parents[parent_id]
        link, parent.link = parent.link, None
        at_ms, partition, offset = (link.at_ms, link.partition, link.offset) if link else (parent.opened_at, None, None)
        parent.owes_roll_up = with_outcome and parent.outcome is not None and parent.reports_to is not None
        cause = Record(None, None, max(at_ms, parent.closed_at), offset, partition, RETELL_HOPS)
        self._apply.end(parent_id, parent, cause)

    def _begin_plainly(self, parent_id: str, parent: Parent, record: Incoming) -> bool:
        """Whether a result needs nothing more than to be counted, and reported above. If so, begins its step."""
        if parent.held is not None or parent.below is not None or parent.unborn or parent.revised:
            return False
        if not self._apply.upward.is_at(parent_id, record.timestamp):
            self._apply.begin(parent_id, parent, record)
        return True

    def _arrive(self, parent_id: str, parent: Parent | None, message: Decoded | Notice, incoming: Incoming) -> None:
        """Apply the record, or hold it if its time has not come."""
        if isinstance(message, Refusal):
            raise message
        if parent is None:
            if isinstance(message, Register | Results | Result) and type(message) is not RollUp:
                return self._apply.message(parent_id, None, message, incoming)
            parent = self._parents[parent_id] = Parent(incoming.timestamp, unborn=True, tied=True)
        self.changes.in_doubt.add(parent_id)
        record = self._apply.known(incoming)
        if isinstance(report := record.notice, Report):
            for change in self._apply.levels.hear(parent_id, parent, report, record):
                self._arrive(parent_id, parent, change.notice or report, change)
            record = replace(record, notice=None)
            self._apply.end(parent_id, parent, record)
        if type(message) is Probe:
            self._apply.upward.probe(parent_id, parent, message, record)
        elif type(message) is not Report:
            if (at_ms := timing.holding_time(parent, record, message)) is None:
                return self._act(parent_id, parent, message, record)
            timing.hold(self._held, parent_id, parent, (replace(record, hops=0), message), at_ms)
        self._apply.end(parent_id, parent, record)

    def _act(self, parent_id: str, parent: Parent, message: Decoded | Notice, record: Record) -> None:
        if isinstance(message, Change | Order):
            self._apply.notice(parent_id, parent, message, record)
        elif isinstance(message, Refusal | Report | Probe | Retell):
            raise RuntimeError(f"{type(message).__name__} is not for a parent to apply")
        else:
            self._apply.message(parent_id, parent, message, record)

    def _pass_time(self, parent_id: str, next_held_ms: int | None, horizon_ms: int) -> None:
        """Fire the deadline if it comes before the next held record, or move it there if it waits for those below."""
        parent = self._parents[parent_id]
        until_ms = math.inf if next_held_ms is None else next_held_ms
        if parent.deadline is None or not timing.is_past_deadline(parent, until_ms):
            return
        if timing.waits_for_below(parent):
            if next_held_ms is not None and timing.is_settled(parent, next_held_ms - 1, horizon_ms):
                parent.deadline = next_held_ms
        elif timing.is_settled(parent, parent.deadline, horizon_ms):
            self._apply.expire(parent_id, parent, parent.deadline)
