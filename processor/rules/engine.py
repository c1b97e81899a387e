"""The threshold check.

A record applies its terms, then its failures, then its successes. Then, once `expected` is known:

    succeeded >= required             passed, with errors if there were any
    failed > expected - required      failed
    otherwise                         in progress, which emits nothing

An outcome is never changed or repeated. A parent closes, with one summary, when every child has reported, at its
deadline, or on cancel. A record refused whole sets nothing and creates no parent.
"""

from collections.abc import Iterable
from copy import copy
from typing import Protocol

from processor.messages.decoding import Decoded
from processor.messages.inputs import (
    Cancel,
    Entry,
    Lists,
    Message,
    Register,
    ResolveRemaining,
    Result,
    Results,
    ResultWithExtras,
    SuccessWithErrors,
    checked_id,
    kept_reason,
)
from processor.messages.outputs import FAILED, PASSED, PASSED_WITH_ERRORS, Cause, ClosedBy, Outcome, Summary, Verdict
from processor.messages.records import Incoming, Record
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.statuses import FAILURE, PENDING, SUCCESS, Status, status_of
from processor.rules import reports
from processor.rules.counting import count
from processor.rules.parent import Archive, Parent
from processor.rules.policy import Policy
from processor.rules.terms import after_timeout, exact_percentage, same_terms, set_terms, too_late


class Sink(Protocol):
    """Takes what the rules emit."""

    def outcome(self, outcome: Outcome) -> None: ...
    def summary(self, summary: Summary) -> None: ...
    def roll_up(self, record: Record) -> None: ...
    def refuse(self, record: Incoming, refusal: Refusal) -> None: ...
    def deadline_set(self, parent_id: str, deadline_ms: int) -> None: ...


def decide(parent: Parent) -> tuple[Verdict, Cause] | None:
    if parent.expected is None or parent.required is None:
        return None
    if parent.succeeded >= parent.required:
        verdict: Verdict = PASSED_WITH_ERRORS if parent.failed or parent.errors_below else PASSED
        return verdict, "threshold_reached" if parent.expected else "empty"
    if parent.failed > parent.expected - parent.required:
        return FAILED, "threshold_unreachable"
    return None


