"""A record whose time has come, from the change that it makes to the outcome and the repairs that follow from it."""

from itertools import chain

from msgspec.structs import replace

from processor.messages import limits
from processor.messages.inputs import (
    Amend,
    Cancel,
    Message,
    Repair,
    ResolveRemaining,
    RollUp,
    Terms,
    kept_reason,
    named_children,
)
from processor.messages.notices import Change, Order
from processor.messages.outputs import Repaired
from processor.messages.records import Incoming, Record, lateness_ms, placed
from processor.messages.refusals import Refusal
from processor.messages.times import rfc3339
from processor.rules import history, rolls, timing
from processor.rules.amending import move_deadline
from processor.rules.changes import Changes
from processor.rules.deciding import Decider
from processor.rules.downward import Downward
from processor.rules.levels import Levels
from processor.rules.parent import Below, Parent
from processor.rules.policy import Policy
from processor.rules.shelves import Shelves
from processor.rules.sink import Sink
from processor.rules.upward import Upward

_KINDS: dict[type, history.Kind] = {Cancel: "cancel", ResolveRemaining: "resolve_remaining", Amend: "amend"}


class PutOff(Exception):
    """The record at hand needs a long search of the archive first. Nothing has changed: offer it again."""


class Applier:
    def __init__(
        self, policy: Policy, parents: dict[str, Parent], sink: Sink, shelves: Shelves, partition: int
    ) -> None:
        self.changes = Changes(policy, sink, shelves)
        self.decider = Decider(sink, shelves, partition)
        self.upward = Upward(parents, sink)
        self.downward = Downward(shelves, sink)
        self.levels = Levels(shelves, self.upward, self.downward)
        self._parents = parents
        self._sink = sink
        self._shelves = shelves
        self._partition = partition

    def message(
        self, parent_id: str, before: Parent | None, message: Message, record: Incoming, only_count: bool = False
    ) -> None:
        """Raises Refusal or PutOff."""
        if before is not None:
            self._prepare(parent_id, before, message)
            self.begin(parent_id, before, record)
        try:
            parent = self._parents[parent_id] = self.changes.changed(parent_id, before, message, record, only_count)
        except Refusal:
            if type(message) is RollUp and before and before.cancelled_by:
                return  # The answer to its own cancel.
            raise
        if parent.below is not None:
            self.levels.recount(parent_id, parent, named_children(message))
        if parent.deadline is not None and (before is None or before.deadline != parent.deadline):
            _note_if_overdue(parent, record)
        if before is not None and before.outcome and before.reports_to is None and parent.reports_to is not None:
            parent.earliest_roll_up_ms, parent.owes_roll_up = record.timestamp, True
            parent.decided_untimed |= self.known(record).untimed
        if type(message) in _KINDS and isinstance(message, Repair):
            self._repair(parent_id, before or Parent(0), parent, message, self.known(record))
        else:
            self.decider.check(parent_id, parent, record)
        self.end(parent_id, parent, record)

    def notice(self, parent_id: str, parent: Parent, notice: Change | Order, record: Record) -> None:
        """Raises PutOff."""
        if isinstance(notice, Change):
            self.begin(parent_id, parent, record)
            below = parent.below = parent.below or Below()
            below.sums, below.latest_ms = below.sums.plus(notice.share), max(below.latest_ms, lateness_ms(record))
            if parent.awaits_below:
                self.decider.check(parent_id, parent, record)
        elif parent.reports_to == notice.above:
            if notice.move_ms is None:
                self.prepare_to_close(parent_id, parent)
            self.begin(parent_id, parent, record)
            self._obey(parent_id, parent, notice, record)
        if isinstance(notice, Order) and notice.needs_answer and parent.link and parent.link.above == notice.above:
            parent.link.answers += 1
        self.end(parent_id, parent, record)

    def expire(self, parent_id: str, parent: Parent, deadline_ms: int) -> None:
        """Raises PutOff."""
        self.prepare_to_close(parent_id, parent)
        cause = Record(None, None, deadline_ms, None, None)
        self.begin(parent_id, parent, Record(None, None, max(deadline_ms, parent.overdue_from_ms), None, None))
        self.decider.expire(parent_id, parent, cause)
        self.end(parent_id, parent, cause)

    def begin(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        """The first step of every change."""
        if parent.link is not None:
            self.upward.before(parent_id, parent, self.known(record))

    def end(self, parent_id: str, parent: Parent, record: Incoming) -> None:
        """The last step of every change."""
        if parent.reports_to is not None or parent.tied:
            self.upward.after(parent_id, parent, self.known(record))
        if parent.deadline is not None or parent.tied:
            self._sink.changed(parent_id)

    def known(self, record: Incoming) -> Record:
        """The record, with its place."""
        return record if type(record) is Record else placed(record, self._partition)

    def prepare_to_close(self, parent_id: str, parent: Parent) -> None:
        archive, is_long = self._shelves.archive, parent.named and parent.archived and parent.closed_by is None
        if is_long and archive and not archive.prepare_unreported(parent_id, parent):
            raise PutOff

    def _prepare(self, parent_id: str, parent: Parent, message: Message) -> None:
        """Do the searches that the message needs. What they find stays, even if the message is refused."""
        if type(message) in (Cancel, ResolveRemaining):
            self.prepare_to_close(parent_id, parent)
        elif isinstance(message, Terms) and message.numbered_from is not None and not (parent.named or parent.surveyed):
            if (archive := self._shelves.archive) and parent.archived and not archive.survey(parent_id, parent):
                raise PutOff
            parent.unpack()
            rolls.note_numbers(parent, chain(parent.successes, parent.failures))
            parent.surveyed = True

    def _repair(self, parent_id: str, before: Parent, parent: Parent, repair: Repair, record: Record) -> None:
        by, reason = kept_reason(repair.by, limits.BY_CHARACTERS), kept_reason(repair.reason)
        snapshot, order = history.snapshot(before), None
        if isinstance(repair, Cancel):
            order = Order(parent_id, by, reason)
            self._cancel(parent_id, parent, order, record)
        else:
            if before.deadline is not None and parent.deadline is not None and parent.deadline != before.deadline:
                is_overdue = timing.is_past_deadline(parent, lateness_ms(record))
                order = Order(parent_id, by, reason, parent.deadline - before.deadline, is_overdue)
            if parent.resolved is not None and before.resolved is None:
                parent.by = by
            self.decider.check(parent_id, parent, record)
        if order is not None and repair.below is not False:
            self.downward.start(parent_id, parent, order, record)
        entry = Repaired(_KINDS[type(repair)], rfc3339(record.timestamp), by, reason, {})
        history.note(self._shelves.history, parent_id, parent, snapshot, entry)

    def _obey(self, parent_id: str, parent: Parent, order: Order, record: Record) -> None:
        snapshot = history.snapshot(parent)
        if order.move_ms is None:
            self._cancel(parent_id, parent, order, record)
        elif parent.is_open and parent.deadline is not None:
            move_deadline(parent, parent.deadline + order.move_ms)
            if not order.is_overdue:
                _note_if_overdue(parent, record)
        self.downward.start(parent_id, parent, replace(order, above=parent_id), record)
        kind: history.Kind = "cancel" if order.move_ms is None else "amend"
        entry = Repaired(kind, rfc3339(record.timestamp), order.by, order.reason, {}, order.above)
        history.note(self._shelves.history, parent_id, parent, snapshot, entry)

    def _cancel(self, parent_id: str, parent: Parent, order: Order, record: Record) -> None:
        if parent.is_open and not parent.is_over(lateness_ms(record)):
            if parent.resolved is None:  # Else the note is also the reason of its resolved children.
                parent.note, parent.by = order.reason, order.by
            self.decider.cancel(parent_id, parent, record)


def _note_if_overdue(parent: Parent, record: Incoming) -> None:
    if timing.is_past_deadline(parent, at_ms := lateness_ms(record)):
        parent.overdue_from_ms = at_ms
