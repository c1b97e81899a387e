"""What one message does to a parent's terms and counts. A record refused whole sets nothing."""

from copy import copy

from processor.messages.inputs import (
    Amend,
    Id,
    Message,
    Reason,
    Register,
    Repair,
    ResolveRemaining,
    Result,
    Results,
    RollUp,
    checked_id,
)
from processor.messages.records import Incoming, Record, lateness_ms
from processor.messages.refusals import Code, Refusal, shown
from processor.messages.statuses import PENDING, Status, status_of
from processor.rules.amending import Amendment
from processor.rules.corrections import Corrections
from processor.rules.counting import Count, Counted, count, count_lists, explain, resolve
from processor.rules.parent import Parent
from processor.rules.policy import Policy
from processor.rules.shelves import Shelves
from processor.rules.sink import Sink
from processor.rules.terms import after_timeout, exact_percentage, set_terms, too_late


class Changes:
    """Also counts the results that it has taken."""

    def __init__(self, policy: Policy, sink: Sink, shelves: Shelves) -> None:
        self.counted = self.duplicates = self.pendings = 0
        self.in_doubt: set[str] = set()  # Parents with a record that may have changed nothing.
        self._policy = policy
        self._percentage = exact_percentage(policy.percentage)
        self._sink = sink
        self._archive = shelves.archive
        self._corrections = Corrections(shelves.revised)

    def changed(
        self, parent_id: str, before: Parent | None, message: Message, record: Incoming, only_count: bool
    ) -> Parent:
        """The parent after the message. Raises Refusal, and then `before` is as it was."""
        if before is None or before.unborn:
            parent = Parent(record.timestamp) if before is None else before.born(record.timestamp)
            if self._policy.timeout_seconds is not None:
                parent.deadline = after_timeout(record.timestamp, self._policy.timeout_seconds)
            self._change(parent_id, parent, message, record, only_count, True)
            return parent
        self.in_doubt.add(parent_id)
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
        return parent

    def note_uncounted(self, parent_id: str, status: Status) -> None:
        self.in_doubt.add(parent_id)
        if status is PENDING:
            self.pendings += 1
        else:
            self.duplicates += 1

    def _change(
        self, parent_id: str, parent: Parent, message: Message, record: Incoming, only_count: bool, is_new: bool
    ) -> None:
        at_ms, words = lateness_ms(record), self._policy.words
        if isinstance(message, Result):
            status = words.get(message.status) or status_of(message.status, words)
            child = checked_id(message.child_id, "child_id")
            late = set_terms(parent_id, parent, message, only_count, record, self._percentage, self._archive)
            if (revision := message.revision or 0) or parent.revised:
                if late and self._corrections.may_replace(parent_id, parent, child, revision):
                    raise too_late(parent, "the new deadline")  # First, since a correction cannot be undone.
                counted = self._corrections.count(parent_id, parent, child, status, message.reason, at_ms, revision)
            else:
                counted = count(parent, child, status, message.reason, at_ms)
            if counted is not True and counted is not False:
                raise explain(parent, child, status, counted)
            if late:
                raise too_late(parent, "the new deadline")
            if not counted:
                self.note_uncounted(parent_id, status)
                return
            self.counted += 1
            if type(message) is RollUp and type(record) is Record:
                parent.errors_below |= record.with_errors
        elif type(message) is Register:
            if set_terms(parent_id, parent, message, False, record, self._percentage, self._archive):
                raise too_late(parent, "the new deadline")
        elif type(message) is Results:
            lists = count_lists(parent, message, at_ms, self._count_for(parent_id, parent))
            if lists.refusals:
                entries, first = lists.counted + lists.duplicates + lists.refused, lists.refusals[0]
                refusal = Refusal(
                    first.code, f"{lists.refused} of {entries} entries refused; the first: {first.message}"
                )
                if is_new and not lists.counted:
                    raise refusal
                self._sink.refuse(record, refusal)
            self._note(lists)
        elif isinstance(message, Repair):
            self._repair(parent_id, parent, message, at_ms, is_new)

    def _repair(self, parent_id: str, parent: Parent, repair: Repair, at_ms: int, is_new: bool) -> None:
        if isinstance(repair, Amend):
            amendment = Amendment(parent_id, repair)
            _require(parent_id, not is_new)
            amendment.apply(parent, at_ms, self._percentage)
        elif isinstance(repair, ResolveRemaining):
            if (status := status_of(repair.status, self._policy.words)) is PENDING:
                fix = "which is not final; use success or failure"
                raise Refusal(Code.MALFORMED, f"status is {shown(repair.status)}, {fix}")
            _require(parent_id, not (is_new and repair.must_exist))
            self._note(resolve(parent, repair, status, at_ms, self._count_for(parent_id, parent)))
        else:
            _require(parent_id, not (is_new and repair.must_exist))

    def _count_for(self, parent_id: str, parent: Parent) -> Count:
        """The entries of a list have revision 0, so they give way to any child's revision."""

        def count_unless_revised(parent: Parent, child: Id, status: Status, reason: Reason, at_ms: int) -> bool | Code:
            return self._corrections.count(parent_id, parent, checked_id(child, "child_id"), status, reason, at_ms)

        return count_unless_revised if parent.revised else count

    def _note(self, lists: Counted) -> None:
        self.counted += lists.counted
        self.duplicates += lists.duplicates


def _require(parent_id: str, exists: bool) -> None:
    if not exists:
        raise Refusal(Code.UNKNOWN_PARENT, f"no parent has the ID {shown(parent_id)}; check it for a typing mistake")