class Engine:
    """Folds records into `parents`, which must hold every existing parent that the records name."""

    def __init__(
        self, policy: Policy, parents: dict[str, Parent], sink: Sink, archive: Archive | None = None, partition: int = 0
    ) -> None:
        self.counted = self.duplicates = self.pendings = 0
        self._policy = policy
        self._percentage = exact_percentage(policy.percentage)
        self._parents = parents
        self._sink = sink
        self._archive = archive
        self._partition = partition

    def fold(self, entries: Iterable[tuple[Incoming, str, Decoded]]) -> None:
        parents, words, counted = self._parents, self._policy.words, 0
        taken: dict[str, Result] = {}  # Terms that an open parent has taken: producers repeat them on each result.
        for record, parent_id, message in entries:
            parent = parents.get(parent_id)
            try:
                # Only a record that may set terms or create a parent needs a draft that can be undone.
                if type(message) is not Result and not isinstance(message, ResultWithExtras):
                    self._apply(parent_id, parent, message, record, False)
                    continue
                if (
                    message.threshold_percentage is None
                    and message.min_successes is None
                    and message.decide is None
                    and message.deadline is None
                    and message.timeout_seconds is None
                    and message.reports_to is None
                    and message.numbered_from is None
                ):
                    if parent is None or (message.expected is not None and message.expected != parent.expected):
                        self._apply(parent_id, parent, message, record, True)
                        continue
                elif parent is None or not (parent_id in taken and same_terms(message, taken[parent_id])):
                    self._apply(parent_id, parent, message, record, False)
                    if (parent := parents[parent_id]).closed_by is None and not parent.is_over(record.timestamp):
                        taken[parent_id] = message
                    continue
                status = words.get(message.status) or status_of(message.status, words)
                if not count(parent, message.child_id, status, message.reason, record.timestamp):
                    self._note_uncounted(status)
                    continue
                counted += 1
                if parent.required is not None and (
                    parent.succeeded + parent.failed == parent.expected
                    or (parent.outcome is None and (status is FAILURE or parent.succeeded >= parent.required))
                ):
                    self._settle(parent_id, parent, record)
            except Refusal as refusal:
                self._sink.refuse(record, refusal.with_traceback(None))
        self.counted += counted

    def expire(self, parent_id: str, now_ms: int) -> None:
        """Close the parent if its deadline is before `now_ms`. The caller has folded every earlier result."""
        parent = self._parents[parent_id]
        if parent.closed_by is None and parent.deadline is not None and parent.deadline < now_ms:
            decision = decide(parent) or (FAILED, "deadline")
            if decision[0] != FAILED:
                decision = PASSED_WITH_ERRORS, "deadline"
            self._conclude(parent_id, parent, decision, "deadline", Record(None, None, parent.deadline, None, None))

    def _apply(
        self, parent_id: str, before: Parent | None, message: Decoded, record: Incoming, only_count: bool
    ) -> None:
        """Apply a record to a draft of its parent, which takes the parent's place unless the record is refused."""
        if isinstance(message, Refusal):
            raise message
        if before is None:
            parent = Parent(record.timestamp)
            if self._policy.timeout_seconds is not None:
                parent.deadline = after_timeout(record.timestamp, self._policy.timeout_seconds)
            self._change(parent_id, parent, message, record, only_count, True)
        else:
            before.unpack()
            parent = copy(before)  # Shares the rolls, which only grow.
            sizes = len(before.successes), len(before.failures), len(before.declared or ())
            try:
                self._change(parent_id, parent, message, record, only_count, False)
            except Refusal:
                for roll, size in zip((before.successes, before.failures, before.declared or {}), sizes, strict=True):
                    while len(roll) > size:
                        roll.popitem()
                raise
        self._parents[parent_id] = parent

        if parent.deadline is not None and (before is None or parent.deadline != before.deadline):
            self._sink.deadline_set(parent_id, parent.deadline)
        if before is not None and before.outcome is not None and before.reports_to is None and parent.reports_to:
            self._settle(parent_id, parent, record)
            self._roll_up(parent_id, parent, record)
        elif type(message) is not Cancel:
            self._settle(parent_id, parent, record)
        elif parent.closed_by is None and not parent.is_over(record.timestamp):
            parent.note = kept_reason(message.reason)
            self._conclude(parent_id, parent, (FAILED, "cancelled"), "cancelled", record)

    def _change(
        self, parent_id: str, parent: Parent, message: Message, record: Incoming, only_count: bool, is_new: bool
    ) -> None:
        at_ms = record.timestamp
        if isinstance(message, Result):
            status = self._policy.words.get(message.status) or status_of(message.status, self._policy.words)
            child = checked_id(message.child_id, "child_id")
            late = set_terms(parent_id, parent, message, only_count, at_ms, self._percentage, self._archive)
            counted = count(parent, child, status, message.reason, at_ms)
            if late:
                raise too_late(parent, "the new deadline")
            if counted:
                self.counted += 1
                parent.errors_below |= type(message) is SuccessWithErrors
            else:
                self._note_uncounted(status)
        elif type(message) is Register:
            if set_terms(parent_id, parent, message, False, at_ms, self._percentage, self._archive):
                raise too_late(parent, "the new deadline")
        elif type(message) is Results:
            counted_entries, duplicates, refused, refusals = _count_lists(parent, message, at_ms)
            if refusals:
                entries = counted_entries + duplicates + refused
                first = refusals[0]
                refusal = Refusal(first.code, f"{refused} of {entries} entries refused; the first: {first.message}")
                if is_new and not counted_entries:
                    raise refusal
                self._sink.refuse(record, refusal)
            self.counted += counted_entries
            self.duplicates += duplicates
        elif type(message) is ResolveRemaining:
            self._resolve(parent, message, at_ms)

    def _resolve(self, parent: Parent, message: ResolveRemaining, at_ms: int) -> None:
        status = status_of(message.status, self._policy.words)
        if status is PENDING:
            raise Refusal(
                Code.MALFORMED, f"status is {shown(message.status)}, which is not final; use success or failure"
            )
        counted, duplicates, _, refusals = _count_lists(parent, message, at_ms)
        if parent.forgotten or (parent.closed_by != "complete" and parent.is_over(at_ms)):
            refusals.append(too_late(parent, "resolve_remaining"))
        if parent.expected is None:
            refusals.append(Refusal(Code.EXPECTED_UNKNOWN, "the parent's expected is unknown; register it first"))
        if refusals or parent.expected is None:
            raise min(refusals, key=lambda refusal: list(Code).index(refusal.code))
        self.counted += counted
        self.duplicates += duplicates
        if parent.closed_by is None:
            remaining = parent.expected - parent.succeeded - parent.failed
            if status is SUCCESS:
                parent.succeeded += remaining
            else:
                parent.failed += remaining
            parent.resolved, parent.note = status, kept_reason(message.reason)

    def _note_uncounted(self, status: Status) -> None:
        if status is PENDING:
            self.pendings += 1
        else:
            self.duplicates += 1

    def _settle(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        if parent.succeeded + parent.failed == parent.expected:
            if parent.closed_by is None:
                self._conclude(parent_id, parent, decide(parent), "complete", record)
        elif parent.outcome is None and parent.decide != "when_complete" and (decision := decide(parent)):
            self._conclude(parent_id, parent, decision, None, record)

    def _conclude(
        self,
        parent_id: str,
        parent: Parent,
        decision: tuple[Verdict, Cause] | None,
        closed_by: ClosedBy | None,
        record: Incoming,
    ) -> None:
        """Emit the outcome unless the parent has one, and the summary if it closes."""
        decides = parent.outcome is None
        if decides:
            if decision is None:
                raise RuntimeError("a parent closed with its threshold undecided")
            parent.outcome, parent.reason = decision
            parent.decided_at = record.timestamp
            parent.source_partition = record.partition if type(record) is Record else self._partition
            parent.source_offset = record.offset
        facts = reports.facts(parent_id, parent, self._archive)
        if decides:
            self._sink.outcome(reports.outcome(parent_id, facts))
        if closed_by is not None:
            parent.closed_by, parent.closed_at = closed_by, record.timestamp
            self._sink.summary(reports.summary(parent_id, parent, self._archive, facts))
        if decides and parent.reports_to is not None:
            self._roll_up(parent_id, parent, record)

    def _roll_up(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        # Always a record's last step: a sink may fold the roll-up at once.
        hops = record.hops if type(record) is Record else 0
        self._sink.roll_up(reports.roll_up(parent_id, parent, parent.reports_to or "", hops + 1))


def _count_lists(parent: Parent, lists: Lists, at_ms: int) -> tuple[int, int, int, list[Refusal]]:
    """How many entries counted, were duplicates and were refused, and the first refusal of each code."""
    counted = entries = refused = 0
    refusals: dict[Code, Refusal] = {}
    status: Status
    for status, children in ((FAILURE, lists.failed or ()), (SUCCESS, lists.succeeded or ())):
        entries += len(children)
        for child in children:
            try:
                if type(child) is Entry:
                    counted += count(parent, child.child_id, status, child.reason, at_ms)
                else:
                    counted += count(parent, child, status, None, at_ms)  # type: ignore[arg-type]
            except Refusal as refusal:
                refused += 1
                refusals.setdefault(refusal.code, refusal.with_traceback(None))
    return counted, entries - counted - refused, refused, list(refusals.values())
